# Defines the target Rushlight::rushlight, for C++ and for C.
include("${CMAKE_CURRENT_LIST_DIR}/RushlightTargets.cmake")
if(CMAKE_CXX_COMPILER_LOADED)
  set_property(TARGET Rushlight::rushlight PROPERTY INTERFACE_COMPILE_FEATURES cxx_std_17)
endif()
