# Defines the targets Rushlight::rushlight, Rushlight::runtime and Rushlight::runtime_static, for C++ and for C, and the
# function rushlight_add_kernels. An installation of the runtime alone lacks the first.
include("${CMAKE_CURRENT_LIST_DIR}/RushlightTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/RushlightKernels.cmake")
foreach(_rushlight_library rushlight runtime runtime_static)
  if(CMAKE_CXX_COMPILER_LOADED AND TARGET Rushlight::${_rushlight_library})
    set_property(TARGET Rushlight::${_rushlight_library} PROPERTY INTERFACE_COMPILE_FEATURES cxx_std_17)
  endif()
endforeach()
