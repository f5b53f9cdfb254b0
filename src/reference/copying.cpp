#include "reference/copying.h"

#include <algorithm>
#include <cstring>

namespace rl {
namespace {

// Strides are in bytes.
struct Axis {
  int64_t count = 1;
  int64_t from = 0;
  int64_t to = 0;
};

using Axes = SmallVector<Axis, 6>;

// Merges the axes that both sides walk evenly. At least one is left.
Axes merged_axes(const Dims& shape, int64_t size, const IndexMap& from, const IndexMap& to) {
  Axes axes;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    const Axis axis{shape[i], from.strides[i] * size, to.strides[i] * size};
    if (!axes.empty() && axes.back().from == axis.from * axis.count && axes.back().to == axis.to * axis.count) {
      axes.back() = {axes.back().count * axis.count, axis.from, axis.to};
    } else {
      axes.push_back(axis);
    }
  }
  if (axes.empty()) axes.push_back({});
  return axes;
}

template <int64_t Size>
class StridedCopy {
 public:
  StridedCopy(Axes axes, bool may_reorder) : outer_(std::move(axes)), row_(outer_.back()) {
    outer_.pop_back();
    if (!may_reorder || row_.to != Size || std::abs(row_.from) <= Size) return;
    const auto adjoining = std::ranges::find(outer_, Size, &Axis::from);
    if (adjoining == outer_.end()) return;
    column_ = *adjoining;
    outer_.erase_at(adjoining - outer_.begin());
  }

  void run(const std::byte* source, std::byte* target, size_t depth = 0) const {
    if (depth < outer_.size()) {
      const Axis axis = outer_[depth];
      for (int64_t i = 0; i < axis.count; ++i) run(source + i * axis.from, target + i * axis.to, depth + 1);
    } else if (column_.count > 1) {
      transpose(source, target);
    } else if (const Axis row = row_; row.from == Size && row.to == Size) {
      std::memmove(target, source, row.count * Size);
    } else {
      for (int64_t i = 0; i < row.count; ++i) std::memcpy(target + i * row.to, source + i * row.from, Size);
    }
  }

 private:
  static constexpr int64_t kTile = 16;

  // Through a small tile, so that both sides are walked in runs.
  void transpose(const std::byte* source, std::byte* target) const {
    const Axis row = row_;
    const Axis column = column_;
    std::byte tile[kTile][kTile * Size];
    for (int64_t left = 0; left < row.count; left += kTile) {
      const int64_t width = std::min(kTile, row.count - left);
      for (int64_t top = 0; top < column.count; top += kTile) {
        const int64_t height = std::min(kTile, column.count - top);
        for (int64_t x = 0; x < width; ++x) {
          const std::byte* run = source + (left + x) * row.from + top * Size;
          for_each_in_tile(height, [&](int64_t y) { std::memcpy(&tile[y][x * Size], run + y * Size, Size); });
        }
        for (int64_t y = 0; y < height; ++y) {
          std::byte* run = target + (top + y) * column.to + left * Size;
          for_each_in_tile(width, [&](int64_t x) { std::memcpy(run + x * Size, &tile[y][x * Size], Size); });
        }
      }
    }
  }

  template <class Visit>
  static void for_each_in_tile(int64_t count, const Visit& visit) {
    if (count == kTile) {
#pragma GCC unroll 16
      for (int64_t i = 0; i < kTile; ++i) visit(i);
    } else {
      for (int64_t i = 0; i < count; ++i) visit(i);
    }
  }

  Axes outer_;
  Axis row_;     // the last axis
  Axis column_;  // the one along which the source adjoins, if the two are transposed
};

}  // namespace

void copy_elements(const Dims& shape, int64_t size, const std::byte* source, const IndexMap& from, std::byte* target,
                   const IndexMap& to) {
  const Axes axes = merged_axes(shape, size, from, to);
  const bool may_reorder = is_row_major(shape, to.strides);
  source += from.offset * size;
  target += to.offset * size;
  switch (size) {
    case 8: StridedCopy<8>(axes, may_reorder).run(source, target); break;
    case 4: StridedCopy<4>(axes, may_reorder).run(source, target); break;
    case 2: StridedCopy<2>(axes, may_reorder).run(source, target); break;
    default: StridedCopy<1>(axes, may_reorder).run(source, target);
  }
}

}  // namespace rl
