cmake_minimum_required(VERSION 3.22)
file(STRINGS include/rushlight/rushlight.h version REGEX "define RUSHLIGHT_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(Rushlight VERSION ${version} LANGUAGES NONE)

if(SKBUILD OR DEFINED Python_EXECUTABLE)
  set(asks_for_python ON)
endif()
option(RUSHLIGHT_PYTHON "Build the Python package" ${asks_for_python})
option(RUSHLIGHT_TESTS "Build the C++ tests" OFF)
option(RUSHLIGHT_FUZZ "With the tests and the address sanitizer, instrument the parsers for libFuzzer" OFF)
set(RUSHLIGHT_SANITIZE "" CACHE STRING "Build with Clang's sanitizers: address (which includes UBSan) or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/Dependencies.cmake)

if(RUSHLIGHT_SANITIZE)
  include(cmake/Sanitizers.cmake)
endif()

add_compile_options(-Wall -Wextra)
# GCC 12 cannot follow reference counts, and sees faults in them that are not there.
add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overflow;-Wno-use-after-free>")
# Fused multiply-adds would round differently from one CPU to the next.
add_compile_options(-ffp-contract=off -fno-semantic-interposition -fvisibility-inlines-hidden)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/src/cli/[^/]*$")
add_library(rushlight SHARED ${core_sources})
add_library(Rushlight::rushlight ALIAS rushlight)
target_include_directories(rushlight PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
target_link_libraries(rushlight PRIVATE fmt::fmt PkgConfig::MINIZIP ZLIB::ZLIB OpenMP::OpenMP_CXX rushlight_llvm)
target_link_libraries(rushlight PRIVATE ${SLEEF_LIBRARY} ${LAPACK_ARCHIVE} ${BLAS_ARCHIVE} nlohmann_json::nlohmann_json)
# Other libraries in the process may bring an LLVM of their own, so ours stays hidden.
target_link_options(rushlight PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic-functions LINKER:--gc-sections)
target_precompile_headers(rushlight PRIVATE <algorithm> <atomic> <cmath> <functional> <map> <memory> <mutex> <optional>
                          <span> <string> <unordered_map> <unordered_set> <variant> <vector> <fmt/core.h>)
# A compiler cache would go on serving a header that Clang refuses once the system's own have been installed again.
target_compile_options(rushlight PRIVATE "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")

set_source_files_properties(src/base/utf8.cpp PROPERTIES INCLUDE_DIRECTORIES ${UTFCPP_INCLUDE_DIR})
# These loops need fused multiply-adds to reach the processor's speed, as generated kernels do.
set_source_files_properties(src/library/elimination.cpp src/library/matrix.cpp src/library/fourier.cpp
                            PROPERTIES COMPILE_OPTIONS "-ffp-contract=fast;-Wno-psabi" SKIP_PRECOMPILE_HEADERS ON)

# Cached machine code is valid only for the source that generated it.
set(backend_sources src/codegen/compiler.cpp src/codegen/gpu_instructions.cpp src/codegen/instructions.cpp
                    src/codegen/translate.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${backend_sources})
foreach(source ${backend_sources})
  file(MD5 ${PROJECT_SOURCE_DIR}/${source} source_hash)
  string(APPEND backend_hash ${source_hash})
endforeach()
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

file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(rushlight_command ${command_sources})
target_link_libraries(rushlight_command PRIVATE rushlight CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(rushlight_command PROPERTIES OUTPUT_NAME rushlight)

if(RUSHLIGHT_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/Install.cmake)

if(RUSHLIGHT_TESTS)
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(rushlight_tests ${test_sources})
  target_include_directories(rushlight_tests PRIVATE src)
  target_link_libraries(rushlight_tests PRIVATE rushlight fmt::fmt GTest::gtest_main)
  target_compile_options(rushlight_tests PRIVATE -O0)
  add_subdirectory(tests/fuzz)
  add_subdirectory(tests/simulator)
endif()
