// Differences and sums of neighbours along an axis.
#include "graph/views.h"
#include "ops/rearranging.h"
#include "ops/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;

Tensor earlier(Input x, int64_t axis) { return slice(x, axis, 0, -1); }
Tensor later(Input x, int64_t axis) { return slice(x, axis, 1, INT64_MAX); }

Tensor diff(Input x, int64_t order, int64_t axis, Input before, Input after) {
  if (x.rank() == 0 || order < 0) fail("diff: cannot take differences of order {} over shape {}", order, x.sizes());
  if (order == 0) return clone(x);
  std::vector<Tensor> parts;
  for (const Tensor& part : {before, x, after}) {
    if (part) parts.push_back(part);
  }
  Tensor result = parts.size() == 1 ? x : cat(parts, axis);
  for (order = std::min(order, result.size(axis) + 1); order > 0; --order) {
    result = binary(result.dtype() == DType::Bool ? Prim::Xor : Prim::Sub, later(result, axis), earlier(result, axis));
  }
  return result;
}

template <bool running>
Tensor trapezoid(Input y, const Operand& widths, int64_t axis) {
  if (y.dtype() == DType::Bool) fail("trapezoid does not take bool tensors");
  axis = wrap_axis(axis, y.rank()) - y.rank();
  const Tensor areas = (earlier(y, axis) + later(y, axis)) * widths / 2;
  return running ? cast(scan(Prim::ReduceSum, widened(areas), axis), areas.dtype()) : sum_over(areas, {axis});
}

template <bool running>
Tensor trapezoid_at(Input y, Input x, int64_t axis) {
  const int64_t from_end = wrap_axis(axis, y.rank()) - y.rank();
  if (x.rank() > y.rank()) fail_as(kUnsupported, "trapezoid: x with more dimensions than y is not supported");
  Dims shape = x.sizes();
  if (x.rank() == 1) {
    if (x.size(0) != y.size(axis)) {
      fail("trapezoid: {} points do not fit dimension {} of {}", x.size(0), axis, y.sizes());
    }
    shape.resize(-from_end, 1);
  }
  while (std::ssize(shape) < y.rank()) shape.insert_at(0, 1);
  return trapezoid<running>(y, diff(view(x, shape), 1, from_end, {}, {}), axis);
}

const Operators operators{
    {"diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) -> Tensor", diff},
    {"trapezoid(Tensor y, *, Scalar dx=1, int dim=-1) -> Tensor", trapezoid<false>},
    {"trapezoid(Tensor y, Tensor x, *, int dim=-1) -> Tensor", trapezoid_at<false>},
    {"trapz(Tensor y, *, Scalar dx=1, int dim=-1) -> Tensor", trapezoid<false>},
    {"trapz(Tensor y, Tensor x, *, int dim=-1) -> Tensor", trapezoid_at<false>},
    {"cumulative_trapezoid(Tensor y, *, Scalar dx=1, int dim=-1) -> Tensor", trapezoid<true>},
    {"cumulative_trapezoid(Tensor y, Tensor x, *, int dim=-1) -> Tensor", trapezoid_at<true>},
};

}  // namespace
}  // namespace rl
