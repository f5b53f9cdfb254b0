#include "cpu/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>

namespace rl {
namespace {

// libgomp hangs in a forked child that uses more than one thread.
std::atomic<bool> forked{false};
const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

}  // namespace

int available_threads() { return forked || fork_handler != 0 ? 1 : omp_get_max_threads(); }

void run_in_parallel(TaskFunction function, const int64_t* arguments, int64_t tasks, int threads) {
  const auto workers = static_cast<int>(std::min<int64_t>(tasks, threads));
  if (workers <= 1 || available_threads() == 1) {
    function(arguments, 0, tasks);
    return;
  }
  // The team keeps its full size, since libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel
  {
    const int64_t count = std::min(workers, omp_get_num_threads());
    const int64_t me = omp_get_thread_num();
    if (me < count) function(arguments, tasks * me / count, tasks * (me + 1) / count);
  }
}

}  // namespace rl
