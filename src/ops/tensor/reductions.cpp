// Reductions and running reductions.
#include <cmath>

#include "autograd/derivatives.h"
#include "graph/views.h"
#include "ops/define.h"
#include "ops/linalg/singular_values.h"
#include "ops/tensor/elementwise.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/memory_format.h"
#include "ops/tensor/moments.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Axes = std::optional<Dims>;
using ResultType = std::optional<DType>;

void check_floating(std::string_view op, DType dtype) {
  if (!is_floating(dtype)) fail("{} needs a floating-point dtype, not {}", op, dtype);
}

// A result of reducing x, shaped to broadcast over it.
Tensor with_kept_axes(const Tensor& reduced, const Tensor& x, const Dims& axes) {
  Dims shape = x.sizes();
  for (const int64_t axis : axes) {
    if (x.rank() > 0) shape[wrap_axis(axis, x.rank())] = 1;
  }
  return reshape(reduced, shape);
}

template <Prim reduction>
Tensor accumulate(const Tensor& x, const Axes& axes, bool keep, ResultType dtype) {
  return reduce(reduction, accumulable(x, dtype), axes_or_all(x, axes), keep);
}

template <Prim reduction>
Tensor running(const Tensor& x, int64_t axis, ResultType dtype) {
  const Tensor source = accumulable(x, dtype);
  if (source.dtype() == DType::Bool) refuse_dtype("a running sum or product", DType::Bool);
  return cast(scan(reduction, widened(source), axis), source.dtype());
}

Tensor mean(const Tensor& x, const Axes& dim, bool keep, ResultType wanted) {
  const DType dtype = wanted.value_or(x.dtype());
  check_floating("mean", dtype);
  const Dims axes = axes_or_all(x, dim);
  return cast(reduce(Prim::ReduceSum, cast(x, compute_type(dtype)), axes, keep) / count_over(x, axes), dtype);
}

constexpr std::string_view name_of(Prim reduction) { return reduction == Prim::ReduceMax ? "max" : "min"; }

template <Prim reduction>
Tensor extreme(const Tensor& x, const Axes& dim, bool keep) {
  const Dims axes = axes_or_all(x, dim);
  if (count_over(x, axes) == 0) {
    fail_as(dim && !dim->empty() ? kIndexError : kRuntimeError, "{}: dimensions {} of shape {} hold no elements",
            name_of(reduction), axes, x.sizes());
  }
  return reduce(reduction, x, axes, keep);
}

// Unlike max and min, amax and amin give the whole of a row that holds a NaN that gradient.
template <Prim reduction>
Tensor extreme_along(const Tensor& x, const Axes& dim, bool keep) {
  return shared_among_equals(extreme<reduction>(x, dim, keep), x, axes_or_all(x, dim), false);
}

// The index is the first that holds the extreme. Where there is a NaN, that is the extreme.
template <Prim reduction>
ValuesAndIndices locate_extreme(const Tensor& x, int64_t axis, bool keep) {
  const Tensor values = extreme<reduction>(x, Dims{axis}, true);
  if (x.rank() == 0) return {values, full({}, 0, DType::Int64)};
  derive_reduction(values, reduction, x, {wrap_axis(axis, x.rank())}, Tie::First);
  const Tensor found = is_floating(x.dtype()) ? eq(x, values) | ne(x, x) : eq(x, values);
  const Tensor places = where(found, positions_along(x.sizes(), wrap_axis(axis, x.rank())), x.size(axis));
  return {keep ? values : squeeze(values, axis), reduce(Prim::ReduceMin, places, {axis}, keep)};
}

template <Prim reduction>
Tensor index_of_extreme(const Tensor& x, std::optional<int64_t> axis, bool keep) {
  if (x.dtype() == DType::Bool) fail("arg{} does not take bool tensors", name_of(reduction));
  if (axis) return locate_extreme<reduction>(x, *axis, keep).second;
  const Tensor index = locate_extreme<reduction>(reshape(x, {x.numel()}), 0, false).second;
  return keep ? view(index, Dims(x.rank(), 1)) : index;
}

// Here an empty list of axes means none. The result for uint8 is uint8, from the time when that served as bool.
template <Prim reduction>
Tensor quantify(const Tensor& x, const Axes& axes, bool keep) {
  const Tensor truth = reduce(reduction, cast(x, DType::Bool), axes.value_or(all_axes(x.rank())), keep);
  return x.dtype() == DType::UInt8 ? cast(truth, DType::UInt8) : truth;
}

Tensor count_nonzero(const Tensor& x, const Axes& axes) {
  return accumulate<Prim::ReduceSum>(cast(x, DType::Bool), axes, false, std::nullopt);
}

enum class Spread : uint8_t { Variance, Deviation };

// In float64, as in PyTorch, since the squares may leave the range of float32 where their root does not.
template <Spread kind>
Tensor spread(const Tensor& x, const Axes& dim, std::optional<double> correction, bool keep) {
  check_floating(kind == Spread::Variance ? "var" : "std", x.dtype());
  const Dims axes = axes_or_all(x, dim);
  const auto count = static_cast<double>(count_over(x, axes));
  const double freedom = std::max(count - correction.value_or(1), 0.0);
  const auto centred = [axes](const Tensor& values) {
    return cast(values, DType::Float64) - precise_mean(values, axes);
  };
  const Tensor deviations = centred(detached(x));
  const Tensor variance = sum_over(deviations * deviations, axes, keep) / freedom;
  Tensor result = cast(kind == Spread::Variance ? variance : sqrt(variance), x.dtype());
  if (!tracks({x})) return result;
  const auto rule = [=, saved = Saved(x)](const Tensor& gradient, size_t, const Tensor& kept) {
    const Tensor values = saved.get();
    const Tensor g = with_kept_axes(widened(gradient), values, axes);
    const Tensor from_mean = cast(centred(values), g.dtype());
    if (kind == Spread::Variance) return g * (2 / freedom) * from_mean;
    const Tensor deviation = with_kept_axes(widened(kept), values, axes);
    return where(eq(deviation, 0), 0, g / freedom) * (from_mean / where(eq(deviation, 0), 1, deviation));
  };
  return record(result, {x}, rule, kind == Spread::Deviation);
}

template <Spread kind>
Tensor spread_by_flag(const Tensor& x, const Axes& axes, bool unbiased, bool keep) {
  return spread<kind>(x, axes, unbiased ? 1 : 0, keep);
}

template <Spread kind>
Tensor spread_of_all(const Tensor& x, bool unbiased) {
  return spread_by_flag<kind>(x, std::nullopt, unbiased, false);
}

Tensor matrix_norm(const Tensor& x, const Value& order, const Dims& axes, bool keep, ResultType dtype);

Tensor norm(const Tensor& x, const Value& order, const Axes& axes, bool keep, ResultType dtype) {
  if (order.is_str() && order.as_str() == "nuc") {
    return matrix_norm(x, order, axes.value_or(all_axes(x.rank())), keep, dtype);
  }
  if (order.is_str() && order.as_str() != "fro") fail("norm: p='{}' is not supported", order.as_str());
  return vector_norm(x, order.is_str() || order.is_none() ? 2 : unbox(order, As<double>()), axes, keep, dtype);
}

// The order is 'fro', 'nuc' for the sum of the singular values, or a number with either sign for the largest or the
// smallest of those (2), of the columns' sums (1) or of the rows' (infinity).
Tensor matrix_norm(const Tensor& x, const Value& order, const Dims& axes, bool keep, ResultType dtype) {
  if (x.rank() < 2 || axes.size() != 2 || wrap_axis(axes[0], x.rank()) == wrap_axis(axes[1], x.rank())) {
    fail("matrix_norm: {} must be two different dimensions of shape {}", axes, x.sizes());
  }
  const bool is_nuclear = order.is_str() && order.as_str() == "nuc";
  if (order.is_str() && !is_nuclear) return norm(x, order, axes, keep, dtype);
  const double p = is_nuclear ? 2 : unbox(order, As<double>());
  if (std::abs(p) == 2) {
    const Tensor values = singular_values(move_axes(cast(x, dtype.value_or(x.dtype())), axes, {-2, -1}));
    const Tensor result = is_nuclear || (p > 0 && values.size(-1) == 0) ? sum_over(values, {-1})
                          : p > 0 ? extreme<Prim::ReduceMax>(values, Dims{-1}, false)
                                  : extreme<Prim::ReduceMin>(values, Dims{-1}, false);
    Dims shape = x.sizes();
    for (const int64_t axis : axes) shape[wrap_axis(axis, x.rank())] = 1;
    return keep ? view(result, shape) : result;
  }
  if (std::abs(p) != 1 && !std::isinf(p)) fail("matrix_norm: ord={} is not supported", p);
  const Tensor sums = vector_norm(x, 1, Dims{axes[std::isinf(p)]}, true, dtype);
  if (p < 0) return extreme<Prim::ReduceMin>(sums, axes, keep);
  return sums.numel() == 0 ? sum_over(sums, axes, keep) : extreme<Prim::ReduceMax>(sums, axes, keep);
}

Tensor linalg_norm(const Tensor& x, const Value& order, const Axes& axes, bool keep, ResultType dtype) {
  const size_t count = axes ? axes->size() : x.sizes().size();
  if ((axes || !order.is_none()) && count != 2 && (count != 1 || order.is_str())) {
    fail("linalg_norm: a vector norm takes 1 dimension and a matrix norm 2, but got {}", count);
  }
  if (count == 2 && !order.is_none()) return matrix_norm(x, order, axes.value_or(Dims{0, 1}), keep, dtype);
  return norm(x, order, axes, keep, dtype);
}

template <Spread kind>
std::pair<Tensor, Tensor> with_mean(const Tensor& x, const Axes& axes, std::optional<double> correction, bool keep) {
  const Tensor deviation = spread<kind>(x, axes, correction, keep);
  return {deviation, cast(view(precise_mean(x, axes_or_all(x, axes)), deviation.sizes()), x.dtype())};
}

template <Spread kind>
std::pair<Tensor, Tensor> with_mean_by_flag(const Tensor& x, const Axes& axes, bool unbiased, bool keep) {
  return with_mean<kind>(x, axes, unbiased ? 1 : 0, keep);
}

template <Spread kind>
std::pair<Tensor, Tensor> with_mean_of_all(const Tensor& x, bool unbiased) {
  return with_mean_by_flag<kind>(x, std::nullopt, unbiased, false);
}

std::pair<Tensor, Tensor> aminmax(const Tensor& x, std::optional<int64_t> axis, bool keep) {
  const Axes axes = axis ? Axes(Dims{*axis}) : std::nullopt;
  return {extreme_along<Prim::ReduceMin>(x, axes, keep), extreme_along<Prim::ReduceMax>(x, axes, keep)};
}

Tensor nansum(const Tensor& x, const Axes& axes, bool keep, ResultType dtype) {
  return accumulate<Prim::ReduceSum>(is_floating(x.dtype()) ? where(ne(x, x), 0, x) : x, axes, keep, dtype);
}

Tensor nanmean(const Tensor& x, const Axes& axes, bool keep, ResultType dtype) {
  check_floating("nanmean", x.dtype());
  return nansum(x, axes, keep, dtype) / accumulate<Prim::ReduceSum>(eq(x, x), axes, keep, std::nullopt);
}

Tensor sum_to_size(const Tensor& x, const Dims& sizes) {
  if (broadcast_shapes(sizes, x.sizes()) != x.sizes()) {
    fail("sum_to_size: shape {} does not broadcast to {}", sizes, x.sizes());
  }
  if (sizes == x.sizes() && x.rank() > 0) return x;
  const int64_t lead = x.rank() - std::ssize(sizes);
  Dims axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis < lead || sizes[axis - lead] == 1) axes.push_back(axis);
  }
  return view(sum_over(accumulable(x), axes), sizes);
}

// The index is the last that holds the extreme so far.
template <Prim reduction>
ValuesAndIndices running_extreme(const Tensor& x, int64_t axis) {
  axis = wrap_axis(axis, x.rank());
  if (x.rank() == 0) return {clone(x), full({}, 0, DType::Int64)};
  const Tensor wide = widened(accumulable(x));
  const Tensor found = eq(wide, scan(reduction, wide, axis)) | ne(wide, wide);
  const Tensor index = scan(Prim::ReduceMax, where(found, positions_along(x.sizes(), axis), 0), axis);
  return {take_along(x, axis, index), index};
}

// Each round doubles the run that an element covers. One shift for the whole row would underflow.
Tensor running_log_sums(Tensor sums, int64_t axis) {
  const int64_t length = length_of(sums, axis);
  for (int64_t run = 1; run < length; run *= 2) {
    const Tensor later = add_exponentials(slice(sums, axis, run, length), slice(sums, axis, 0, length - run));
    sums = concat(std::vector{slice(sums, axis, 0, run), later}, axis);
  }
  return sums;
}

// A long row is cut into short blocks, which lie side by side, so that the rounds are few and take whole vectors. Each
// block then takes on the total of those before it.
Tensor logcumsumexp(const Tensor& x, int64_t axis) {
  constexpr int64_t kBlock = 8;
  if (!is_floating(x.dtype())) refuse_dtype("logcumsumexp", x.dtype());
  const int64_t length = length_of(x, axis);
  if (length < kBlock * kBlock || x.numel() == 0) {
    return cast(running_log_sums(contiguous_copy(widened(x)), axis), x.dtype());
  }
  const int64_t blocks = ceil_div(length, kBlock);
  const Tensor rows = move_axis(widened(x), axis, -1);
  const Tensor padded = pad_axis(rows, rows.rank() - 1, 0, blocks * kBlock - length);
  const Tensor across =
      transpose(view(padded, replace_axes(padded, padded.rank() - 1, padded.rank(), {blocks, kBlock})), -1, -2);
  const Tensor within = running_log_sums(contiguous_copy(across), -2);
  const Tensor totals = logcumsumexp(slice(slice(within, -2, -1, kBlock), -1, 0, -1), -1);
  const Tensor whole =
      concat(std::vector{slice(within, -1, 0, 1), add_exponentials(slice(within, -1, 1, blocks), totals)}, -1);
  const Tensor sums = slice(reshape(transpose(whole, -1, -2), padded.sizes()), -1, 0, length);
  return contiguous_copy(cast(move_axis(sums, -1, axis), x.dtype()));
}

const Operators operators{
    {"sum(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
     accumulate<Prim::ReduceSum>, kDTypeFromOut | OnComplex::ByParts},
    {"prod(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
     accumulate<Prim::ReduceProd>, kDTypeFromOut},
    {"mean(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor", mean,
     kDTypeFromOut | OnComplex::ByParts},
    {"cumsum(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor", running<Prim::ReduceSum>,
     kDTypeFromOut | OnComplex::ByParts},
    {"cumprod(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor", running<Prim::ReduceProd>, kDTypeFromOut},
    {"any(Tensor self, int[1]? dim=None, bool keepdim=False) -> Tensor", quantify<Prim::ReduceMax>,
     kExactOut | kOutMayBeBytes | OnComplex::Nonzero},
    {"all(Tensor self, int[1]? dim=None, bool keepdim=False) -> Tensor", quantify<Prim::ReduceMin>,
     kExactOut | kOutMayBeBytes | OnComplex::Nonzero},
    {"count_nonzero(Tensor self, int[1]? dim=None) -> Tensor", count_nonzero, OnComplex::Nonzero},

    {"amax(Tensor self, int[1]? dim=None, bool keepdim=False) -> Tensor", extreme_along<Prim::ReduceMax>, kExactOut},
    {"amin(Tensor self, int[1]? dim=None, bool keepdim=False) -> Tensor", extreme_along<Prim::ReduceMin>, kExactOut},
    {"max(Tensor self) -> Tensor", +[](const Tensor& x) { return extreme<Prim::ReduceMax>(x, std::nullopt, false); }},
    {"min(Tensor self) -> Tensor", +[](const Tensor& x) { return extreme<Prim::ReduceMin>(x, std::nullopt, false); }},
    {"max(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
     locate_extreme<Prim::ReduceMax>},
    {"min(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
     locate_extreme<Prim::ReduceMin>},
    {"argmax(Tensor self, int? dim=None, bool keepdim=False) -> Tensor", index_of_extreme<Prim::ReduceMax>, kExactOut},
    {"argmin(Tensor self, int? dim=None, bool keepdim=False) -> Tensor", index_of_extreme<Prim::ReduceMin>, kExactOut},

    {"var(Tensor self, bool unbiased=True) -> Tensor", spread_of_all<Spread::Variance>, OnComplex::Variance},
    {"var(Tensor self, int[1]? dim=None, bool unbiased=True, bool keepdim=False) -> Tensor",
     spread_by_flag<Spread::Variance>, OnComplex::Variance},
    {"var(Tensor self, int[1]? dim=None, *, float? correction=None, bool keepdim=False) -> Tensor",
     spread<Spread::Variance>, OnComplex::Variance},
    {"std(Tensor self, bool unbiased=True) -> Tensor", spread_of_all<Spread::Deviation>, OnComplex::Deviation},
    {"std(Tensor self, int[1]? dim=None, bool unbiased=True, bool keepdim=False) -> Tensor",
     spread_by_flag<Spread::Deviation>, OnComplex::Deviation},
    {"std(Tensor self, int[1]? dim=None, *, float? correction=None, bool keepdim=False) -> Tensor",
     spread<Spread::Deviation>, OnComplex::Deviation},

    {"norm(Tensor self, Any p=2, int[1]? dim=None, bool keepdim=False, ScalarType? dtype=None) -> Tensor", norm,
     OnComplex::Norm},
    {"nuclear_norm(Tensor self, int[2] dim=[0, 1], bool keepdim=False) -> Tensor",
     +[](const Tensor& x, const Dims& axes, bool keep) { return matrix_norm(x, "nuc", axes, keep, std::nullopt); }},
    {"frobenius_norm(Tensor self, int[1]? dim=None, bool keepdim=False) -> Tensor",
     +[](const Tensor& x, const Axes& axes, bool keep) { return vector_norm(x, 2, axes, keep, std::nullopt); },
     OnComplex::Norm},
    {"linalg_vector_norm(Tensor self, float ord=2, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) "
     "-> Tensor",
     vector_norm, kExactOut | OnComplex::Norm},
    {"linalg_norm(Tensor self, Any ord=None, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) "
     "-> Tensor",
     linalg_norm, kExactOut | OnComplex::Norm},
    {"logsumexp(Tensor self, int[1] dim, bool keepdim=False) -> Tensor", logsumexp},
    {"special_logsumexp(Tensor self, int[1] dim, bool keepdim=False) -> Tensor", logsumexp},
    {"linalg_matrix_norm(Tensor self, Any ord='fro', int[] dim=[-2, -1], bool keepdim=False, *, ScalarType? "
     "dtype=None) -> Tensor",
     matrix_norm, kExactOut | OnComplex::Norm},

    {"var_mean(Tensor self, bool unbiased=True) -> (Tensor, Tensor)", with_mean_of_all<Spread::Variance>,
     OnComplex::Variance},
    {"var_mean(Tensor self, int[1]? dim=None, bool unbiased=True, bool keepdim=False) -> (Tensor, Tensor)",
     with_mean_by_flag<Spread::Variance>, OnComplex::Variance},
    {"var_mean(Tensor self, int[1]? dim=None, *, float? correction=None, bool keepdim=False) -> (Tensor, Tensor)",
     with_mean<Spread::Variance>, OnComplex::Variance},
    {"std_mean(Tensor self, bool unbiased=True) -> (Tensor, Tensor)", with_mean_of_all<Spread::Deviation>,
     OnComplex::Deviation},
    {"std_mean(Tensor self, int[1]? dim=None, bool unbiased=True, bool keepdim=False) -> (Tensor, Tensor)",
     with_mean_by_flag<Spread::Deviation>, OnComplex::Deviation},
    {"std_mean(Tensor self, int[1]? dim=None, *, float? correction=None, bool keepdim=False) -> (Tensor, Tensor)",
     with_mean<Spread::Deviation>, OnComplex::Deviation},
    {"aminmax(Tensor self, *, int? dim=None, bool keepdim=False) -> (Tensor min, Tensor max)", aminmax, kExactOut},
    {"nansum(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor", nansum,
     kDTypeFromOut},
    {"nanmean(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor", nanmean,
     kDTypeFromOut},
    {"sum_to_size(Tensor self, int[] size) -> Tensor", sum_to_size, kMayAlias | OnComplex::ByParts},
    {"cummax(Tensor self, int dim) -> (Tensor values, Tensor indices)", running_extreme<Prim::ReduceMax>, kExactOut},
    {"cummin(Tensor self, int dim) -> (Tensor values, Tensor indices)", running_extreme<Prim::ReduceMin>, kExactOut},
    {"logcumsumexp(Tensor self, int dim) -> Tensor", logcumsumexp, kExactOut},
};

}  // namespace

Dims axes_or_all(const Tensor& x, const Axes& axes) { return axes && !axes->empty() ? *axes : all_axes(x.rank()); }

int64_t length_of(const Tensor& x, int64_t axis) {
  axis = wrap_axis(axis, x.rank());
  return x.rank() == 0 ? 1 : x.sizes()[axis];
}

int64_t count_over(const Tensor& x, const Dims& axes) {
  int64_t count = 1;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axes.contains(axis) || axes.contains(axis - x.rank())) count *= x.sizes()[axis];
  }
  return count;
}

Tensor accumulable(const Tensor& x, ResultType dtype) {
  return cast(x, dtype.value_or(is_floating(x.dtype()) ? x.dtype() : DType::Int64));
}

Tensor shared_among_equals(const Tensor& result, const Tensor& x, const Dims& axes, bool matches_nan) {
  if (!tracks({x})) return result;
  const auto rule = [axes, matches_nan, saved = Saved(x)](const Tensor& gradient, size_t, const Tensor& kept) {
    const Tensor values = saved.get();
    const Tensor chosen = with_kept_axes(kept, values, axes);
    const Tensor g = with_kept_axes(widened(gradient), values, axes);
    const Tensor equal =
        matches_nan ? eq(values, chosen) | (ne(values, values) & ne(chosen, chosen)) : eq(values, chosen);
    return g / sum_over(cast(equal, g.dtype()), axes, true) * equal;
  };
  return record(result, {x}, rule, true);
}

Tensor vector_norm(const Tensor& x, double order, const Axes& dim, bool keep, ResultType wanted) {
  const DType dtype = wanted.value_or(x.dtype());
  check_floating("norm", x.dtype());
  if (promote_types(x.dtype(), dtype) != dtype) fail("norm: dtype={} would narrow a {} tensor", dtype, x.dtype());
  const Dims axes = axes_or_all(x, dim);
  if ((order < 0 || std::isinf(order)) && count_over(x, axes) == 0) {
    fail("norm: dimensions {} of shape {} hold no elements, so they have no norm of order {}", axes, x.sizes(), order);
  }
  const Tensor wide = promoted(x, dtype);
  const auto total = [&](const Tensor& terms) { return reduce(Prim::ReduceSum, terms, axes, keep); };
  if (order == 0) return derive_constant(cast(total(cast(ne(wide, 0), wide.dtype())), dtype), {&x, 1});
  if (order == 1 || count_over(x, axes) == 1) return cast(total(abs(wide)), dtype);
  if (order == 2) return cast(root(total(wide * wide), 2), dtype);
  if (std::isinf(order)) {
    return cast(reduce(order > 0 ? Prim::ReduceMax : Prim::ReduceMin, abs(wide), axes, keep), dtype);
  }
  // Below 1, a power has an infinite slope at 0.
  return cast(root(total(order < 1 ? root(abs(wide), 1 / order) : power(abs(wide), order)), order), dtype);
}

Tensor logsumexp(const Tensor& x, const Axes& dim, bool keep) {
  const DType dtype = floating_type(x.dtype());
  const Dims axes = axes_or_all(x, dim);
  const Tensor wide = promoted(x, dtype);
  const Tensor largest = reduce(Prim::ReduceMax, detached(wide), axes, true);
  // Subtracting an infinite maximum from itself would give NaN.
  const Tensor shift = where(eq(abs(largest), kRealInfinity), 0, largest);
  const Tensor total = reduce(Prim::ReduceSum, exp(wide - shift), axes, keep);
  const Tensor result = log(total) + view(shift, total.sizes());
  if (!tracks({wide})) return cast(result, dtype);
  const auto rule = [axes, saved = Saved(wide)](const Tensor& g, size_t, const Tensor& kept) {
    const Tensor values = saved.get();
    return with_kept_axes(g, values, axes) * exp(values - with_kept_axes(kept, values, axes));
  };
  return cast(record(result, {wide}, rule, true), dtype);
}

}  // namespace rl
