# librushlight_runtime, which loads and calls models but makes no machine code.
if(RUSHLIGHT_SMALL_RUNTIME)
  # Loops over elements stay fast. The rest is compiled as a whole, and for size, which makes it a third smaller.
  set(compact_sources ${core_sources} ${small_sources})
  take_sources(loop_sources compact_sources "library/(blas|elimination|fourier|matrix|sorting)|nest/nest_interpreter|backends/cpu/lowering/winograd_weights")
  # Except what warm calls run, and what takes most of the time of loading.
  string(JOIN | hot api/module api/running backends/cpu/cpu_executable backends/cpu/threads base/buffer base/os/environment
         base/recycling base/ref graph/graph graph/recorder graph/tensor plan/sources runtime/operator runtime/value
         script/expression_parser script/lexer vm/entry vm/interpreter vm/rehearsal vm/replay vm/replayer)
  take_sources(hot_sources compact_sources "(${hot})[.]")
  add_objects(runtime_loops ${loop_sources})
  add_objects(runtime_hot ${hot_sources})
  add_objects(runtime_compact ${compact_sources})
  set(shrinking -Os -fno-asynchronous-unwind-tables)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # Partitions would make it larger, and GCC 12 crashes on those of a relocatable link. Without the last flag, the
    # address of each temporary is computed early and spilled.
    list(APPEND shrinking -flto -flto-partition=none -fno-gnu-unique -fno-gcse)
    set(ends_in_code -flinker-output=nolto-rel)
    set(lean -fno-reorder-blocks-and-partition -fno-align-jumps -fno-align-labels -fno-partial-inlining -fno-plt)
    # `rep movs` is short, but slow to start.
    list(APPEND shrinking $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-mstringop-strategy=libcall>)
  endif()
  foreach(part runtime_hot runtime_compact)
    # Without that macro, std::function keeps no type information for each lambda.
    target_compile_options(${part} PRIVATE ${shrinking} -U__cpp_rtti -Wno-builtin-macro-redefined)
    target_compile_definitions(${part} PRIVATE RUSHLIGHT_SMALL)
  endforeach()
  target_compile_options(runtime_hot PRIVATE -O2 ${lean})
  include(CheckCXXCompilerFlag)
  check_cxx_compiler_flag(-Oz COMPILER_HAS_OZ)
  target_compile_options(runtime_compact PRIVATE $<$<BOOL:${COMPILER_HAS_OZ}>:-Oz>)
  # Of the copies of an inline function, the first is kept.
  set(runtime_parts runtime_loops runtime_hot runtime_compact)
else()
  add_objects(runtime_wiring ${small_sources})
  set(runtime_parts core_fast runtime_wiring)
endif()
list(TRANSFORM runtime_parts REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE runtime_objects)
set(symbols_file ${PROJECT_SOURCE_DIR}/cmake/runtime.map)

add_library(runtime SHARED ${runtime_objects})
target_link_libraries(runtime PRIVATE ${core_archives} ${CMAKE_DL_LIBS} Threads::Threads)
target_link_options(runtime PRIVATE ${shrinking} -Wno-stringop-overflow LINKER:--version-script=${symbols_file}
                    LINKER:--gc-sections LINKER:-O1 LINKER:-Bsymbolic-functions)
if(RUSHLIGHT_SMALL_RUNTIME)
  # The usual linker cannot merge functions that have the same code. No address of one serves as a tag.
  include(CheckLinkerFlag)
  set(merging -fuse-ld=gold LINKER:--icf=all)
  check_linker_flag(CXX "${merging}" LINKER_MERGES_FUNCTIONS)
  if(LINKER_MERGES_FUNCTIONS)
    target_link_options(runtime PRIVATE ${merging} -ffunction-sections)
  endif()
endif()
if(NOT RUSHLIGHT_SANITIZE)
  target_link_options(runtime PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(runtime PROPERTIES LINK_DEPENDS ${symbols_file})

# The static one is a single object. So no operator is left out, though only its registration uses it, and the zlib and
# the LAPACK inside cannot clash with a program's own.
file(STRINGS ${symbols_file} shown REGEX "rushlight.*\\*")
list(FILTER shown INCLUDE REGEX "^ +[_r]")
list(TRANSFORM shown REPLACE "^ +([^*]*\\*).*" "--keep-global-symbol=\\1")
add_custom_command(OUTPUT runtime.o
  COMMAND ${CMAKE_CXX_COMPILER} -r -nostdlib ${shrinking} ${ends_in_code} -w
          -ffunction-sections -fdata-sections -fPIC -Wl,--force-group-allocation
          "$<FILTER:${runtime_objects},INCLUDE,\\.o$>" ${core_archives} -o runtime.o
  COMMAND ${CMAKE_OBJCOPY} --wildcard ${shown} --strip-unneeded runtime.o
  DEPENDS ${runtime_parts} ${runtime_objects} ${symbols_file} COMMAND_EXPAND_LISTS VERBATIM)
add_library(runtime_static STATIC ${PROJECT_BINARY_DIR}/runtime.o)
# For a program in C, whose compiler would not add them.
set(runtime_needs stdc++ m pthread ${CMAKE_DL_LIBS})
if(RUSHLIGHT_OPENMP)
  target_link_libraries(runtime PRIVATE OpenMP::OpenMP_CXX)
  list(PREPEND runtime_needs ${OpenMP_CXX_LIB_NAMES})
endif()
target_link_libraries(runtime_static INTERFACE ${runtime_needs})
target_link_options(runtime_static INTERFACE LINKER:--gc-sections)

foreach(library runtime runtime_static)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME rushlight_runtime LINKER_LANGUAGE CXX)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  add_library(Rushlight::${library} ALIAS ${library})
endforeach()
