cmake_minimum_required(VERSION 3.22)
file(STRINGS include/rushlight/rushlight.h version REGEX "define RUSHLIGHT_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(Rushlight VERSION ${version} LANGUAGES NONE)

if(SKBUILD OR DEFINED Python_EXECUTABLE)
  set(asks_for_python ON)
endif()
option(RUSHLIGHT_PYTHON "Build the Python package" ${asks_for_python})
option(RUSHLIGHT_RUNTIME_ONLY "Build only librushlight_runtime, which needs no LLVM" OFF)
option(RUSHLIGHT_SMALL_RUNTIME "Compile the runtime for size; else it shares the full library's objects, which is quicker" ON)
option(RUSHLIGHT_OPENMP "Share a call's work among threads; only with RUSHLIGHT_RUNTIME_ONLY can it be off" ON)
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
# As on x86, where the code is tested most.
add_compile_options("$<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},aarch64>:-fsigned-char>")
# Fused multiply-adds would round differently from one CPU to the next.
add_compile_options(-ffp-contract=off -fno-semantic-interposition -fvisibility-inlines-hidden)

include(cmake/Core.cmake)
include(cmake/Runtime.cmake)
if(NOT RUSHLIGHT_RUNTIME_ONLY)
  include(cmake/Full.cmake)
endif()

if(RUSHLIGHT_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/Install.cmake)

if(RUSHLIGHT_TESTS)
  add_subdirectory(tests/cpp)
endif()
if(RUSHLIGHT_TESTS AND NOT RUSHLIGHT_RUNTIME_ONLY)
  add_subdirectory(tests/fuzz)
  add_subdirectory(tests/simulator)
endif()
