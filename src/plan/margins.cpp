#include "plan/margins.h"

#include <optional>

namespace rl {
namespace {

// Less would not pay for the tests.
constexpr int64_t kShortestRun = 24;
constexpr int64_t kFewestRowsAlike = 3;

// In steps of the depth.
struct Count {
  Dims strides;
  int64_t offset;
  int64_t inside;
};

std::optional<Count> count_along(const Node& pad, size_t level, const Sweep& sweep, size_t operand) {
  const int64_t pitch = contiguous_strides(pad.shape)[level];
  const int64_t span = pitch * pad.shape[level];
  const int64_t unit = sweep.axes.back().strides[operand];
  const int64_t edge = pad.params[level];
  const int64_t inside = pad.shape[level] - edge - pad.params[pad.shape.size() + level];
  const int64_t start = sweep.places[operand].offset % span;
  if (inside > kMostInsidePerEdge * edge || unit <= 0 || unit >= span || pitch % unit != 0 || start % unit != 0 ||
      (operand == 1 && sweep.count_of(Sweep::kColumns) > unit)) {
    return std::nullopt;
  }
  Count count{{}, (start - edge * pitch) / unit, inside * pitch / unit};
  int64_t reach = start;
  for (const Sweep::Axis& axis : sweep.axes) {
    const int64_t stride = axis.role == Sweep::kColumns ? 0 : axis.strides[operand] % span;
    if (stride < 0 || stride % unit != 0) return std::nullopt;
    count.strides.push_back(stride / unit);
    reach += (axis.size - 1) * stride;
  }
  return reach < span ? std::optional(count) : std::nullopt;
}

// A tile skips only what all its rows can, so the last of their axes should stay within one pixel.
bool line_up_rows(const Node& pad, Sweep& sweep) {
  size_t level = pad.shape.size() - 1;
  while (level > 0 && pad.params[level] == 0) --level;
  const int64_t pixel = contiguous_strides(pad.shape)[level];
  const auto alike = std::ranges::find_if(sweep.axes, [&](const Sweep::Axis& axis) {
    return axis.role == Sweep::kOuter && axis.size >= kFewestRowsAlike && axis.size * axis.strides[0] <= pixel;
  });
  if (alike == sweep.axes.end()) return false;
  std::rotate(alike, alike + 1, std::ranges::find(sweep.axes, Sweep::kColumns, &Sweep::Axis::role));
  return true;
}

}  // namespace

void skip_margins(const Graph& graph, Sweep& sweep) {
  const Node& product = *sweep.anchor;
  if (product.params.empty() || sweep.axes.back().size < kShortestRun) return;
  const size_t operand = product.params[0];
  const NodeId image = graph.base_of(product.operands[operand]);
  const Node& pad = graph[image];
  if (pad.prim != Prim::Pad || sweep.places[operand].buffer != image) return;
  if (sweep.kernel.form == Kernel::Form::Dots && !line_up_rows(pad, sweep)) return;
  for (size_t level = 0; level < pad.shape.size() && sweep.kernel.margins < Kernel::kMostMargins; ++level) {
    const std::optional<Count> count = count_along(pad, level, sweep, operand);
    if (!count) continue;
    sweep.places.push_back({kNoNode, 1, count->offset});
    for (size_t axis = 0; axis < sweep.axes.size(); ++axis) sweep.axes[axis].strides.push_back(count->strides[axis]);
    sweep.insides.push_back(count->inside);
    ++sweep.kernel.margins;
  }
}

}  // namespace rl
