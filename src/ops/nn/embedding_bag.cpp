// Sums, means and maxima over bags of embeddings.
#include "autograd/derivatives.h"
#include "ops/nn/layers.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;
using Tensors = std::vector<Tensor>;

// The numbers are PyTorch's.
constexpr int64_t kSum = 0;
constexpr int64_t kMean = 1;
constexpr int64_t kMax = 2;

// The last three results serve only PyTorch's backward pass: the bag of each index, the sizes of the bags, and the row
// that each maximum came from. PyTorch leaves out or zeroes what that pass does not need.
Tensors embedding_bag(Input weight, Input indices, Input offsets, bool scale_grad_by_freq, int64_t mode, bool is_sparse,
                      Input factors, bool has_last_offset, std::optional<int64_t> padding) {
  constexpr std::string_view op = "embedding_bag";
  refuse_sparse_gradient(op, weight, is_sparse);
  check_rank(op, "the weight", weight, 2);
  check_rank(op, "the offsets", offsets, 1);
  if (scale_grad_by_freq && tracks({weight})) {
    fail_as(kUnsupported, "embedding_bag: scale_grad_by_freq is not supported");
  }
  const int64_t count = offsets.size(0) - has_last_offset;
  const int64_t length = indices.numel();
  const int64_t vocabulary = weight.size(0);
  if (mode < kSum || mode > kMax || count < 0 || !is_integer(offsets.dtype())) {
    fail("embedding_bag: mode {} with offsets {}{} is not valid", mode, offsets.dtype(), offsets.sizes());
  }
  if (factors && (mode != kSum || factors.numel() != length || factors.dtype() != weight.dtype())) {
    fail("embedding_bag: per_sample_weights needs mode 'sum', dtype {} and an element for each index", weight.dtype());
  }
  if (padding && (*padding < -vocabulary || *padding >= vocabulary)) {
    fail("embedding_bag: padding_idx={} is out of range for {} embeddings", *padding, vocabulary);
  }
  const Tensor starts = cast(offsets, DType::Int64);
  raise_where((starts > length) | (starts < slice(pad_axis(starts, 0, 1, 0), 0, 0, -1)) |
                  (eq(iota(starts.numel()), 0) & ne(starts, 0)),
              starts, kRuntimeError, [length](int64_t bad) {
                return format("embedding_bag: the offsets must rise from 0 and not pass {}, but one is {}", length,
                              bad);
              });
  const Tensor chosen = checked_index({op, kRuntimeError}, flatten(indices), 0, vocabulary);
  // What belongs to no bag goes to a further one, which is dropped.
  const Tensor openings = scatter(full({length + 1}, 0, DType::Int64), Tensors{starts}, number(1), Prim::Add);
  const Tensor owners = scan(Prim::ReduceSum, slice(openings, 0, 0, length), 0) - 1;
  const Tensors bags{padding ? where(eq(chosen, *padding < 0 ? *padding + vocabulary : *padding), count, owners)
                             : owners};
  const auto combined = [&](Input values, Scalar start, Prim combiner) {
    return scatter(full(replace_axes(values, 0, 1, {count + 1}), start, values.dtype()), bags, values, combiner);
  };
  const auto kept = [&](Input all) { return contiguous_copy(slice(all, 0, 0, count)); };
  const Tensor sizes = kept(combined(full({length}, 1, DType::Int64), 0, Prim::Add));
  const Tensor rows = take_slices(real_input(op, weight), 0, chosen);
  if (mode != kMax || length == 0) {
    const Tensor sums = kept(combined(factors ? rows * unsqueeze(flatten(factors), 1) : rows, 0, Prim::Add));
    if (mode == kMean) {
      return {cast(sums / unsqueeze(maximum(sizes, 1), 1), weight.dtype()), owners, sizes, clone(sizes)};
    }
    if (mode == kMax) return {cast(sums, weight.dtype()), owners, sizes, full(sums.sizes(), 0, DType::Int64)};
    const bool needs_owners = padding || weight.dtype() == DType::Float64 || weight.strides()[1] != 1 ||
                              (factors && factors.strides().back() != 1);
    const bool has_gradient = weight.requires_grad() || (factors && factors.requires_grad());
    const Tensor zeros = full({has_gradient ? count : offsets.size(0)}, 0, DType::Int64);
    return {cast(sums, weight.dtype()), needs_owners ? owners : iota(0), zeros, clone(zeros)};
  }
  const Tensor is_peak = eq(rows, gather(combined(rows, -kRealInfinity, Prim::Max), bags)) | ne(rows, rows);
  const Tensor first = kept(combined(where(is_peak, unsqueeze(iota(length), 1), length - 1), length - 1, Prim::Min));
  const Tensor filled = unsqueeze(sizes > 0, 1);
  return {cast(where(filled, take_along(rows, 0, first), 0), weight.dtype()), owners, sizes,
          where(filled, take_slices(chosen, 0, first), 0)};
}

// The last three results have the dtype of the indices.
Tensors embedding_bag_of(Input weight, Input indices, Input offsets, bool scale_grad_by_freq, int64_t mode,
                         bool is_sparse, Input factors, bool has_last_offset, std::optional<int64_t> padding) {
  Tensors results =
      embedding_bag(weight, indices, offsets, scale_grad_by_freq, mode, is_sparse, factors, has_last_offset, padding);
  for (size_t i = 1; i < results.size(); ++i) {
    results[i] = cast(results[i], promote_types(indices.dtype(), offsets.dtype()));
  }
  return results;
}

const Operators operators{
    {"embedding_bag(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, int mode=0, bool "
     "sparse=False, Tensor? per_sample_weights=None, bool include_last_offset=False, int? padding_idx=None) -> "
     "(Tensor, Tensor, Tensor, Tensor)",
     embedding_bag_of},
};

}  // namespace
}  // namespace rl
