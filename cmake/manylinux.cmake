# A toolchain file for the published wheels, whose tools `./dev wheel --all` installs from requirements/manylinux.txt.
set(tools ${CMAKE_CURRENT_LIST_DIR}/../build-manylinux/tools)
cmake_path(NORMAL_PATH tools)
set(CMAKE_CXX_COMPILER ${tools}/bin/x86_64-conda-linux-gnu-g++)
list(APPEND CMAKE_PREFIX_PATH ${tools})
set(LLVM_CONFIG ${tools}/bin/llvm-config CACHE FILEPATH "")
# A system with glibc 2.28 has a C++ library from before C++20, so each file gets a hidden one of its own.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-static-libstdc++ -Wl,--exclude-libs,libstdc++.a -L${tools}/lib -Wl,-rpath-link,${tools}/lib")
endforeach()
# conda-forge has no static forms of these. The system's use nothing that a newer glibc has added.
set(MINIZIP_INCLUDE_DIR ${tools}/system CACHE PATH "")
set(MINIZIP_LIBRARY /usr/lib/x86_64-linux-gnu/libminizip.a CACHE FILEPATH "")
set(LAPACK_ARCHIVE /usr/lib/x86_64-linux-gnu/lapack/liblapack.a CACHE FILEPATH "")
set(BLAS_ARCHIVE /usr/lib/x86_64-linux-gnu/blas/libblas.a CACHE FILEPATH "")
