#include "graph/sort_order.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace rl {
namespace {

struct Item {
  bool operator<(const Item& other) const { return key < other.key; }

  int64_t key;
  int64_t index;
};

// An integer that compares as the number does.
int64_t key_of(Scalar number) {
  if (!number.is_floating()) return number.to_int();
  const double value = number.to_double();
  if (std::isnan(value)) return INT64_MAX;
  const auto magnitude = std::bit_cast<int64_t>(std::abs(value));
  return value < 0 ? -magnitude : magnitude;
}

// Hoare's selection, with the pivot that Sedgewick proposed in 1978.
void select_by_median_of_three(Item* first, const Item* wanted, Item* last) {
  const auto put_in_order = [](Item* low, Item* high) {
    if (*high < *low) std::swap(*low, *high);
  };
  while (last - first > 1) {
    std::swap(first[1], first[(last - first) / 2]);
    put_in_order(first + 1, last);
    put_in_order(first, last);
    put_in_order(first + 1, first);
    // The pivot is first now, and its two rivals stop the searches.
    const auto is_low = [pivot = *first](const Item& item) { return item < pivot; };
    Item* up = first + 1;
    Item* down = last;
    for (;; std::swap(*up, *down)) {
      up = std::find_if_not(up + 1, last, is_low);
      for (--down; *first < *down;) --down;
      if (down < up) break;
    }
    std::swap(*first, *down);
    if (down <= wanted) first = up;
    if (down >= wanted) last = down - 1;
  }
  if (last > first) put_in_order(first, last);
}

}  // namespace

void order_row(SortOrder ordering, DType dtype, const std::byte* row, std::span<int64_t> order) {
  std::vector<Item> items(order.size());
  for (int64_t i = 0; i < std::ssize(items); ++i) {
    const int64_t key = key_of(Scalar::load(row + i * size_of(dtype), dtype));
    items[i] = {ordering.descending ? ~key : key, i};
  }
  Item* const begin = items.data();
  Item* const end = begin + items.size();
  Item* const place = begin + ordering.place;
  switch (ordering.method) {
    case SortOrder::Stable: std::stable_sort(begin, end); break;
    case SortOrder::Unstable: std::sort(begin, end); break;
    case SortOrder::Partition: std::nth_element(begin, place, end); break;
    case SortOrder::SortedPartition:
      std::nth_element(begin, place, end);
      std::sort(begin, place);
      break;
    case SortOrder::Heap: std::partial_sort(begin, place + 1, end); break;
    case SortOrder::MedianOfThree: select_by_median_of_three(begin, place, end - 1); break;
  }
  std::ranges::transform(items, order.begin(), &Item::index);
}

}  // namespace rl
