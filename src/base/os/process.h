#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

// What the system knows about this process and its threads.
namespace rl {

using ForkHandler = void (*)();
// Any of them may be null. False if they cannot be registered.
bool on_fork(ForkHandler before, ForkHandler in_parent, ForkHandler in_child);

// Of the calling thread. Both are zero if the system does not say.
struct StackExtent {
  const char* lowest = nullptr;
  size_t size = 0;
};
StackExtent stack_extent();

// The size of a core's second-level cache, if the system says.
std::optional<int64_t> level2_cache_bytes();

// "x86-64" or "aarch64", as this program was built.
const char* own_architecture();
// The same for a program or a library, by its header. Nothing if the file is neither, or is for some other.
std::optional<std::string> architecture_of_file(const std::string& path);
// Whether the processor has, and the system supports, the instructions that LLVM knows by that name. False for a name
// that kernels have no use for.
bool processor_has(std::string_view feature);

// Null unless the process has loaded that shared library already.
void* find_loaded_symbol(const char* library, const char* symbol);

// The first of these shared libraries that loads, unless the process has the symbol `sample` already. It stays open.
class SharedLibrary {
 public:
  SharedLibrary(std::initializer_list<const char*> names, const char* sample);

  // Null if it has none, or is not open.
  void* find(const char* symbol) const;

  std::string failure;  // why it is not open; empty if it is

 private:
  void* handle_ = nullptr;
};

// False only if the system forbids it outright.
bool may_make_executable_memory();

std::optional<int64_t> system_random_bits();

// In the environment.
bool is_variable_set(const std::string& name);

}  // namespace rl
