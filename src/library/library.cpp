#include "library/library.h"

#include "library/fourier.h"
#include "library/routines.h"
#include "library/sorting.h"

namespace rl {

void Workers::for_ranges(int64_t count, double cycles, const std::function<void(int64_t, int64_t)>& work) const {
  constexpr double kCyclesPerRange = 30000;  // several times what it takes to wake a thread
  constexpr int64_t kRangesPerThread = 4;    // so that a thread that is held up leaves its share to the others
  const auto affordable = static_cast<int64_t>(std::min(static_cast<double>(count) * cycles / kCyclesPerRange, 1e9));
  const int64_t ranges = std::min({count, affordable, threads * kRangesPerThread});
  if (threads == 1 || ranges < 2) {
    work(0, count);
    return;
  }
  share_out(ranges, [&](size_t index) {
    const auto range = static_cast<int64_t>(index);
    work(count * range / ranges, count * (range + 1) / ranges);
  });
}

void run_library_step(const Graph& graph, const Node& node, std::span<const std::byte* const> operands,
                      std::byte* result, const Workers& workers) {
  if (node.prim == Prim::ArgSort) {
    order_rows(graph[node.operands[0]], operands[0], node, reinterpret_cast<int64_t*>(result), workers);
  } else if (node.get<Routine>().kind >= Routine::Fourier) {
    transform_rows(graph[node.operands[0]], operands[0], node, result, workers);
  } else {
    run_routine_on_batch(graph, node, operands, result, workers);
  }
}

}  // namespace rl
