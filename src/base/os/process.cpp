#include "base/os/process.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

namespace rl {

bool on_fork(ForkHandler before, ForkHandler in_parent, ForkHandler in_child) {
  return pthread_atfork(before, in_parent, in_child) == 0;
}

StackExtent stack_extent() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* lowest = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  return {static_cast<const char*>(lowest), size};
}

std::optional<int64_t> level2_cache_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  if (const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) return bytes;
#endif
  return std::nullopt;
}

void* find_loaded_symbol(const char* library, const char* symbol) {
  void* const handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  return handle ? dlsym(handle, symbol) : nullptr;
}

SharedLibrary::SharedLibrary(std::initializer_list<const char*> names, const char* sample) : handle_(RTLD_DEFAULT) {
  if (sample && find(sample)) return;
  std::string first_failure;
  for (const char* name : names) {
    handle_ = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (handle_) return;
    if (first_failure.empty()) first_failure = dlerror();
  }
  failure = first_failure;
}

void* SharedLibrary::find(const char* symbol) const { return failure.empty() ? dlsym(handle_, symbol) : nullptr; }

bool may_make_executable_memory() {
  void* const page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return true;
  const bool is_denied = mprotect(page, 1, PROT_READ | PROT_EXEC) != 0 && (errno == EACCES || errno == EPERM);
  munmap(page, 1);
  return !is_denied;
}

std::optional<int64_t> system_random_bits() {
  int64_t bits = 0;
  return getentropy(&bits, sizeof(bits)) == 0 ? std::optional(bits) : std::nullopt;
}

bool is_variable_set(const std::string& name) { return std::getenv(name.c_str()) != nullptr; }

}  // namespace rl
