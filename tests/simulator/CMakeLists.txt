# A simulated GPU. It is compiled against NVIDIA's own headers, which come with PyTorch's wheels.
execute_process(COMMAND "${Python_EXECUTABLE}" -c "import sysconfig; print(sysconfig.get_path('platlib'))"
                OUTPUT_VARIABLE packages OUTPUT_STRIP_TRAILING_WHITESPACE)
set(headers ${packages}/nvidia/cu13/include ${packages}/nvidia/cudnn/include ${packages}/triton/backends/nvidia/include)
if(NOT EXISTS ${packages}/nvidia/cu13/include/cublasLt.h)
  message(STATUS "NVIDIA's headers are not installed, so the GPU's tests are left out")
  return()
endif()

# With the driver's name, it is also what PyTorch gets when it opens that.
add_library(simulated_driver SHARED arithmetic.cpp driver.cpp gpu.cpp parser.cpp runtime.cpp threads.cpp)
set_target_properties(simulated_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_include_directories(simulated_driver SYSTEM PUBLIC ${headers} ${FMT_INCLUDE_DIR})
target_compile_definitions(simulated_driver PUBLIC FMT_HEADER_ONLY)

add_library(simulator SHARED arrays.cpp cublas.cpp cudnn.cpp declarations.cpp operations.cpp)
target_include_directories(simulator PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(simulator PRIVATE simulated_driver)
set_target_properties(simulator simulated_driver PROPERTIES CXX_VISIBILITY_PRESET default BUILD_RPATH_USE_ORIGIN ON)

add_dependencies(rushlight_tests simulator)
set_source_files_properties(
  ${PROJECT_SOURCE_DIR}/tests/cpp/api/gpu_test.cpp TARGET_DIRECTORY rushlight_tests PROPERTIES COMPILE_DEFINITIONS
  "RUSHLIGHT_SIMULATOR=\"$<TARGET_FILE:simulator>\";RUSHLIGHT_ARCHIVES=\"${PROJECT_SOURCE_DIR}/tests/archives\"")
