// Sorting, the statistics that need it, and searching.
#include <cmath>

#include "graph/views.h"
#include "ops/define.h"
#include "ops/tensor/elementwise.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/memory_format.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;

ValuesAndIndices sort(const Tensor& x, int64_t axis, bool descending, std::optional<bool> stable = std::nullopt) {
  // PyTorch sorts a long vector of integers by their digits, which is stable.
  const bool by_digits = x.rank() == 1 && is_integer(x.dtype()) && !descending && x.numel() >= 32768;
  const Tensor order =
      argsort(x, axis, {stable.value_or(false) || by_digits ? SortOrder::Stable : SortOrder::Unstable, descending});
  const Tensor values = take_along(x, axis, order);
  if (x.is_contiguous()) return {values, order};
  return {copy_like(values, x), copy_like(order, x)};
}

ValuesAndIndices topk(const Tensor& x, int64_t k, int64_t axis, bool largest, bool sorted) {
  if (k < 0 || k > length_of(x, axis)) fail("topk: k={} is out of range for dimension {} of {}", k, axis, x.sizes());
  if (x.dtype() == DType::Bool) fail("topk does not take bool tensors");
  const SortOrder::Method method = k <= length_of(x, axis) / 64 ? SortOrder::Heap
                                   : sorted                     ? SortOrder::SortedPartition
                                                                : SortOrder::Partition;
  const Tensor order = argsort(x, axis, {method, largest, std::max<int64_t>(k - 1, 0)});
  const Tensor chosen = x.rank() == 0 || k > 0 ? order : contiguous_copy(slice(order, axis, 0, 0));
  return {take_along(x, axis, chosen), chosen};
}

Tensor flattened(Input x) { return reshape(x, {x.numel()}); }

void check_orderable(std::string_view op, Input x, int64_t axis) {
  if (length_of(x, axis) == 0) fail_as(kIndexError, "{}: dimension {} of shape {} is empty", op, axis, x.sizes());
  if (x.dtype() == DType::Bool) refuse_dtype(op, x.dtype());
}

// One element of each row, with its index.
ValuesAndIndices picked(Input x, int64_t axis, Input index, bool keep) {
  const Tensor values = take_along(x, axis, index);
  if (keep) return {values, index};
  return {squeeze(values, axis), squeeze(index, axis)};
}

ValuesAndIndices kthvalue(Input x, int64_t k, int64_t axis, bool keep) {
  check_orderable("kthvalue", x, axis);
  if (k < 1 || k > length_of(x, axis)) {
    fail("kthvalue: k={} is out of range for dimension {} of {}", k, axis, x.sizes());
  }
  return picked(x, axis, argsort(x, axis, {SortOrder::MedianOfThree, false, k - 1}), keep);
}

Tensor count_numbers(Input x, int64_t axis) { return sum_over(cast(eq(x, x), DType::Int64), {axis}, true); }

template <bool skips_nan>
ValuesAndIndices median(Input x, int64_t axis, bool keep) {
  check_orderable("median", x, axis);
  return picked(x, axis, argsort(x, axis, SortOrder{skips_nan ? SortOrder::MedianOfNumbers : SortOrder::Median}), keep);
}

template <bool skips_nan>
Tensor median_of_all(Input x) {
  if (x.numel() == 0) return full({}, std::nan(""), x.dtype());
  return shared_among_equals(median<skips_nan>(flattened(x), 0, false).first, x, all_axes(x.rank()), true);
}

// The smallest of the commonest values, and the place of the last of them once sorted.
ValuesAndIndices mode(Input x, int64_t axis, bool keep) {
  const Tensor rows = move_axis(at_least_vector(widened(accumulable(x))), axis, -1);
  check_orderable("mode", rows, -1);
  const Tensor sorted = sort(rows, -1, false).first;
  const Tensor ends = where(ne(sorted, sorted), iota(rows.size(-1)) + 1, search_sorted(sorted, sorted, true));
  const Tensor counts = where(ne(sorted, sorted), 1, ends - search_sorted(sorted, sorted, false));
  const Tensor commonest = eq(counts, reduce(Prim::ReduceMax, counts, {-1}, true));
  const Tensor place = reduce(Prim::ReduceMin, where(commonest, ends - 1, rows.size(-1)), {-1}, true);
  const Tensor order = argsort(x, axis, SortOrder{SortOrder::Unstable});
  return picked(x, axis, take_along(order, axis, x.rank() == 0 ? view(place, {}) : move_axis(place, -1, axis)), keep);
}

template <bool skips_nan>
Tensor quantile(Input x, const Operand& q, std::optional<int64_t> axis, bool keep, const std::string& method) {
  if (x.numel() == 0 || q.rank() > 1) fail("quantile: the input must not be empty, and q must be a number or a vector");
  if (!is_floating(x.dtype()) || is_half(x.dtype()) || (!q.is_number() && q.dtype() != x.dtype())) {
    fail("quantile: the input and q must both be float32 or float64, not {} and {}", x.dtype(), q.dtype());
  }
  const bool blends = method == "linear" || method == "midpoint";
  if (!blends && method != "lower" && method != "higher" && method != "nearest") {
    fail("quantile: interpolation must be 'linear', 'lower', 'higher', 'midpoint' or 'nearest', not '{}'", method);
  }
  raise_where(~((q >= 0) & (q <= 1)), number(0), kRuntimeError,
              [](int64_t /*witness*/) { return "quantile: q must lie between 0 and 1"; });
  const Tensor sorted = sort(axis ? move_axis(at_least_vector(x), *axis, -1) : flattened(x), -1, false).first;
  const int64_t length = sorted.size(-1);
  const Tensor numbers = count_numbers(sorted, -1);
  Tensor place = at_least_vector(cast(q, x.dtype())) * maximum(numbers - 1, 0);
  if (!skips_nan) place = where(numbers < length, length - 1, place);
  const auto at = [&](Prim rounding) { return take_along(sorted, -1, cast(unary(rounding, place), DType::Int64)); };
  Tensor result = at(method == "higher" ? Prim::Ceil : method == "nearest" ? Prim::Round : Prim::Floor);
  if (blends) {
    const Tensor above = at(Prim::Ceil);
    const Tensor share = method == "linear" ? place - unary(Prim::Floor, place) : full({}, 0.5, x.dtype());
    result = (above - result) * where(share < 0.5, share, share - 1) + where(share < 0.5, result, above);
  }
  Dims shape = q.sizes();
  for (int64_t i = 0; i < x.rank(); ++i) {
    const bool reduced = !axis || i == wrap_axis(*axis, x.rank());
    if (keep || !reduced) shape.push_back(reduced ? 1 : x.sizes()[i]);
  }
  return view(move_axis(as_contiguous(result), -1, 0), shape);
}

Tensor searchsorted(Input sequence, const Operand& values, bool as_int32, bool right, const Value& side, Input sorter) {
  if (!side.is_none() && side.as_str() != "right" && (side.as_str() != "left" || right)) {
    fail("searchsorted: side must be 'left' or 'right' and agree with right, but it is '{}'", side.as_str());
  }
  const int64_t lead = sequence.rank() - 1;
  if (lead < 0 ||
      (lead > 0 && (values.rank() != lead + 1 || values.sizes().slice(0, lead) != sequence.sizes().slice(0, lead)))) {
    fail("searchsorted: a sequence of shape {} does not fit values of shape {}", sequence.sizes(), values.sizes());
  }
  if (sorter && (sorter.sizes() != sequence.sizes() || sorter.dtype() != DType::Int64)) {
    fail("searchsorted: the sorter must be int64{}, not {}{}", sequence.sizes(), sorter.dtype(), sorter.sizes());
  }
  const Tensor sorted =
      sorter ? take_along(sequence, lead, index_along("searchsorted", sequence, lead, sorter)) : sequence;
  const DType dtype = result_type(sorted, values);
  const bool after = side.is_none() ? right : side.as_str() == "right";
  return cast(search_sorted(cast(sorted, dtype), cast(values, dtype), after), as_int32 ? DType::Int32 : DType::Int64);
}

Tensor bucketize(const Operand& values, Input boundaries, bool as_int32, bool right) {
  if (boundaries.rank() != 1) fail("bucketize: the boundaries must be a vector, not of shape {}", boundaries.sizes());
  return searchsorted(boundaries, values, as_int32, right, {}, {});
}

Tensor isin(const Operand& elements, const Operand& tests, bool /*assume_unique*/, bool invert) {
  if (elements.dtype() == DType::Bool || tests.dtype() == DType::Bool) fail("isin does not take bool tensors");
  const DType dtype = result_type(elements, tests);
  const Tensor wanted = cast(elements, dtype);
  const Tensor options = flattened(cast(tests, dtype));
  constexpr int64_t kFewOptions = 64;
  Tensor found;
  if (options.numel() <= kFewOptions) {
    found = reduce(Prim::ReduceMax, eq(unsqueeze(wanted, -1), options), {-1}, false);
  } else {
    // A NaN would mislead the search. The infinity that stands in for it comes after any true one.
    const Tensor sorted = sort(options, 0, false).first;
    const Tensor keys = is_floating(dtype) ? where(ne(sorted, sorted), kRealInfinity, sorted) : sorted;
    found = eq(take_slices(sorted, 0, minimum(search_sorted(keys, wanted, false), sorted.numel() - 1)), wanted);
  }
  return as_contiguous(invert ? ~found : found);
}

#define RL_QUANTILE \
  "(Tensor self, Operand q, int? dim=None, bool keepdim=False, *, str interpolation='linear') -> Tensor"

const Operators operators{
    {"sort(Tensor self, int dim=-1, bool descending=False, *, bool? stable=None) -> (Tensor values, Tensor indices)",
     sort, kExactOut},
    {"argsort(Tensor self, int dim=-1, bool descending=False, *, bool stable=False) -> Tensor",
     +[](const Tensor& x, int64_t axis, bool descending, bool stable) {
       return sort(x, axis, descending, stable).second;
     }},
    {"topk(Tensor self, int k, int dim=-1, bool largest=True, bool sorted=True) -> (Tensor values, Tensor indices)",
     topk, kExactOut},
    {"msort(Tensor self) -> Tensor", +[](Input x) { return sort(x, 0, false).first; }, kExactOut},

    {"kthvalue(Tensor self, int k, int dim=-1, bool keepdim=False) -> (Tensor values, Tensor indices)", kthvalue,
     kExactOut},
    {"median(Tensor self) -> Tensor", median_of_all<false>},
    {"median(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)", median<false>},
    {"nanmedian(Tensor self) -> Tensor", median_of_all<true>},
    {"nanmedian(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)", median<true>},
    {"mode(Tensor self, int dim=-1, bool keepdim=False) -> (Tensor values, Tensor indices)", mode, kExactOut},
    {"quantile" RL_QUANTILE, quantile<false>, kExactOut},
    {"nanquantile" RL_QUANTILE, quantile<true>, kExactOut},

    {"searchsorted(Tensor sorted_sequence, Operand self, *, bool out_int32=False, bool right=False, str? side=None, "
     "Tensor? sorter=None) -> Tensor",
     searchsorted, kExactOut},
    {"bucketize(Operand self, Tensor boundaries, *, bool out_int32=False, bool right=False) -> Tensor", bucketize,
     kExactOut},
    {"isin(Operand elements, Operand test_elements, *, bool assume_unique=False, bool invert=False) -> Tensor", isin,
     kExactOut},
};

#undef RL_QUANTILE

}  // namespace

// A binary search, for all values at once.
Tensor search_sorted(const Tensor& sorted, const Tensor& values, bool right) {
  const int64_t length = sorted.size(-1);
  Tensor low = full(values.sizes(), 0, DType::Int64);
  Tensor high = full(values.sizes(), length, DType::Int64);
  for (int64_t span = length; span > 0; span /= 2) {
    const Tensor middle = binary(Prim::Shr, low + high, 1);
    const Tensor probe = sorted.rank() == 1 ? take_slices(sorted, 0, middle) : take_along(sorted, -1, middle);
    const Tensor before = (right ? probe > values : probe >= values) | eq(low, high);
    low = where(before, low, middle + 1);
    high = where(before, middle, high);
  }
  return as_contiguous(low);
}

}  // namespace rl
