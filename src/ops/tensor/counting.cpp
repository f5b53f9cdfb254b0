// Distinct values, and how often values occur. The sizes of most results depend on data.
#include <cmath>
#include "graph/recorder.h"
#include "graph/views.h"
#include "ops/tensor/elementwise.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/memory_format.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;
using Tensors = std::vector<Tensor>;

std::pair<int64_t, int64_t> range_of(Input integers) {
  const Tensor least = reduce(Prim::ReduceMin, integers, {0}, false);
  const Tensor greatest = reduce(Prim::ReduceMax, integers, {0}, false);
  return {least.item().to_int(), greatest.item().to_int()};
}

// How often each of so many bins is named. Counts add up in any order, so threads can take parts of a long vector.
Tensor count_in_bins(Input places, int64_t bins) {
  constexpr int64_t kParts = 4;
  constexpr int64_t kLeastPart = 1 << 13;
  const int64_t part = places.numel() / kParts;
  if (part < std::max(kLeastPart, 2 * bins)) {
    return scatter(full({bins}, 0, DType::Int64), Tensors{places}, number(1), Prim::Add);
  }
  const Tensor parts = view(slice(places, 0, 0, kParts * part), {kParts, part});
  const Tensor counts =
      scatter(full({kParts, bins}, 0, DType::Int64), coordinates_along(1, parts), number(1), Prim::Add);
  return scatter(sum_over(counts, {0}), Tensors{slice(places, 0, kParts * part, INT64_MAX)}, number(1), Prim::Add);
}

// As distinct_slices, for a vector of integers. Nothing unless they lie so close together that counting beats sorting.
Tensors distinct_by_counting(Input x) {
  constexpr int64_t kFewest = 256;
  if (!is_integer(x.dtype()) || x.numel() < kFewest) return {};
  const auto [least, greatest] = range_of(x);
  if (static_cast<uint64_t>(greatest) - static_cast<uint64_t>(least) > static_cast<uint64_t>(4 * x.numel())) return {};
  const Tensor places = cast(x, DType::Int64) - least;
  const Tensor counts = count_in_bins(places, greatest - least + 1);
  const Tensor present = nonzero_by_axis(counts)[0];
  const Tensor ranks = scan(Prim::ReduceSum, cast(counts > 0, DType::Int64), 0) - 1;
  return {cast(present + least, x.dtype()), take_slices(ranks, 0, places), take_slices(counts, 0, present)};
}

// A stable sort by each column in turn, the last first.
Tensor lexical_order(Input rows) {
  Tensor order = argsort(select(rows, 1, -1), 0, false);
  for (int64_t column = rows.size(1) - 1; column-- > 0;) {
    order = take_slices(order, 0, argsort(take_slices(select(rows, 1, column), 0, order), 0, false));
    Recorder::current().flush_if_long();
  }
  return order;
}

// One slice for each run of equal ones, the run that each slice of x belongs to, and the lengths of the runs.
Tensors distinct_slices(Input x, int64_t axis, bool sorting) {
  const int64_t length = x.size(axis);
  if (length == 0) return {contiguous_copy(x), iota(0), iota(0)};
  if (x.numel() == 0) fail("unique: shape {} is empty beside dimension {}", x.sizes(), axis);
  const Tensor slices = move_axis(x, axis, 0);
  const Tensor rows = reshape(slices, {length, -1});
  const Tensor order = sorting ? lexical_order(rows) : iota(length);
  const Tensor sorted = take_slices(rows, 0, order);
  const Tensor changes = reduce(Prim::ReduceMax, ne(slice(sorted, 0, 1, length), slice(sorted, 0, 0, -1)), {1}, false);
  const Tensor runs = pad_axis(scan(Prim::ReduceSum, cast(changes, DType::Int64), 0), 0, 1, 0);
  const Tensor starts = nonzero_by_axis(pad_axis(changes, 0, 1, 0, true))[0];
  return {move_axis(take_slices(slices, 0, take_slices(order, 0, starts)), 0, axis),
          scatter(runs, Tensors{order}, runs, Prim::Copy), pad_axis(starts, 0, -1, 1, length) - starts};
}

// What was not asked for is empty, but only without an axis.
Tensors distinct(Input x, std::optional<int64_t> axis, bool sorting, bool inverse, bool counts) {
  if (axis) return distinct_slices(x, *axis, sorting);
  Tensors found = sorting ? distinct_by_counting(flatten(x)) : Tensors();
  if (found.empty()) found = distinct_slices(flatten(x), 0, sorting);
  return {found[0], inverse || (sorting && counts) ? view(found[1], x.sizes()) : iota(0), counts ? found[2] : iota(0)};
}

Tensors unique(Input x, bool /*sorted*/, bool inverse, bool counts) {
  return distinct(x, std::nullopt, true, inverse, counts);
}

Tensors unique_consecutive(Input x, bool inverse, bool counts, std::optional<int64_t> axis) {
  return distinct(x, axis, false, inverse, counts);
}

// Python's functions give only what was asked for.
Value asked_for(Input x, std::optional<int64_t> axis, bool sorting, bool inverse, bool counts) {
  Tensors found = distinct(x, axis, sorting, inverse, counts);
  if (!counts) found.pop_back();
  if (!inverse) found.erase(found.begin() + 1);
  return found.size() == 1 ? found[0] : box(found);
}

Tensor bincount(Input x, Input weights, int64_t least) {
  if (x.rank() != 1 || least < 0 || (weights && weights.sizes() != x.sizes())) {
    fail("bincount: the input must be a vector, with a weight for each element if any, and minlength not negative");
  }
  if (!is_integer(x.dtype())) refuse_dtype("bincount", x.dtype());
  if (x.numel() == 0) return full({least}, 0, DType::Int64);
  const auto [lowest, highest] = range_of(x);
  if (lowest < 0) fail("bincount: the input must not be negative, but it holds {}", lowest);
  const int64_t count = std::max(std::clamp<int64_t>(highest, 0, kMaxElements) + 1, least);
  const Tensor bins = cast(x, DType::Int64);
  if (!weights) return count_in_bins(bins, count);
  const DType dtype = weights.dtype() == DType::Float32 ? DType::Float32 : DType::Float64;
  return scatter(full({count}, 0, dtype), Tensors{bins}, weights, Prim::Add);
}

// Equal bounds stand for those of the data.
Tensor histc(Input input, int64_t bins, double first, double last) {
  if (!is_floating(input.dtype())) refuse_dtype("histc", input.dtype());
  if (bins <= 0 || first > last) fail("histc: cannot make {} bins from {} to {}", bins, first, last);
  const Tensor x = flatten(widened(input));
  const bool from_data = first == last && x.numel() > 0;
  Tensor low = from_data ? reduce(Prim::ReduceMin, x, {0}, false) : full({}, first, x.dtype());
  Tensor high = from_data ? reduce(Prim::ReduceMax, x, {0}, false) : full({}, last, x.dtype());
  raise_where(~(maximum(abs(low), abs(high)) < kRealInfinity), number(0), kRuntimeError,
              [](int64_t /*witness*/) { return "histc: the range is not finite"; });
  const Tensor margin = cast(eq(low, high), x.dtype());
  low = low - margin;
  high = high + margin;
  const Tensor inside = (x >= low) & (x <= high);
  const Tensor place = minimum(cast(where(inside, (x - low) * bins / (high - low), 0), DType::Int64), bins - 1);
  return cast(scatter(full({bins}, 0, DType::Int64), Tensors{place}, inside, Prim::Add), input.dtype());
}

#define RL_CONSECUTIVE \
  "unique_consecutive(Tensor self, bool return_inverse=False, bool return_counts=False, int? dim=None)"

const Operators operators{
    {"_unique(Tensor self, bool sorted=True, bool return_inverse=False) -> (Tensor, Tensor)",
     +[](Input x, bool sorted, bool inverse) {
       const Tensors found = unique(x, sorted, inverse, false);
       return std::pair(found[0], found[1]);
     }},
    {"_unique2(Tensor self, bool sorted=True, bool return_inverse=False, bool return_counts=False) -> (Tensor, Tensor, "
     "Tensor)",
     unique},
    {"unique_dim(Tensor self, int dim, bool sorted=True, bool return_inverse=False, bool return_counts=False) -> "
     "(Tensor, Tensor, Tensor)",
     +[](Input x, int64_t axis) { return distinct_slices(x, axis, true); }},
    {"unique(Tensor self, bool sorted=True, bool return_inverse=False, bool return_counts=False, int? dim=None) -> Any",
     +[](Input x, bool /*sorted*/, bool inverse, bool counts, std::optional<int64_t> axis) {
       return asked_for(x, axis, true, inverse, counts);
     }},
    {RL_CONSECUTIVE " -> Any", +[](Input x, bool inverse, bool counts,
                                   std::optional<int64_t> axis) { return asked_for(x, axis, false, inverse, counts); }},
    {"script::" RL_CONSECUTIVE " -> (Tensor, Tensor, Tensor)", unique_consecutive},
    {"bincount(Tensor self, Tensor? weights=None, int minlength=0) -> Tensor", bincount},
    {"histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor", histc, kNoGradient | kExactOut},
};

#undef RL_CONSECUTIVE

}  // namespace
}  // namespace rl
