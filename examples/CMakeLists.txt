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
