# cmake -S examples -B build-examples -DRushlight_DIR="$(python -m rushlight --cmake-dir)"
# cmake --build build-examples
cmake_minimum_required(VERSION 3.16)
project(RushlightExamples LANGUAGES C CXX)

find_package(Rushlight REQUIRED)

foreach(source voice_detector.cpp two_methods.cpp chat.cpp potential.cpp from_c.c)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE Rushlight::rushlight)
endforeach()

add_library(potential_plugin MODULE potential_plugin.cpp)
target_link_libraries(potential_plugin PRIVATE Rushlight::rushlight)

set(POLICY "" CACHE FILEPATH "What control_loop.py has saved; without it, control_loop is left out")
if(POLICY)
  rushlight_add_kernels(policy_kernels MODEL ${POLICY} THREADS 1 ARGUMENTS randn:1x48)
  add_executable(control_loop control_loop.c)
  set_source_files_properties(control_loop.c PROPERTIES COMPILE_DEFINITIONS POLICY_FILE="${POLICY}" OBJECT_DEPENDS ${POLICY})
  target_link_libraries(control_loop PRIVATE policy_kernels Rushlight::runtime_static -static)
endif()
