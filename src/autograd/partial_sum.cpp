#include "autograd/partial_sum.h"

#include "graph/math.h"
#include "graph/views.h"

namespace rl {
namespace {

// A self-overlapping view, as from unfold(), is added slice by slice. Beyond this many, one scatter is cheaper.
constexpr int64_t kMostPasses = 128;

Tensor scattered(const Tensor& flat, const Tensor& gradient, const IndexMap& map) {
  Tensor places = full({}, map.offset, DType::Int64);
  for (int64_t axis = 0; axis < gradient.rank(); ++axis) {
    places = unsqueeze(places, -1) + iota(gradient.sizes()[axis]) * map.strides[axis];
  }
  return scatter(flat, {&places, 1}, gradient, Prim::Add);
}

// Adds a view's gradient to that of its whole storage.
void add_into(Tensor& flat, const Tensor& gradient, const IndexMap& map, int64_t passes) {
  const std::optional<int64_t> axis = overlapping_axis(gradient.sizes(), map.strides);
  if (!axis) {
    const Tensor region = as_strided(flat, gradient.sizes(), map.strides, map.offset);
    assign(region, region + gradient);
    return;
  }
  const int64_t size = gradient.sizes()[*axis];
  if (passes * size > kMostPasses) {
    flat = scattered(flat, gradient, map);
    return;
  }
  for (int64_t i = 0; i < size; ++i) {
    add_into(flat, slice(gradient, *axis, i, i + 1), {map.strides, map.offset + i * map.strides[*axis]}, passes * size);
  }
}

}  // namespace

void PartialSum::add(const Tensor& gradient, const IndexMap& map, int64_t count) {
  count_ = count;
  dtype_ = gradient.dtype();
  if (!flat_ && add_slice(gradient, map)) return;
  if (!flat_) join_slices();
  add_into(flat_, gradient, map, 1);
}

Tensor PartialSum::total() {
  if (!flat_) join_slices();
  return flat_;
}

// False unless the view is whole columns of the same matrix as the others, and meets none of them in part.
bool PartialSum::add_slice(const Tensor& gradient, const IndexMap& map) {
  const Dims order = axes_by_stride(gradient.sizes(), map.strides);
  const Dims sizes = permuted(gradient.sizes(), order);
  const Dims strides = permuted(map.strides, order);
  int64_t width = 1;
  size_t axis = sizes.size();
  for (; axis > 0 && (sizes[axis - 1] == 1 || strides[axis - 1] == width); --axis) width *= sizes[axis - 1];
  const int64_t rows = gradient.numel() / width;
  const int64_t pitch = count_ / rows;
  for (int64_t step = pitch; axis > 0; step *= sizes[--axis]) {
    if (sizes[axis - 1] > 1 && strides[axis - 1] != step) return false;
  }
  if (rows * pitch != count_ || map.offset + width > pitch || (!slices_.empty() && pitch != pitch_)) return false;

  const auto next = slices_.lower_bound(map.offset);
  const bool is_same = next != slices_.end() && next->first == map.offset && next->second.size(1) == width;
  if (!is_same && next != slices_.end() && next->first < map.offset + width) return false;
  if (next != slices_.begin() && std::prev(next)->first + std::prev(next)->second.size(1) > map.offset) return false;
  const Tensor slice = reshape(permute(gradient, order), {rows, width});
  slices_[map.offset] = is_same ? next->second + slice : slice;
  pitch_ = pitch;
  return true;
}

void PartialSum::join_slices() {
  if (slices_.empty()) pitch_ = count_;
  std::vector<Tensor> parts;
  int64_t end = 0;
  const auto fill_up_to = [&](int64_t column) {
    if (column > end) parts.push_back(full({count_ / pitch_, column - end}, 0, dtype_));
  };
  for (const auto& [first, slice] : std::exchange(slices_, {})) {
    fill_up_to(first);
    parts.push_back(slice);
    end = first + slice.size(1);
  }
  fill_up_to(pitch_);
  flat_ = reshape(parts.size() == 1 ? contiguous_copy(parts[0]) : concat(parts, 1), {count_});
}

}  // namespace rl
