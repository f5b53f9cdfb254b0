#include "backends/cpu/thread_count.h"

#ifdef _OPENMP
#include <omp.h>
#endif

#include "base/options.h"
#include "base/os/cpu_quota.h"
#include "base/os/process.h"

namespace rl {
namespace {

#ifndef _OPENMP
int omp_get_max_threads() { return 1; }
int omp_get_num_procs() { return 1; }
#endif

using CountFunction = int (*)();

// Null unless the process has loaded PyTorch.
CountFunction torch_function(const char* symbol) {
  return reinterpret_cast<CountFunction>(find_loaded_symbol("libtorch_cpu.so", symbol));
}

// OpenMP keeps a count for each thread, and PyTorch gives a new thread its own only when that first asks for it.
int shared_count() {
  thread_local const CountFunction get_num_threads = torch_function("_ZN2at15get_num_threadsEv");
  return get_num_threads ? get_num_threads() : omp_get_max_threads();
}

// Nothing says whether a count was chosen, so one that equals OpenMP's default or PyTorch's is taken for that.
bool is_default(int count) {
  static const bool is_stated = Options::current().states_thread_count;
  static const int processors = omp_get_num_procs();
  thread_local const int cores = [] {
    const CountFunction default_count = torch_function("_ZN2at27intraop_default_num_threadsEv");
    return default_count ? default_count() : 0;
  }();
  return !is_stated && (count == processors || count == cores);
}

}  // namespace

void initialize_openmp() { [[maybe_unused]] const volatile int count = omp_get_max_threads(); }

int thread_count_of_process() {
  const int count = shared_count();
  if (count == 1) return count;
  static const std::optional<int> quota = cpu_quota();
  // Threads beyond the quota use it up early, and then all of them are stopped for the rest of the period.
  return quota && count > *quota && is_default(count) ? *quota : count;
}

}  // namespace rl
