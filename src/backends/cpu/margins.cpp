#include "backends/cpu/margins.h"

#include <optional>

namespace rl {
namespace {

// In steps of the depth.
struct Count {
  Dims strides;
  int64_t offset;
  int64_t inside;
};

std::optional<Count> count_along(const Node& pad, size_t level, const Schedule& schedule, size_t operand,
                                 const CostModel& costs) {
  const int64_t pitch = contiguous_strides(pad.shape)[level];
  const int64_t span = pitch * pad.shape[level];
  const int64_t unit = schedule.axes.back().strides[operand];
  const int64_t edge = pad.get<Padding>().low[level];
  const int64_t inside = pad.shape[level] - edge - pad.get<Padding>().high[level];
  const int64_t start = schedule.places[operand].offset % span;
  if (inside > costs.most_inside_per_edge * edge || unit <= 0 || unit >= span || pitch % unit != 0 ||
      start % unit != 0 || (operand == 1 && schedule.count_of(Schedule::kColumns) > unit)) {
    return std::nullopt;
  }
  Count count{{}, (start - edge * pitch) / unit, inside * pitch / unit};
  int64_t reach = start;
  for (const Schedule::Axis& axis : schedule.axes) {
    const int64_t stride = axis.role == Schedule::kColumns ? 0 : axis.strides[operand] % span;
    if (stride < 0 || stride % unit != 0) return std::nullopt;
    count.strides.push_back(stride / unit);
    reach += (axis.size - 1) * stride;
  }
  return reach < span ? std::optional(count) : std::nullopt;
}

// A tile skips only what all its rows can, so the last of their axes should stay within one pixel.
bool line_up_rows(const Node& pad, Schedule& schedule, const CostModel& costs) {
  size_t level = pad.shape.size() - 1;
  while (level > 0 && pad.get<Padding>().low[level] == 0) --level;
  const int64_t pixel = contiguous_strides(pad.shape)[level];
  const auto alike = std::ranges::find_if(schedule.axes, [&](const Schedule::Axis& axis) {
    return axis.role == Schedule::kOuter && axis.size >= costs.fewest_rows_alike &&
           axis.size * axis.strides[0] <= pixel;
  });
  if (alike == schedule.axes.end()) return false;
  std::rotate(alike, alike + 1, std::ranges::find(schedule.axes, Schedule::kColumns, &Schedule::Axis::role));
  return true;
}

}  // namespace

void skip_margins(const Graph& graph, Schedule& schedule, const CostModel& costs) {
  const Node& product = *schedule.anchor;
  const int operand = product.get<Contraction>().padded_operand;
  if (operand < 0 || schedule.axes.back().size < costs.shortest_margin_run) return;
  const NodeId image = graph.base_of(product.operands[operand]);
  const Node& pad = graph[image];
  if (pad.prim != Prim::Pad || schedule.places[operand].buffer != image) return;
  if (schedule.kernel.is<DotForm>() && !line_up_rows(pad, schedule, costs)) return;
  for (size_t level = 0; level < pad.shape.size() && schedule.kernel.tiling().margins < Tiling::kMostMargins; ++level) {
    const std::optional<Count> count = count_along(pad, level, schedule, operand, costs);
    if (!count) continue;
    schedule.places.push_back({kNoNode, 1, count->offset});
    for (size_t axis = 0; axis < schedule.axes.size(); ++axis) {
      schedule.axes[axis].strides.push_back(count->strides[axis]);
    }
    schedule.insides.push_back(count->inside);
    ++schedule.kernel.tiling().margins;
  }
}

}  // namespace rl
