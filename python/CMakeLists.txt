execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${binding_sources})
target_include_directories(_native PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_native PRIVATE rushlight)
target_include_directories(_native SYSTEM PRIVATE ${header_dirs})
# The core's classes are subclassed here, and are caught and cast across the two libraries.
set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/lib" CXX_VISIBILITY_PRESET default)
target_compile_options(_native PRIVATE -Wno-attributes)

install(TARGETS _native LIBRARY DESTINATION rushlight)
install(DIRECTORY rushlight DESTINATION . PATTERN __pycache__ EXCLUDE)
