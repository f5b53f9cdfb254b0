// For example, x[:, :-1] = x[:, 1:] reads each element before it is written, and x[:, 2:] += x[:, :2] reads none that
// is. But in x[:, 1:] = x[:, :-1], PyTorch reads what it has just written.
#include "graph/overlap.h"

#include <algorithm>

#include "base/error.h"
#include "graph/views.h"

namespace rl {
namespace {

// Elements, by their places in the target's storage.
struct Region {
  Dims sizes;
  IndexMap map;
};

// Where the source's storage starts in the target's, if they may share memory.
std::optional<int64_t> distance_between(const Storage& target, const Storage& source) {
  if (&target == &source) return 0;
  if (!target.buffer || !source.buffer || size_of(target.dtype) != size_of(source.dtype)) return std::nullopt;
  const auto address = [](const Storage& storage) { return reinterpret_cast<intptr_t>(storage.buffer->data()); };
  const int64_t distance = (address(source) - address(target)) / size_of(target.dtype);
  return distance < target.count && -distance < source.count ? std::optional(distance) : std::nullopt;
}

// How far the places spread if they are taken modulo `period`.
int64_t span_within(const Region& region, int64_t period) {
  int64_t span = 1;
  for (size_t axis = 0; axis < region.sizes.size(); ++axis) {
    span += (region.sizes[axis] - 1) * (region.map.strides[axis] % period);
  }
  return span;
}

// False proves nothing.
bool are_apart(const Region& a, const Region& b) {
  const auto [a_first, a_last] = reach_of(a.sizes, a.map);
  const auto [b_first, b_last] = reach_of(b.sizes, b.map);
  return a_last < b_first || b_last < a_first ||
         std::ranges::any_of(
             a.map.strides,
             [&](int64_t period) {
               if (period <= 1) return false;
               const int64_t gap = ((b.map.offset - a.map.offset) % period + period) % period;
               return gap >= span_within(a, period) && gap + span_within(b, period) <= period;
             });
}

// The two have one shape.
bool move_alike(const Region& a, const Region& b) {
  for (size_t axis = 0; axis < a.sizes.size(); ++axis) {
    if (a.sizes[axis] > 1 && a.map.strides[axis] != b.map.strides[axis]) return false;
  }
  return true;
}

// Follows the write step by step. The two have one shape.
bool reads_a_changed_element(const Region& target, const Region& source, Reading reading) {
  const Dims order = axes_by_stride(target.sizes, target.map.strides);
  const Dims sizes = permuted(target.sizes, order);
  std::vector<int64_t> reads;
  for_each_position(sizes, {permuted(source.map.strides, order), source.map.offset},
                    [&](int64_t place) { reads.push_back(place); });
  const auto [first, last] = reach_of(target.sizes, target.map);
  std::vector<bool> changed(last - first + 1);
  bool found = false;
  size_t step = 0;
  for_each_position(sizes, {permuted(target.map.strides, order), target.map.offset}, [&](int64_t place) {
    const int64_t read = reads[step++];
    found |= read >= first && read <= last && changed[read - first];
    changed[place - first] = reading != Reading::Copies || read != place;
  });
  return found;
}

bool broadcasts_to(const Dims& sizes, const Dims& shape) {
  if (sizes.size() > shape.size()) return false;
  return std::equal(sizes.begin(), sizes.end(), shape.end() - std::ssize(sizes),
                    [](int64_t size, int64_t wanted) { return size == 1 || size == wanted; });
}

bool is_harmless(const Tensor& target, const Tensor& source, int64_t distance, Reading reading) {
  const Region written{target.sizes(), target.impl()->map};
  if (are_apart(written, {source.sizes(), {source.strides(), source.offset() + distance}})) return true;
  if (reading == Reading::Anywhere || !broadcasts_to(source.sizes(), target.sizes())) return false;
  const Region read{target.sizes(), {expand(detached(source), target.sizes()).strides(), source.offset() + distance}};
  if (move_alike(written, read) && read.map.offset == written.map.offset) return true;
  // PyTorch refuses only what it can tell cheaply.
  if (is_dense(target.sizes(), target.strides()) && is_dense(source.sizes(), source.strides())) return false;
  if (move_alike(written, read) && read.map.offset > written.map.offset) return true;
  return !reads_a_changed_element(written, read, reading);
}

}  // namespace

bool may_overlap(const Tensor& a, const Tensor& b) { return distance_between(a.storage(), b.storage()).has_value(); }

void check_overlap(std::string_view op, const Tensor& target, const Tensor& source, Reading reading) {
  const std::optional<int64_t> distance = distance_between(target.storage(), source.storage());
  if (!distance || target.numel() == 0 || source.numel() == 0 || is_harmless(target, source, *distance, reading)) {
    return;
  }
  fail_as(kUnsupported, "{}: a source that overlaps the tensor that is written is not supported; clone the source", op);
}

}  // namespace rl
