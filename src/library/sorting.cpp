// Sorting and selection. Each element gets an unsigned key that compares as it should be ordered, so the methods know
// nothing of dtypes, NaNs or directions.
#include "library/sorting.h"

#include <cmath>
#include <limits>

#include "library/keyed_sorts.h"

namespace rl {
namespace {

template <class T>
auto key_of(T value) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
  if constexpr (std::is_integral_v<T>) {
    return static_cast<Bits>(static_cast<Bits>(value) ^ kSign);
  } else {
    // Adding zero makes the two zeros one.
    const auto bits = std::bit_cast<Bits>(value + T{0});
    const Bits flips = -(bits >> (8 * sizeof(T) - 1)) | kSign;
    return std::isnan(value) ? ~Bits{0} : static_cast<Bits>(bits ^ flips);
  }
}

// Hoare's selection, with the pivot that Sedgewick proposed in 1978.
template <class Item>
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

// Keys are counted from `base`, so that narrow ones serve for int64 elements that lie close together.
template <class T, class Word>
class RowOrderer {
 public:
  RowOrderer(SortOrder order, T base) : order_(order), base_(base), flips_(order.descending ? ~Word{0} : 0) {}

  void run(std::span<const T> row, std::span<int64_t> result) {
    const size_t place = order_.place;
    load(order_.method == SortOrder::Heap ? row.first(place + 1) : row);
    Item* const begin = items_.data();
    Item* const end = begin + items_.size();
    const Item* chosen = begin;
    switch (order_.method) {
      case SortOrder::Stable: sorter_.sort_stably(items_); break;
      case SortOrder::Unstable: sorter_.sort(items_); break;
      case SortOrder::Partition: std::nth_element(begin, begin + place, end); break;
      case SortOrder::SortedPartition:
        std::nth_element(begin, begin + place, end);
        sorter_.sort({begin, place});
        break;
      case SortOrder::Heap:
        keep_best(row);
        chosen = items_.data();
        break;
      case SortOrder::MedianOfThree: select_by_median_of_three(begin, chosen = begin + place, end - 1); break;
      default: chosen = median(row);
    }
    std::transform(chosen, chosen + result.size(), result.begin(), [](const Item& item) { return item.index; });
  }

 private:
  using Item = Keyed<Word>;

  Item item_at(std::span<const T> row, size_t index) const {
    auto key = key_of(row[index]);
    if constexpr (sizeof(T) > sizeof(Word)) key -= key_of(base_);
    return {static_cast<Word>(static_cast<Word>(key) ^ flips_), static_cast<Word>(index)};
  }

  void load(std::span<const T> row) {
    items_.resize(row.size());
    Item* const items = items_.data();
    for (size_t i = 0; i < row.size(); ++i) items[i] = item_at(row, i);
  }

  // A NaN on either side counts, which is safe.
  bool may_beat(std::span<const T> block, T bound) const {
    int behind = 0;
    const T* const values = block.data();
    if (order_.descending) {
#pragma omp simd reduction(+ : behind)
      for (size_t i = 0; i < block.size(); ++i) behind += values[i] <= bound ? 1 : 0;
    } else {
#pragma omp simd reduction(+ : behind)
      for (size_t i = 0; i < block.size(); ++i) behind += values[i] >= bound ? 1 : 0;
    }
    return behind < std::ssize(block);
  }

  // The items are a heap of the best so far, with the worst on top. Most blocks of the row hold nothing to beat that.
  void keep_best(std::span<const T> row) {
    constexpr size_t kBlock = 64;
    const size_t count = items_.size();
    std::make_heap(items_.begin(), items_.end());
    items_.emplace_back();
    for (size_t start = count; start < row.size(); start += kBlock) {
      const size_t end = std::min(start + kBlock, row.size());
      if (!may_beat(row.subspan(start, end - start), row[items_[0].index])) continue;
      for (size_t i = start; i < end; ++i) {
        items_.back() = item_at(row, i);
        if (items_.back() < items_[0]) std::pop_heap(items_.begin(), items_.end());
      }
    }
    std::sort_heap(items_.begin(), items_.end() - 1);
  }

  // Among equal elements, the one that a stable sort would bring to the middle.
  const Item* median(std::span<const T> row) {
    const auto is_nan = [](T value) { return std::isnan(value); };
    const int64_t numbers = std::ssize(row) - std::ranges::count_if(row, is_nan);
    if (order_.method == SortOrder::Median && numbers < std::ssize(row)) {
      return &items_[std::ranges::find_if(row, is_nan) - row.begin()];
    }
    const auto middle = items_.begin() + (numbers - 1) / 2;
    std::ranges::nth_element(items_, middle, {}, [](const Item& item) {
      using Pair = std::conditional_t<sizeof(Word) == 4, uint64_t, unsigned __int128>;
      return Pair{item.key} << (8 * sizeof(Word)) | item.index;
    });
    return &*middle;
  }

  SortOrder order_;
  T base_;
  Word flips_;
  std::vector<Item> items_;
  KeyedSorter<Word> sorter_;
};

struct Rows {
  template <class T, class Word>
  void order_with(T base) const {
    const int64_t length = source.shape.back();
    const int64_t kept = order.shape.back();
    const auto method = order.get<SortOrder>();
    const double cycles_each = method.method == SortOrder::Heap ? 2 : 30;
    workers.for_ranges(order.count() / kept, cycles_each * static_cast<double>(length),
                       [&](int64_t begin, int64_t end) {
                         RowOrderer<T, Word> orderer(method, base);
                         for (int64_t row = begin; row < end; ++row) {
                           orderer.run({reinterpret_cast<const T*>(data) + row * length, static_cast<size_t>(length)},
                                       {result + row * kept, static_cast<size_t>(kept)});
                         }
                       });
  }

  template <class T>
  void order_as() const {
    constexpr uint32_t kNarrow = std::numeric_limits<uint32_t>::max();
    if constexpr (!std::same_as<T, double>) {
      T least = 0;
      bool is_narrow = source.shape.back() < kNarrow;
      if constexpr (std::same_as<T, int64_t>) {
        least = std::numeric_limits<T>::max();
        T greatest = std::numeric_limits<T>::min();
        for (const T value : std::span(reinterpret_cast<const T*>(data), source.count())) {
          least = std::min(least, value);
          greatest = std::max(greatest, value);
        }
        is_narrow &= key_of(greatest) - key_of(least) <= kNarrow;
      }
      if (is_narrow) {
        order_with<T, uint32_t>(least);
        return;
      }
    }
    order_with<T, uint64_t>(0);
  }

  const Node& source;
  const std::byte* data;
  const Node& order;
  int64_t* result;
  const Workers& workers;
};

}  // namespace

void order_rows(const Node& source, const std::byte* data, const Node& order, int64_t* result, const Workers& workers) {
  const Rows rows{source, data, order, result, workers};
  switch (source.dtype) {
    case DType::Float32: rows.order_as<float>(); break;
    case DType::Float64: rows.order_as<double>(); break;
    case DType::Int32: rows.order_as<int32_t>(); break;
    default: rows.order_as<int64_t>();
  }
}

}  // namespace rl
