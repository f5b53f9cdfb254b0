# The code that both libraries have.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
# take_sources(RESULT FROM PATTERN) moves the files under src that match from one list to a new one.
macro(take_sources result from pattern)
  set(${result} ${${from}})
  list(FILTER ${result} INCLUDE REGEX "^${PROJECT_SOURCE_DIR_PATTERN}/src/(${pattern})")
  list(REMOVE_ITEM ${from} ${${result}})
endmacro()
string(REGEX REPLACE "([][+.*()^$?|\\])" "\\\\\\1" PROJECT_SOURCE_DIR_PATTERN "${PROJECT_SOURCE_DIR}")
take_sources(command_sources core_sources "cli/")
take_sources(small_sources core_sources "api/small/")
take_sources(full_sources core_sources
             "api/full/|archive/(save|pickler|program_encoder|sinks|zip_writer)|backends/cuda/|codegen/|export/|nest/sleef|vm/flow")

add_library(core_settings INTERFACE)
target_include_directories(core_settings INTERFACE include src)
target_include_directories(core_settings SYSTEM INTERFACE ${header_dirs})
target_compile_options(core_settings INTERFACE -ffunction-sections -fdata-sections -fopenmp-simd
  # The static library hides its symbols, which cannot be done to unique ones.
  $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>
  # A compiler cache would go on serving a header that Clang refuses once the system's own have been installed again.
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
if(RUSHLIGHT_OPENMP)
  target_link_libraries(core_settings INTERFACE OpenMP::OpenMP_CXX)
endif()

# add_objects(NAME SOURCE...)
function(add_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE core_settings)
  target_precompile_headers(${name} PRIVATE <algorithm> <atomic> <cmath> <functional> <map> <memory> <mutex> <optional>
                            <span> <string> <unordered_map> <unordered_set> <variant> <vector> <fmt/core.h>)
endfunction()

if(NOT RUSHLIGHT_RUNTIME_ONLY OR NOT RUSHLIGHT_SMALL_RUNTIME)
  add_objects(core_fast ${core_sources})
endif()
if(NOT RUSHLIGHT_RUNTIME_ONLY OR RUSHLIGHT_TESTS)
  add_library(command_objects OBJECT ${command_sources})
  target_include_directories(command_objects PRIVATE include)
  target_include_directories(command_objects SYSTEM PRIVATE ${CLI11_INCLUDE_DIR} ${JSON_INCLUDE_DIR})
endif()
set(core_archives ${LAPACK_ARCHIVE} ${BLAS_ARCHIVE} ${ZLIB_ARCHIVE})

set_source_files_properties(src/base/text.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(src/base/utf8.cpp PROPERTIES INCLUDE_DIRECTORIES ${UTFCPP_INCLUDE_DIR})
# These loops need fused multiply-adds to reach the processor's speed, as generated kernels do.
set_source_files_properties(src/library/elimination.cpp src/library/matrix.cpp src/library/fourier.cpp
                            PROPERTIES COMPILE_OPTIONS "-ffp-contract=fast;-Wno-psabi" SKIP_PRECOMPILE_HEADERS ON)

# hash_sources(RESULT PATTERN...)
function(hash_sources result)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
  foreach(source ${sources})
    file(MD5 ${source} source_hash)
    string(APPEND hashes ${source_hash})
  endforeach()
  string(MD5 hash "${hashes}")
  string(SUBSTRING ${hash} 0 16 hash)
  set(${result} ${hash} PARENT_SCOPE)
endfunction()

# Kernels that are built ahead of time fit only the source that describes, generates and launches them.
hash_sources(kernel_hash src/backends/cpu/kernels/* src/backends/cpu/launch.* src/backends/cpu/processor.cpp src/nest/*
             src/plan/expression.h src/graph/primitive.h src/graph/attributes.h src/base/dtype.h src/base/words.h)
set_source_files_properties(src/backends/cpu/kernel_stock.cpp
                            PROPERTIES COMPILE_DEFINITIONS RUSHLIGHT_KERNEL_VERSION="${PROJECT_VERSION}+${kernel_hash}")
