#include "ops/nn/layers.h"

namespace rl {

Tensor real_input(std::string_view op, const Tensor& x) {
  if (!is_floating(x.dtype())) refuse_dtype(op, x.dtype());
  return widened(x);
}

void check_rank(std::string_view op, std::string_view name, const Tensor& x, int64_t rank) {
  if (x.rank() != rank) fail("{}: {} must be {}-dimensional, but has shape {}", op, name, rank, x.sizes());
}

void check_spatial_rank(std::string_view op, const Tensor& x, int64_t spatial) {
  if (x.rank() != spatial + 1 && x.rank() != spatial + 2) {
    fail("{}{}d: expected a {}D (unbatched) or {}D (batched) input, but got shape {}", op, spatial, spatial + 1,
         spatial + 2, x.sizes());
  }
}

Dims per_axis(std::string_view op, std::string_view name, const Dims& setting, size_t spatial) {
  if (setting.size() == 1) return Dims(spatial, setting[0]);
  if (setting.size() != spatial) fail("{}: {} must be one int or {} of them, not {}", op, name, spatial, setting);
  return setting;
}

Tensor laid_out(const Tensor& result, bool channels_last) {
  Dims order = all_axes(result.rank());
  if (channels_last) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  const Dims sizes = permuted(result.sizes(), order);
  if (!is_row_major(sizes, permuted(result.strides(), order))) return copy_in_order(result, order);
  const Dims strides = permuted(contiguous_strides(sizes), inverse_permutation(order));
  return strides == result.strides() ? result : as_strided(result, result.sizes(), strides, result.offset());
}

Tensor per_channel(const Tensor& vector, int64_t rank) {
  Dims shape(rank - 1, 1);
  shape[0] = vector.numel();
  return reshape(vector, shape);
}

Tensor kept_mean(const Tensor& x, const Dims& axes) {
  int64_t count = 1;
  for (const int64_t axis : axes) count *= x.size(axis);
  return reduce(Prim::ReduceSum, x, axes, true) / count;
}

}  // namespace rl
