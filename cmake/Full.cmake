# librushlight, which adds the compiler, saving and GPUs to the core, and the command.
add_objects(core_full ${full_sources})
target_link_libraries(core_full PRIVATE rushlight_llvm)
target_include_directories(core_full SYSTEM PRIVATE ${MINIZIP_INCLUDE_DIR})

add_library(rushlight SHARED $<TARGET_OBJECTS:core_fast> $<TARGET_OBJECTS:core_full>)
add_library(Rushlight::rushlight ALIAS rushlight)
target_include_directories(rushlight INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(rushlight PRIVATE ${MINIZIP_LIBRARY} OpenMP::OpenMP_CXX rushlight_llvm ${SLEEF_LIBRARY} ${core_archives}
                                        ${CMAKE_DL_LIBS} Threads::Threads)
# Other libraries in the process may bring an LLVM of their own, so ours stays hidden.
target_link_options(rushlight PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic-functions LINKER:--gc-sections)

# Cached machine code is valid only for the source that generated it.
hash_sources(backend_hash src/codegen/compiler.cpp src/codegen/*instructions.cpp src/codegen/translate.cpp src/nest/nest.cpp)
set_source_files_properties(src/codegen/compiler.cpp PROPERTIES COMPILE_DEFINITIONS RUSHLIGHT_BACKEND_HASH="${backend_hash}")

# The prelude is compiled by the core itself, from a string.
file(GLOB prelude_parts CONFIGURE_DEPENDS src/export/prelude/*.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${prelude_parts})
set(prelude "")
foreach(part IN LISTS prelude_parts)
  file(READ ${part} text)
  string(APPEND prelude "${text}")
endforeach()
file(CONFIGURE OUTPUT generated/prelude.inc CONTENT "R\"prelude(@prelude@)prelude\"" @ONLY)
set_source_files_properties(src/export/prelude.cpp PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/generated)

add_executable(rushlight_command $<TARGET_OBJECTS:command_objects>)
target_link_libraries(rushlight_command PRIVATE rushlight)
set_target_properties(rushlight_command PROPERTIES OUTPUT_NAME rushlight)
