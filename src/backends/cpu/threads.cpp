#include "backends/cpu/threads.h"

#ifdef _OPENMP
#include <omp.h>
#endif

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "backends/cpu/thread_count.h"
#include "base/error.h"
#include "base/os/headroom.h"
#include "base/os/process.h"

namespace rl {
namespace {

// libgomp hangs in a forked child that uses more than one thread.
std::atomic<bool> forked{false};
const bool handles_forks = on_fork(nullptr, nullptr, [] { forked = true; });

std::atomic<int> chosen_threads{0};

#ifdef _OPENMP
constexpr bool kHasThreads = true;
#else
constexpr bool kHasThreads = false;
#endif

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

void run_tasks(const Work& step, int64_t begin, int64_t end) {
  step.function(step.arguments, step.first + begin, step.first + end);
}

// The threads of one parallel region. They meet between steps by spinning on a count, which costs a tenth of what
// OpenMP's barrier does. Each has its own share of a step, and helps the others once that is done, since a core may
// be slowed by work that is not ours.
class Team {
 public:
  Team(std::span<const Work> steps, int size) : steps_(steps), cursors_(size) {}

  void work(int me, int size) {
    claim_thread_variables();
    worker_number() = me;
    int64_t due = 0;  // the pieces of all earlier steps
    for (size_t index = 0; index < steps_.size(); ++index) {
      const Work& step = steps_[index];
      const int workers = std::min(step.threads, size);
      if (me < workers) wait_for(due);
      if (workers == 1) {
        index = run_alone(index, me);
        ++due;
        continue;
      }
      const int64_t pieces = int64_t{workers} * step.pieces;
      const auto run = [&](int64_t piece) {
        run_tasks(step, step.tasks * piece / pieces, step.tasks * (piece + 1) / pieces);
        done_.count.fetch_add(1, std::memory_order_release);
      };
      if (me < workers && step.pieces == 1) run(me);
      for (int turn = 0; me < workers && step.pieces > 1 && turn < workers; ++turn) {
        const int owner = (me + turn) % workers;
        for (int64_t piece = 0; (piece = claim(owner, index, step.pieces)) >= 0;) {
          run(int64_t{owner} * step.pieces + piece);
        }
      }
      due += pieces;
    }
  }

 private:
  struct alignas(128) Counter {
    std::atomic<int64_t> count{0};
  };

  void wait_for(int64_t count) const {
    constexpr int kSpinsBeforeYielding = 2000;
    for (int spins = 0; done_.count.load(std::memory_order_acquire) < count; ++spins) {
      if (spins < kSpinsBeforeYielding) {
        relax();
      } else {
        std::this_thread::yield();
      }
    }
  }

  // Steps for one thread that follow each other count as one piece. Gives the last of them.
  size_t run_alone(size_t index, int me) {
    for (;; ++index) {
      if (me == 0) run_tasks(steps_[index], 0, steps_[index].tasks);
      if (index + 1 == steps_.size() || steps_[index + 1].threads > 1) break;
    }
    if (me == 0) done_.count.fetch_add(1, std::memory_order_release);
    return index;
  }

  // The next piece of a thread's share, or -1. A cursor counts through all steps, so it is never reset.
  int64_t claim(int owner, size_t step, int pieces) {
    const auto first = static_cast<int64_t>(step) * Work::kMostPieces;
    std::atomic<int64_t>& cursor = cursors_[owner].count;
    for (int64_t seen = cursor.load(std::memory_order_relaxed); seen < first + pieces;) {
      const int64_t next = std::max(seen, first);
      if (cursor.compare_exchange_weak(seen, next + 1, std::memory_order_relaxed)) return next - first;
    }
    return -1;
  }

  std::span<const Work> steps_;
  std::vector<Counter> cursors_;
  Counter done_;
};

// OpenMP keeps a pool for each thread that calls it.
bool can_have_team(int size) {
  thread_local int largest = 1;
  if (size > largest && can_start_threads(size - largest)) largest = size;
  return size <= largest;
}

void gather(Team& team, [[maybe_unused]] int size) {
#ifdef RUSHLIGHT_PLAIN_THREADS
  // ThreadSanitizer cannot see how libgomp orders its threads.
  std::vector<std::jthread> others;
  for (int me = 1; me < size; ++me) others.emplace_back([&, me] { team.work(me, size); });
  team.work(0, size);
#elif defined(_OPENMP)
  // The team keeps its full size, since libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel num_threads(size)
  team.work(omp_get_thread_num(), omp_get_num_threads());
#else
  team.work(0, 1);
#endif
}

}  // namespace

int available_threads() {
  if (!kHasThreads || forked || !handles_forks) return 1;
  const int chosen = chosen_threads.load(std::memory_order_relaxed);
  return chosen > 0 ? chosen : thread_count_of_process();
}

void choose_threads(int count) { chosen_threads = count; }

void check_thread_count(int count) {
  // OpenMP ends the process if it cannot start a thread.
  constexpr int kMostThreads = 1024;
  if (count < 1 || count > kMostThreads) {
    fail_as(kValueError, "the number of threads must be from 1 to {}, not {}", kMostThreads, count);
  }
}

ThreadCountScope::ThreadCountScope(int count) : outer_(chosen_threads.exchange(count)) {}

ThreadCountScope::~ThreadCountScope() { chosen_threads = outer_; }

void run_in_parallel(std::span<const Work> steps) {
  const auto is_shared = [](const Work& step) { return step.threads > 1; };
  const int threads = std::ranges::any_of(steps, is_shared) ? available_threads() : 1;
  if (threads == 1 || !can_have_team(threads)) {
    for (const Work& step : steps) run_tasks(step, 0, step.tasks);
    return;
  }
  Team team(steps, threads);
  gather(team, threads);
}

void share_out(size_t count, const std::function<void(size_t)>& work) {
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
  int threads = static_cast<int>(std::clamp<size_t>(count, 1, available_threads()));
  // The work may be compiling, and LLVM hangs on its next use if memory runs out while it fills a static table. So each
  // thread needs room for that at the same time, and for the arena that malloc reserves for it.
  constexpr int64_t kBytesForArena = 128 << 20;
  while (threads > 1 && !has_headroom(threads * (kBytesToCompile + kBytesForArena))) threads /= 2;
  const Work step{drain, &address, threads, threads};
  run_in_parallel({&step, 1});
  for (const std::exception_ptr& error : queue.errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace rl
