#include "graph/views.h"

#include "base/error.h"
#include "graph/autograd_interface.h"
#include "graph/primitives.h"

namespace rl {
namespace {

Dims infer_sizes(const Tensor& x, const Dims& wanted) {
  Dims sizes = wanted;
  int64_t* open = std::find(sizes.begin(), sizes.end(), -1);
  if (open != sizes.end()) {
    *open = 1;
    if (sizes.contains(-1)) fail("only one dimension of shape {} can be inferred", wanted);
    const int64_t known = check_shape(sizes);
    if (known == 0 && x.numel() == 0) fail("the -1 in shape {} is ambiguous for a tensor of 0 elements", wanted);
    *open = known == 0 ? 0 : x.numel() / known;
  }
  if (check_shape(sizes) != x.numel()) {
    fail("shape {} is invalid for an input of shape {}, which has {} elements", wanted, x.sizes(), x.numel());
  }
  return sizes;
}

// Each run of axes that is evenly spaced in memory must be covered by whole axes of the new shape.
std::optional<Dims> strides_for_view(const Tensor& x, const Dims& sizes) {
  if (x.numel() == 0 && sizes == x.sizes()) return x.strides();
  if (x.numel() == 0 || x.rank() == 0) return contiguous_strides(sizes);
  Dims strides(sizes.size());
  size_t unplaced = sizes.size();
  for (size_t end = x.sizes().size(); end > 0;) {
    const int64_t step = x.strides()[end - 1];
    int64_t run = x.sizes()[--end];
    while (end > 0 && (x.sizes()[end - 1] == 1 || x.strides()[end - 1] == run * step)) run *= x.sizes()[--end];
    int64_t covered = 1;
    while (unplaced > 0 && (covered < run || sizes[unplaced - 1] == 1)) {
      strides[--unplaced] = covered * step;
      covered *= sizes[unplaced];
    }
    if (covered != run) return std::nullopt;
  }
  return strides;
}

int64_t clamp_bound(int64_t bound, int64_t size) {
  return bound < 0 ? std::max<int64_t>(bound + size, 0) : std::min(bound, size);
}

}  // namespace

Tensor as_strided(const Tensor& x, Dims sizes, Dims strides, int64_t offset) {
  Tensor result(x.impl()->storage, std::move(sizes), {std::move(strides), offset});
  record_view(result, x);
  return result;
}

Tensor detached(const Tensor& x) {
  Tensor result(x.impl()->storage, x.sizes(), x.impl()->map);
  result.impl()->is_number = x.is_number();
  return result;
}

Tensor alias(const Tensor& x) { return as_strided(x, x.sizes(), x.strides(), x.offset()); }

Tensor permute(const Tensor& x, const Dims& order) {
  Dims axes;
  for (const int64_t axis : order) {
    if (axes.contains(wrap_axis(axis, x.rank()))) fail("the order {} names a dimension twice", order);
    axes.push_back(wrap_axis(axis, x.rank()));
  }
  if (axes.size() != x.sizes().size()) fail("the order {} does not fit a tensor of shape {}", order, x.sizes());
  return as_strided(x, permuted(x.sizes(), axes), permuted(x.strides(), axes), x.offset());
}

Tensor transpose(const Tensor& x, int64_t a, int64_t b) {
  a = wrap_axis(a, x.rank());
  b = wrap_axis(b, x.rank());
  Dims sizes = x.sizes();
  Dims strides = x.strides();
  if (a != b) {
    std::swap(sizes[a], sizes[b]);
    std::swap(strides[a], strides[b]);
  }
  return as_strided(x, std::move(sizes), std::move(strides), x.offset());
}

Tensor move_axis(const Tensor& x, int64_t from, int64_t to) {
  from = wrap_axis(from, x.rank());
  to = wrap_axis(to, x.rank());
  if (from == to) return alias(x);
  Dims order = all_axes(x.rank());
  order.erase_at(from);
  order.insert_at(to, from);
  return permute(x, order);
}

Tensor expand(const Tensor& x, const Dims& sizes) {
  const auto lead = static_cast<int64_t>(sizes.size()) - x.rank();
  if (lead < 0) fail("cannot expand shape {} to {}, which has fewer dimensions", x.sizes(), sizes);
  Dims result = sizes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (result[lead + axis] == -1) result[lead + axis] = x.sizes()[axis];
  }
  check_shape(result);
  Dims strides(sizes.size());
  for (auto axis = static_cast<int64_t>(sizes.size()); axis-- > 0;) {
    const int64_t size = axis >= lead ? x.sizes()[axis - lead] : 1;
    if (size != result[axis] && size != 1) {
      fail("cannot expand shape {} to {}: the sizes must match at dimension {}", x.sizes(), sizes, axis);
    }
    if (size != result[axis] || x.rank() == 0) continue;
    strides[axis] = axis >= lead ? x.strides()[axis - lead] : result[axis + 1] * strides[axis + 1];
  }
  return as_strided(x, std::move(result), std::move(strides), x.offset());
}

Tensor without_repeats(const Tensor& x) {
  Dims sizes = x.sizes();
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (x.strides()[axis] == 0 && sizes[axis] > 1) sizes[axis] = 1;
  }
  return sizes == x.sizes() ? x : as_strided(x, std::move(sizes), x.strides(), x.offset());
}

Tensor slice(const Tensor& x, int64_t axis, int64_t start, int64_t stop, int64_t step) {
  if (x.rank() == 0) fail_as(kIndexError, "a tensor with no dimensions cannot be sliced");
  if (step <= 0) fail_as(kValueError, "the step of a tensor's slice must be greater than zero, not {}", step);
  axis = wrap_axis(axis, x.rank());
  Dims sizes = x.sizes();
  Dims strides = x.strides();
  start = clamp_bound(start, sizes[axis]);
  stop = clamp_bound(stop, sizes[axis]);
  sizes[axis] = stop > start ? (stop - start - 1) / step + 1 : 0;
  if (__builtin_mul_overflow(strides[axis], step, &strides[axis])) strides[axis] = 1;  // at most one element is left
  return as_strided(x, std::move(sizes), std::move(strides), x.offset() + start * x.strides()[axis]);
}

Tensor select(const Tensor& x, int64_t axis, int64_t index) {
  if (x.rank() == 0) fail_as(kIndexError, "a tensor with no dimensions cannot be indexed; use item() for its value");
  axis = wrap_axis(axis, x.rank());
  const int64_t size = x.sizes()[axis];
  if (index < -size || index >= size) {
    fail_as(kIndexError, "index {} is out of range for dimension {} with size {}", index, axis, size);
  }
  Dims sizes = x.sizes();
  Dims strides = x.strides();
  sizes.erase_at(axis);
  strides.erase_at(axis);
  const int64_t offset = x.offset() + (index < 0 ? index + size : index) * x.strides()[axis];
  return as_strided(x, std::move(sizes), std::move(strides), offset);
}

Tensor unsqueeze(const Tensor& x, int64_t axis) {
  axis = wrap_axis(axis, x.rank() + 1);
  Dims sizes = x.sizes();
  Dims strides = x.strides();
  strides.insert_at(axis, axis == x.rank() ? 1 : sizes[axis] * strides[axis]);
  sizes.insert_at(axis, 1);
  return as_strided(x, std::move(sizes), std::move(strides), x.offset());
}

Tensor squeeze(const Tensor& x, int64_t axis) {
  axis = wrap_axis(axis, x.rank());
  return x.rank() > 0 && x.sizes()[axis] == 1 ? select(x, axis, 0) : alias(x);
}

Tensor reversed(const Tensor& x, int64_t axis) {
  axis = wrap_axis(axis, x.rank());
  if (x.numel() <= 1) return alias(x);
  Dims strides = x.strides();
  strides[axis] = -strides[axis];
  return as_strided(x, x.sizes(), std::move(strides), x.offset() + (x.sizes()[axis] - 1) * x.strides()[axis]);
}

Tensor windows(const Tensor& x, int64_t axis, int64_t size, int64_t step, int64_t dilation) {
  const int64_t length = x.size(axis);
  axis = wrap_axis(axis, x.rank());
  if (size < 0 || step <= 0 || dilation <= 0 || step > kMaxElements || dilation > kMaxElements) {
    fail("windows of size {}, step {} and dilation {} are not possible", size, step, dilation);
  }
  if (size > length || (size > 1 && dilation > (length - 1) / (size - 1))) {
    fail("a window of size {} and dilation {} does not fit dimension {} of shape {}", size, dilation, axis, x.sizes());
  }
  Dims sizes = x.sizes();
  Dims strides = x.strides();
  sizes[axis] = (length - (size == 0 ? 0 : (size - 1) * dilation + 1)) / step + 1;
  sizes.push_back(size);
  strides.push_back(strides[axis] * dilation);
  strides[axis] *= step;
  return as_strided(x, std::move(sizes), std::move(strides), x.offset());
}

Tensor view(const Tensor& x, const Dims& sizes) {
  Dims shape = infer_sizes(x, sizes);
  std::optional<Dims> strides = strides_for_view(x, shape);
  if (!strides) {
    fail("a tensor of shape {} and strides {} cannot be viewed as {}; use reshape instead", x.sizes(), x.strides(),
         sizes);
  }
  return as_strided(x, std::move(shape), std::move(*strides), x.offset());
}

Tensor reshape(const Tensor& x, const Dims& sizes) {
  Dims shape = infer_sizes(x, sizes);
  std::optional<Dims> strides = strides_for_view(x, shape);
  if (!strides) return view(contiguous_copy(x), shape);
  return as_strided(x, std::move(shape), std::move(*strides), x.offset());
}

}  // namespace rl
