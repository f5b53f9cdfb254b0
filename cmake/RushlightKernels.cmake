# rushlight_add_kernels(NAME [SHARED] MODEL FILE [METHOD NAME] [THREADS N] [TARGETS NAME...] [DEPENDS FILE...]
#                       ARGUMENTS WORD...)
#
# Runs `rushlight build` as a step of the build, and makes a library target of the result. In C, the kernels are
# `extern const rushlight_kernels NAME`. Files are relative to the source folder.
function(rushlight_add_kernels name)
  cmake_parse_arguments(PARSE_ARGV 1 given "SHARED" "MODEL;METHOD;THREADS" "TARGETS;DEPENDS;ARGUMENTS")
  if(NOT given_MODEL OR given_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "rushlight_add_kernels takes a name, MODEL and a file, and then ARGUMENTS and those of a call")
  endif()
  # The command of this installation, wherever pip or CMake has put it, or else the one on the PATH.
  get_filename_component(folder "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../.." ABSOLUTE)
  find_program(RUSHLIGHT_COMMAND rushlight HINTS ${folder}/../bin ${folder}/../../bin ${folder}/../../../../../bin
               NO_CMAKE_FIND_ROOT_PATH REQUIRED)

  if(NOT given_TARGETS AND CMAKE_CROSSCOMPILING)
    string(REGEX REPLACE "^(x86_64|AMD64)$" x86-64-v2 given_TARGETS ${CMAKE_SYSTEM_PROCESSOR})
    string(REPLACE arm64 aarch64 given_TARGETS ${given_TARGETS})
  endif()
  list(TRANSFORM given_TARGETS PREPEND --target= OUTPUT_VARIABLE options)
  if(given_METHOD)
    list(APPEND options --method ${given_METHOD})
  endif()
  if(given_THREADS)
    list(APPEND options --threads ${given_THREADS})
  endif()
  set(library ${CMAKE_CURRENT_BINARY_DIR}/lib${name}.a)
  if(given_SHARED)
    set(library ${CMAKE_CURRENT_BINARY_DIR}/lib${name}.so)
  endif()
  get_filename_component(model ${given_MODEL} ABSOLUTE)

  add_custom_command(OUTPUT ${library}
    COMMAND ${RUSHLIGHT_COMMAND} build ${model} ${given_ARGUMENTS} --output ${library} ${options}
    DEPENDS ${model} ${RUSHLIGHT_COMMAND} ${given_DEPENDS} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} VERBATIM)
  add_custom_target(${name}_build DEPENDS ${library})
  add_library(${name} INTERFACE)
  target_link_libraries(${name} INTERFACE ${library} m)
  add_dependencies(${name} ${name}_build)
endfunction()
