# Any build with tests knows how to compile the fuzzers, so that the linter sees them.
add_library(fuzz_support OBJECT EXCLUDE_FROM_ALL support.cpp)
target_link_libraries(fuzz_support PUBLIC rushlight core_settings)
target_link_options(fuzz_support INTERFACE -fsanitize=fuzzer)
foreach(parser source pickle zip pt2 npy)
  add_executable(fuzz_${parser} EXCLUDE_FROM_ALL ${parser}.cpp)
  target_link_libraries(fuzz_${parser} PRIVATE fuzz_support)
endforeach()

# Coverage guides the fuzzers through the folders that read programs. The rest is shared with the tests' build.
if(RUSHLIGHT_FUZZ)
  set(guided_sources ${core_sources} ${full_sources})
  list(FILTER guided_sources INCLUDE REGEX "/src/(archive|archive/exported|script|ir|runtime|vm)/[^/]*$|/src/api/numpy_files")
  set_source_files_properties(${guided_sources} DIRECTORY ${PROJECT_SOURCE_DIR} . PROPERTIES
                              COMPILE_OPTIONS "-O1;-fsanitize=fuzzer-no-link" SKIP_PRECOMPILE_HEADERS ON)
endif()
