#include "ops/nn/narrow_weights.h"

#include "base/error.h"
#include "graph/attributes.h"
#include "graph/math.h"
#include "graph/views.h"
#include "ops/define.h"

namespace rl {
namespace {

using Input = const Tensor&;

constexpr int64_t kUsualGroup = 32;
constexpr int64_t kSmallestGroup = 8;
constexpr int kRefits = 2;

Tensor over_group(Prim reduction, Input x) { return reduce(reduction, x, {-1}, true); }
Tensor mean_of(Input x) { return over_group(Prim::ReduceSum, x) / x.size(-1); }
// A group of zeros has a scale of zero.
Tensor ratio(Input a, Input b) { return where(eq(b, 0), 0, a / b); }
Tensor rounded(Input x, int least, int most) { return minimum(maximum(unary(Prim::Round, x), least), most); }

bool is_finite(Input x) {
  return reduce(Prim::ReduceSum, widened(x) * 0, all_axes(x.rank()), false).item().to_double() == 0;
}

// The nearest even divisor, a smaller one for choice. Nothing if there is none that would save memory.
std::optional<int64_t> fitting_group(int64_t length, int64_t wanted) {
  const auto fits = [&](int64_t group) { return group % 2 == 0 && length % group == 0; };
  for (int64_t group = std::min(wanted, length); group >= kSmallestGroup; --group) {
    if (fits(group)) return group;
  }
  for (int64_t group = wanted; group <= length; ++group) {
    if (fits(group)) return group;
  }
  return std::nullopt;
}

NarrowTensor in_eight_bits(Input groups, const Dims& shape) {
  const Dims axes = shape.empty() ? all_axes(groups.rank()).slice(1, groups.rank()) : Dims{-1};
  const Tensor scale = reduce(Prim::ReduceMax, abs(groups), axes, true) / 127;
  return {shape, cast(rounded(ratio(groups, scale), -127, 127), DType::Int8), scale};
}

// It starts with a grid from each group's least to its greatest weight, and then fits the grid to the codes and the
// codes to the grid in turn.
NarrowTensor in_four_bits(Input groups, const Dims& shape) {
  const Tensor least = minimum(over_group(Prim::ReduceMin, groups), 0);
  Tensor scale = (maximum(over_group(Prim::ReduceMax, groups), 0) - least) / 15;
  Tensor zero = ratio(-least, scale);
  for (int round = 0; round < kRefits; ++round) {
    const Tensor codes = rounded(ratio(groups, scale) + zero, 0, 15);
    const Tensor spread = codes - mean_of(codes);
    const Tensor slope = ratio(mean_of(spread * groups), mean_of(spread * spread));
    const Tensor crossing = mean_of(codes) - ratio(mean_of(groups), slope);
    const Tensor fits = (slope > 0) & (crossing > -1) & (crossing < 16);
    scale = where(fits, slope, scale);
    zero = where(fits, crossing, zero);
  }
  // A pruned weight stays zero.
  zero = where(eq(over_group(Prim::ReduceMin, abs(groups)), 0), rounded(zero, 0, 15), zero);
  // This one has the range of a float32, and that one the digits.
  scale = cast(scale, DType::BFloat16);
  zero = cast(zero, DType::Float16);
  const Tensor codes = rounded(ratio(groups, widened(scale)) + widened(zero), 0, 15);
  const int64_t half = groups.size(-1) / 2;
  return {shape, cast(slice(codes, -1, 0, half) + slice(codes, -1, half, 2 * half) * 16, DType::UInt8), scale, zero};
}

}  // namespace

Narrowing::Narrowing(const std::string& weights, std::optional<int64_t> group_size) : group_size(group_size) {
  if (weights != "bfloat16" && weights != "float16" && weights != "int8" && weights != "int4") {
    fail_as(kValueError, "weights must be 'bfloat16', 'float16', 'int8' or 'int4', not '{}'", weights);
  }
  codes = dtype_named(weights).value_or(DType::UInt8);
  if (group_size && is_half(codes)) fail_as(kValueError, "group_size is for int8 and int4, and not for {}", weights);
  if (group_size && (*group_size < kSmallestGroup || *group_size % 2 != 0)) {
    fail_as(kValueError, "group_size must be an even number from {} up, not {}", kSmallestGroup, *group_size);
  }
}

// The longest span that the kernels can take.
int64_t input_group(int64_t weight_group) {
  int64_t group = Coding::kLongestSpan;
  while (group > 0 && weight_group % group != 0) group -= kSmallestGroup;
  return group;
}

NarrowTensor narrow_weight(Input weight, const Narrowing& how, const std::string& name) {
  const Tensor wide = contiguous_copy(cast(detached(weight), DType::Float32));
  if (!is_finite(wide)) fail_as(kValueError, "{} cannot be quantized, since it is not finite: skip that layer", name);
  if (is_half(how.codes)) {
    const Tensor codes = cast(wide, how.codes);
    if (!is_finite(codes)) fail_as(kValueError, "{} is too large for {}: skip that layer", name, how.codes);
    return {{}, codes};
  }
  const bool has_nibbles = how.codes == DType::UInt8;
  const std::optional<int64_t> group =
      has_nibbles || how.group_size ? fitting_group(wide.size(1), how.group_size.value_or(kUsualGroup)) : std::nullopt;
  if (!group) return in_eight_bits(wide, {});
  const Tensor rows = contiguous_copy(move_axis(wide, 1, -1));
  return (has_nibbles ? in_four_bits : in_eight_bits)(view(rows, {rows.size(0), -1, *group}), rows.sizes());
}

}  // namespace rl
