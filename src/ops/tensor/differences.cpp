// Differences and sums of neighbours along an axis.
#include "graph/views.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"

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

// The slope of the parabola through each three neighbours. At an end, that of the nearest parabola or chord.
Tensor slopes(Input y, int64_t axis, const Value& spacing, int64_t edge_order) {
  const int64_t length = y.size(axis);
  if (length <= edge_order) fail("gradient: dimension {} of shape {} is too short", axis, y.sizes());
  if (spacing.is_tensor() && spacing.as_tensor().sizes() != Dims{length}) {
    fail("gradient: coordinates {} do not fit dimension {} of shape {}", spacing.as_tensor().sizes(), axis, y.sizes());
  }
  const Tensor steps = spacing.is_tensor() ? diff(spacing.as_tensor(), 1, 0, {}, {})
                                           : full({length - 1}, unbox(spacing, As<Scalar>()), floating_type(y.dtype()));
  const Tensor widths = with_trailing_axes(steps, y.rank() - 1 - axis);
  const Tensor chords = diff(y, 1, axis, {}, {}) / widths;
  const Tensor bends = diff(chords, 1, axis, {}, {}) / (earlier(widths, 0) + later(widths, 0));
  const auto edge = [&](int64_t start, int64_t stop, int sign) {
    const Tensor chord = slice(chords, axis, start, stop);
    return edge_order == 1 ? chord : chord + slice(bends, axis, start, stop) * slice(widths, 0, start, stop) * sign;
  };
  // Between even steps, an element has no part in its own slope.
  const Tensor inner = spacing.is_tensor()
                           ? earlier(chords, axis) + bends * earlier(widths, 0)
                           : (slice(y, axis, 2, length) - slice(y, axis, 0, -2)) / (earlier(widths, 0) * 2);
  return cat({edge(0, 1, -1), inner, edge(-1, INT64_MAX, 1)}, axis);
}

// The spacing is a step for all axes, or a step or the coordinates for each.
std::vector<Tensor> gradient(Input y, const Value& spacing, const std::optional<Dims>& wanted, int64_t edge_order) {
  const Dims axes = wanted.value_or(all_axes(y.rank()));
  if (edge_order < 1 || edge_order > 2 || y.dtype() == DType::UInt8 || y.dtype() == DType::Bool) {
    fail("gradient: edge_order={} must be 1 or 2, and the dtype {} signed", edge_order, y.dtype());
  }
  if (spacing.is_sequence() && spacing.items().size() != axes.size()) {
    fail("gradient: {} spacings do not fit the dimensions {}", spacing.items().size(), axes);
  }
  Dims done;
  std::vector<Tensor> results;
  for (const int64_t given : axes) {
    const int64_t axis = wrap_axis(given, y.rank());
    if (done.contains(axis)) fail("gradient: dimension {} appears twice in {}", axis, axes);
    const Value step = spacing.is_sequence() ? spacing.items()[done.size()] : spacing.is_none() ? Value(1.0) : spacing;
    const bool is_number = step.is_tensor() && step.as_tensor().rank() == 0;
    results.push_back(slopes(y, axis, is_number ? Value(step.as_tensor().item().to_double()) : step, edge_order));
    done.push_back(axis);
  }
  return results;
}

const Operators operators{
    {"gradient(Tensor self, *, Any spacing=None, int[1]? dim=None, int edge_order=1) -> (Tensor...)", gradient},
    {"diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) -> Tensor", diff,
     OnComplex::ByParts},
    {"trapezoid(Tensor y, *, Scalar dx=1, int dim=-1) -> Tensor", trapezoid<false>, OnComplex::ByParts},
    {"trapezoid(Tensor y, Tensor x, *, int dim=-1) -> Tensor", trapezoid_at<false>, OnComplex::ByParts},
    {"trapz(Tensor y, *, Scalar dx=1, int dim=-1) -> Tensor", trapezoid<false>, OnComplex::ByParts},
    {"trapz(Tensor y, Tensor x, *, int dim=-1) -> Tensor", trapezoid_at<false>, OnComplex::ByParts},
    {"cumulative_trapezoid(Tensor y, *, Scalar dx=1, int dim=-1) -> Tensor", trapezoid<true>, OnComplex::ByParts},
    {"cumulative_trapezoid(Tensor y, Tensor x, *, int dim=-1) -> Tensor", trapezoid_at<true>, OnComplex::ByParts},
};

}  // namespace
}  // namespace rl
