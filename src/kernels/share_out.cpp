#include "kernels/share_out.h"

#include <algorithm>
#include <atomic>

namespace rl {

void share_out(Backend& backend, size_t count, const std::function<void(size_t)>& work) {
  struct Queue {
    const std::function<void(size_t)>& work;
    std::vector<std::exception_ptr> errors;
    std::atomic<size_t> next{0};
  } queue{work, std::vector<std::exception_ptr>(count)};
  const auto address = reinterpret_cast<int64_t>(&queue);
  const auto drain = [](const int64_t* argument, int64_t /*begin*/, int64_t /*end*/) {
    auto& [job, errors, next] = *reinterpret_cast<Queue*>(*argument);
    for (size_t i = next++; i < errors.size(); i = next++) {
      try {
        job(i);
      } catch (...) {
        errors[i] = std::current_exception();
      }
    }
  };
  const int threads = static_cast<int>(std::clamp<size_t>(count, 1, backend.thread_count()));
  const Work step{drain, &address, threads, threads};
  backend.run({&step, 1});
  for (const std::exception_ptr& error : queue.errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace rl
