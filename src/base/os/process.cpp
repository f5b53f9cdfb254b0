#include "base/os/process.h"

#include <dlfcn.h>
#include <elf.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>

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

std::optional<std::string> architecture_of_file(const std::string& path) {
  Elf64_Ehdr header{};
  std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(&header), sizeof(header));
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return std::nullopt;
  if (header.e_machine == EM_X86_64) return "x86-64";
  return header.e_machine == EM_AARCH64 ? std::optional("aarch64") : std::nullopt;
}

#ifdef __x86_64__
const char* own_architecture() { return "x86-64"; }

bool processor_has(std::string_view feature) {
  // The compiler's own test takes only a literal.
#define RL_TEST(name) (feature == (name) && __builtin_cpu_supports(name))
  return RL_TEST("sse2") || RL_TEST("sse4.2") || RL_TEST("popcnt") || RL_TEST("avx") || RL_TEST("avx2") ||
         RL_TEST("fma") || RL_TEST("f16c") || RL_TEST("bmi") || RL_TEST("bmi2") || RL_TEST("avxvnni") ||
         RL_TEST("avx512f") || RL_TEST("avx512bw") || RL_TEST("avx512cd") || RL_TEST("avx512dq") ||
         RL_TEST("avx512vl") || RL_TEST("avx512vnni") || RL_TEST("avx512bf16");
#undef RL_TEST
}
#else
const char* own_architecture() { return "aarch64"; }

bool processor_has(std::string_view feature) {
  const auto has = [](uint64_t bit) { return (getauxval(AT_HWCAP) & bit) != 0; };
  return (feature == "neon" && has(HWCAP_ASIMD)) || (feature == "dotprod" && has(HWCAP_ASIMDDP));
}
#endif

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
