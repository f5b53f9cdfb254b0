# Installs the libraries, the headers, the command, and the files by which CMake and pkg-config find them.
# All paths in those are relative, since pip decides where a wheel goes.
include(CMakePackageConfigHelpers)

set(libraries runtime runtime_static)
if(NOT RUSHLIGHT_RUNTIME_ONLY)
  list(APPEND libraries rushlight)
endif()

if(RUSHLIGHT_PYTHON)
  # Everything lives in the package's folder, apart from the command, which goes beside the interpreter.
  set(library_dir rushlight/lib)
  set(include_dir rushlight/include)
  set(default_command_dir bin)
  if(SKBUILD)
    set(default_command_dir ${SKBUILD_SCRIPTS_DIR})
  endif()
  # Where pip puts packages: in most installations, in Fedora's, in Debian's own, and with --target.
  set(python python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
  set(command_rpath lib/${python}/site-packages lib64/${python}/site-packages lib/${python}/dist-packages .)
  list(TRANSFORM command_rpath REPLACE "(.+)" "$ORIGIN/../\\1/${library_dir}")
else()
  include(GNUInstallDirs)
  set(library_dir ${CMAKE_INSTALL_LIBDIR})
  set(include_dir ${CMAKE_INSTALL_INCLUDEDIR})
  set(default_command_dir ${CMAKE_INSTALL_BINDIR})
  file(RELATIVE_PATH command_to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set(command_rpath "$ORIGIN/${command_to_library}")
  # Not in a wheel, which would hold a copy for each link.
  set_target_properties(${libraries} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
endif()

set(RUSHLIGHT_COMMAND_DIR "" CACHE PATH "Where the command is installed, if not in the usual place")
if(NOT RUSHLIGHT_COMMAND_DIR)
  set(RUSHLIGHT_COMMAND_DIR ${default_command_dir})
endif()
if(NOT RUSHLIGHT_RUNTIME_ONLY)
  set_target_properties(rushlight_command PROPERTIES INSTALL_RPATH "${command_rpath}")
  install(TARGETS rushlight_command RUNTIME DESTINATION ${RUSHLIGHT_COMMAND_DIR})
endif()

install(TARGETS ${libraries} EXPORT Rushlight LIBRARY DESTINATION ${library_dir} ARCHIVE DESTINATION ${library_dir}
        INCLUDES DESTINATION ${include_dir})
install(DIRECTORY include/rushlight DESTINATION ${include_dir})

set(cmake_dir ${library_dir}/cmake/Rushlight)
install(EXPORT Rushlight NAMESPACE Rushlight:: FILE RushlightTargets.cmake DESTINATION ${cmake_dir})
write_basic_package_version_file(RushlightConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/RushlightConfig.cmake cmake/RushlightKernels.cmake
              ${PROJECT_BINARY_DIR}/RushlightConfigVersion.cmake DESTINATION ${cmake_dir})

cmake_path(ABSOLUTE_PATH library_dir BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE full_library_dir)
cmake_path(ABSOLUTE_PATH include_dir BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE full_include_dir)
file(RELATIVE_PATH library_to_include ${full_library_dir} ${full_include_dir})
list(TRANSFORM runtime_needs PREPEND -l OUTPUT_VARIABLE static_needs)
list(JOIN static_needs " " static_needs)
list(REMOVE_ITEM libraries runtime_static)
list(TRANSFORM libraries REPLACE "^runtime$" rushlight_runtime)
foreach(library IN LISTS libraries)
  configure_file(cmake/rushlight.pc.in ${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${library}.pc DESTINATION ${library_dir}/pkgconfig)
endforeach()

# A wheel holds the code of these, so it carries their terms.
if(SKBUILD)
  string(REGEX MATCH "^[0-9]+" llvm_major ${llvm_version})
  foreach(package llvm-${llvm_major}-dev libfmt-dev libcli11-dev nlohmann-json3-dev libminizip-dev libsleef-dev liblapack-dev
                  libxxhash-dev libutfcpp-dev libzstd-dev zlib1g-dev)
    file(REAL_PATH /usr/share/doc/${package} folder)
    install(FILES ${folder}/copyright DESTINATION ${SKBUILD_METADATA_DIR}/licenses/${package} OPTIONAL)
  endforeach()
endif()
