cmake_minimum_required(VERSION 3.22)
project(Rushlight LANGUAGES C CXX)

option(RUSHLIGHT_PYTHON "Build the Python package" ON)
option(RUSHLIGHT_TESTS "Build the C++ tests" OFF)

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

# GCC 12 cannot follow reference counts, and sees faults in them that are not there.
add_compile_options(-Wall -Wextra -Wno-stringop-overflow -Wno-use-after-free)
# Fused multiply-adds would round differently from one CPU to the next.
add_compile_options(-ffp-contract=off -fno-semantic-interposition -fvisibility-inlines-hidden)

file(GLOB core_sources CONFIGURE_DEPENDS src/*/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/src/cli/[^/]*$")
add_library(rushlight SHARED ${core_sources})
target_include_directories(rushlight PUBLIC include PRIVATE src)
target_link_libraries(rushlight PRIVATE fmt::fmt PkgConfig::MINIZIP ZLIB::ZLIB OpenMP::OpenMP_CXX rushlight_llvm)
target_link_libraries(rushlight PRIVATE ${SLEEF_LIBRARY})
# Other libraries in the process may bring an LLVM of their own, so ours stays hidden.
target_link_options(rushlight PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic-functions LINKER:--gc-sections)
target_precompile_headers(rushlight PRIVATE <algorithm> <atomic> <cmath> <functional> <map> <memory> <mutex> <optional>
                          <span> <string> <unordered_map> <unordered_set> <vector> <fmt/core.h>)

# Cached machine code is valid only for the source that generated it.
set(backend_sources src/cpu/compiler.cpp src/cpu/instructions.cpp src/cpu/translate.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${backend_sources})
foreach(source ${backend_sources})
  file(MD5 ${PROJECT_SOURCE_DIR}/${source} source_hash)
  string(APPEND backend_hash ${source_hash})
endforeach()
set_source_files_properties(src/cpu/compiler.cpp PROPERTIES COMPILE_DEFINITIONS RUSHLIGHT_BACKEND_HASH="${backend_hash}")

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

if(RUSHLIGHT_PYTHON)
  # Everything lives in the package's folder, apart from the command, which goes beside the interpreter.
  set(library_dir rushlight/lib)
  set(command_rpath "$ORIGIN/../lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages/rushlight/lib")
  set(RUSHLIGHT_COMMAND_DIR "${SKBUILD_SCRIPTS_DIR}" CACHE PATH "Where the command is installed")
  add_subdirectory(python)
else()
  set(library_dir lib)
  set(command_rpath "$ORIGIN/../lib")
endif()
if(NOT RUSHLIGHT_COMMAND_DIR)
  set(RUSHLIGHT_COMMAND_DIR bin)
endif()
install(TARGETS rushlight LIBRARY DESTINATION ${library_dir})

file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.cpp)
if(command_sources)
  add_executable(rushlight_command ${command_sources})
  target_link_libraries(rushlight_command PRIVATE rushlight CLI11::CLI11)
  set_target_properties(rushlight_command PROPERTIES OUTPUT_NAME rushlight INSTALL_RPATH "${command_rpath}")
  install(TARGETS rushlight_command RUNTIME DESTINATION ${RUSHLIGHT_COMMAND_DIR})
endif()

if(RUSHLIGHT_TESTS)
  find_package(GTest REQUIRED)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(rushlight_tests ${test_sources})
  target_include_directories(rushlight_tests PRIVATE src)
  target_link_libraries(rushlight_tests PRIVATE rushlight fmt::fmt GTest::gtest_main)
  target_compile_options(rushlight_tests PRIVATE -O0)
endif()
