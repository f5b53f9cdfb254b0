#include "backends/cpu/stoppable.h"

#include "base/cancellation.h"

namespace rl {
namespace {

constexpr double kCyclesPerPortion = 4e6;

void run_by_tasks(Work step) {
  const int64_t end = step.first + step.tasks;
  const double rounds = kCyclesPerPortion * static_cast<double>(step.tasks) / step.cycles;
  const int64_t portion = std::max(static_cast<int64_t>(rounds), int64_t{1}) * step.threads;
  for (; step.first < end; step.first += portion) {
    step.tasks = std::min(portion, end - step.first);
    step.pieces = static_cast<int>(std::clamp<int64_t>(step.tasks / step.threads, 1, step.pieces));
    step.threads = static_cast<int>(std::min<int64_t>(step.threads, step.tasks));
    stop_if_cancelled();
    run_in_parallel({&step, 1});
  }
}

}  // namespace

void run_stoppably(std::span<const Work> steps) {
  while (!steps.empty()) {
    size_t count = 0;
    for (double cycles = 0; count < steps.size(); ++count) {
      cycles += steps[count].cycles / steps[count].threads;
      if (cycles > kCyclesPerPortion) break;
    }
    if (count == 0) {
      run_by_tasks(steps[count++]);
    } else {
      stop_if_cancelled();
      run_in_parallel(steps.first(count));
    }
    steps = steps.subspan(count);
  }
}

}  // namespace rl
