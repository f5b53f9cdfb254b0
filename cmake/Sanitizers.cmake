# Instruments every target. LLVM's static libraries and the kernels that it generates stay as they are.
if(RUSHLIGHT_SANITIZE STREQUAL address)
  # The check of a function's type reads the bytes before it, and generated code may start a page.
  set(sanitizers -fsanitize=address,undefined -fno-sanitize=function -fno-sanitize-recover=all)
  # Catches an index past the end of a container that is still inside its allocation.
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
elseif(RUSHLIGHT_SANITIZE STREQUAL thread)
  set(sanitizers -fsanitize=thread)
  # ThreadSanitizer does not see OpenMP's synchronisation.
  add_compile_definitions(RUSHLIGHT_PLAIN_THREADS)
else()
  message(FATAL_ERROR "RUSHLIGHT_SANITIZE is '${RUSHLIGHT_SANITIZE}', and not 'address' or 'thread'")
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  message(FATAL_ERROR "RUSHLIGHT_SANITIZE needs Clang")
endif()
# With -O1 the build takes more than twice as long, which the tests do not win back.
set(CMAKE_CXX_FLAGS_RELEASE "-O0 -gline-tables-only")
# GCC 12's own std::stable_sort uses what it has deprecated.
add_compile_options(${sanitizers} -Wno-deprecated-declarations)
add_link_options(${sanitizers})
