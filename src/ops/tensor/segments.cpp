// Reductions over runs of elements. With lengths [2, 0, 1], the sums of [a, b, c] are [a + b, 0, c].
//
// Each element looks up its segment among the offsets, and whole rows are then scattered to their segments. Elements
// that lie in none go to one more segment, which is cut off.
#include <cmath>

#include "autograd/derivatives.h"
#include "ops/python/python.h"
#include "ops/tensor/elementwise.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;
using Tensors = std::vector<Tensor>;

// The bounds of the segments as int64, with one more of them than there are segments.
Tensor checked_offsets(Input data, Input lengths, Input offsets, int64_t axis, bool is_unchecked) {
  const Tensor& given = offsets ? offsets : lengths;
  if (!given) fail("segment_reduce: either lengths or offsets must be given");
  if (given.dtype() != DType::Int64 && given.dtype() != DType::Int32) refuse_dtype("segment_reduce", given.dtype());
  if (given.rank() != axis + 1 || given.sizes().slice(0, axis) != data.sizes().slice(0, axis) ||
      (offsets && offsets.size(-1) == 0)) {
    fail("segment_reduce: segments of shape {} do not fit axis {} of shape {}", given.sizes(), axis, data.sizes());
  }
  const Tensor wide = cast(given, DType::Int64);
  Tensor bounds = offsets ? wide : pad_axis(scan(Prim::ReduceSum, wide, axis), axis, 1, 0);
  const int64_t size = data.size(axis);
  const Tensor sizes = slice(bounds, -1, 1, INT64_MAX) - slice(bounds, -1, 0, -1);
  raise_where(sizes < 0, sizes, kRuntimeError,
              [](int64_t length) { return format("segment_reduce: a segment has the negative length {}", length); });
  const auto describe = [size](int64_t end) {
    return format("segment_reduce: the segments reach to {}, but the axis has {} elements", end, size);
  };
  raise_where((bounds < 0) | (bounds > size), bounds, kRuntimeError, describe);
  if (!offsets && !is_unchecked) {
    raise_where(ne(select(bounds, -1, -1), size), select(bounds, -1, -1), kRuntimeError, describe);
  }
  return bounds;
}

// As in PyTorch, elements that tie share a positive gradient, and each gets the whole of a negative one.
Tensor extremes(Prim combiner, Input start, Input places, Input rows) {
  Tensor result = scatter(start, Tensors{places}, detached(rows), combiner);
  if (!tracks({rows})) return result;
  const auto rule = [index = Saved(places), saved = Saved(rows)](Input g, size_t, Input kept) {
    const Tensors at{index.get()};
    const Tensor values = saved.get();
    const Tensor wins = eq(values, gather(kept, at)) | ne(values, values);
    const Tensor ties = scatter(full(g.sizes(), 0, g.dtype()), at, wins, Prim::Add);
    return where(wins, gather(where(g > 0, g / maximum(ties, 1), g), at), 0);
  };
  return record(result, {rows}, rule, true);
}

Tensor combined(const std::string& mode, const Dims& shape, Input places, Input rows, std::optional<Scalar> initial) {
  const auto start = [&](double identity) { return full(shape, initial.value_or(identity), rows.dtype()); };
  if (mode == "sum" || mode == "mean") return scatter(start(0), Tensors{places}, rows, Prim::Add);
  if (mode == "max" || mode == "amax") return extremes(Prim::Max, start(-kRealInfinity), places, rows);
  if (mode == "min" || mode == "amin") return extremes(Prim::Min, start(kRealInfinity), places, rows);
  if (mode != "prod") fail("segment_reduce: reduce must be 'sum', 'mean', 'prod', 'max' or 'min', not '{}'", mode);
  return call_operator("aten::index_reduce", {start(1), 0, places, rows, mode}).as_tensor();
}

Tensor segment_reduce(Input data, const std::string& mode, Input lengths, Input indices, Input offsets, int64_t axis,
                      bool is_unchecked, std::optional<Scalar> initial) {
  if (indices) fail("segment_reduce takes lengths or offsets, and no indices");
  if (!is_floating(data.dtype())) refuse_dtype("segment_reduce", data.dtype());
  if (data.rank() == 0) fail("segment_reduce: the data must have a dimension");
  axis = wrap_axis(axis, data.rank());
  const Tensor given = checked_offsets(data, lengths, offsets, axis, is_unchecked);
  const int64_t batch = product(data.sizes().slice(0, axis));
  const int64_t size = data.size(axis);
  const int64_t width = product(data.sizes().slice(axis + 1, data.rank()));
  const int64_t count = given.size(-1) - 1;
  const Tensor bounds = reshape(given, {batch, count + 1});
  const Tensor segments = search_sorted(bounds, expand(iota(size), {batch, size}), true) - 1;
  const Tensor places = where(segments < 0, count, segments) + unsqueeze(iota(batch), 1) * (count + 1);
  const Tensor all = combined(mode, {batch * (count + 1), width}, flatten(places),
                              reshape(widened(data), {batch * size, width}), initial);
  Tensor result = slice(view(all, {batch, count + 1, width}), 1, 0, count);
  if (mode == "mean") {
    const Tensor sizes = unsqueeze(slice(bounds, 1, 1, INT64_MAX) - slice(bounds, 1, 0, -1), -1);
    result = result / maximum(sizes, 1);
    if (!initial) result = where(eq(sizes, 0), std::nan(""), result);
  }
  return view(contiguous_copy(cast(result, data.dtype())), replace_axes(data, axis, axis + 1, {count}));
}

const Operators operators{
    {"segment_reduce(Tensor data, str reduce, *, Tensor? lengths=None, Tensor? indices=None, Tensor? offsets=None, "
     "int axis=0, bool unsafe=False, Scalar? initial=None) -> Tensor",
     segment_reduce},
};

}  // namespace
}  // namespace rl
