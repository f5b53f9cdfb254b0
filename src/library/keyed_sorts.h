// Sorts for elements that have been given unsigned keys. They avoid branching on a comparison, which the processor
// guesses wrongly half of the time.
#pragma once

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>
#include <vector>

namespace rl {

template <class Word>
struct Keyed {
  Keyed() {}  // so that a vector of them is not zeroed first
  Keyed(Word key, Word index) : key(key), index(index) {}

  bool operator<(const Keyed& other) const { return key < other.key; }

  Word key;
  Word index;
};

// It keeps its working memory from one row to the next.
template <class Word>
class KeyedSorter {
 public:
  using Item = Keyed<Word>;

  void sort_stably(std::span<Item> items) {
    constexpr size_t kFewestForDigits = 96;
    if (items.size() <= kShortRun) {
      sort_short_run(items);
    } else if (items.size() < kFewestForDigits) {
      std::stable_sort(items.begin(), items.end());
    } else {
      sort_by_digits(items);
    }
  }

  // Musser's introsort. It makes the exchanges that GCC's std::sort makes, so equal keys end up where PyTorch leaves
  // them.
  void sort(std::span<Item> items) {
    stops_.resize(items.size() / kBits + 1);
    sort_to_depth(items, 2 * (static_cast<int>(std::bit_width(items.size())) - 1));
  }

 private:
  static constexpr size_t kShortRun = 16;
  static constexpr size_t kBits = 64;

  // For 64 places, a bit each: whether a partition's search from the start stops there, and that from the end.
  struct Stops {
    uint64_t high;
    uint64_t low;
  };

  // 1 if a < b, in arithmetic that a compiler does not turn into a branch.
  static uint64_t borrow_of(uint64_t a, uint64_t b) {
    return (sizeof(Word) == 4 ? a - b : (~a & b) | (~(a ^ b) & (a - b))) >> 63;
  }

  // An item's place is the number of items that belong before it.
  static void sort_short_run(std::span<Item> items) {
    Item given[kShortRun];
    uint32_t places[kShortRun];
    for (size_t i = 0; i < items.size(); ++i) {
      given[i] = items[i];
      auto place = static_cast<uint32_t>(i);
      for (size_t earlier = 0; earlier < i; ++earlier) {
        const uint32_t passes = given[i] < given[earlier] ? 1 : 0;
        places[earlier] += passes;
        place -= passes;
      }
      places[i] = place;
    }
    for (size_t i = 0; i < items.size(); ++i) items[places[i]] = given[i];
  }

  // A load may have to wait until the address of every earlier store is known, so those are found first.
  template <class Digit, class Use>
  static void in_bursts(std::span<const Item> items, const Digit& digit, const Use& use) {
    constexpr size_t kBurst = 32;
    for (size_t first = 0; first < items.size(); first += kBurst) {
      const size_t count = std::min(kBurst, items.size() - first);
      Word digits[kBurst];
      for (size_t i = 0; i < count; ++i) digits[i] = digit(items[first + i]);
      use(&items[first], digits, count);
    }
  }

  // A radix sort from the lowest digit, over as many bits as the keys differ in.
  void sort_by_digits(std::span<Item> items) {
    Word least = items[0].key;
    Word greatest = least;
    for (const Item& item : items) {
      least = std::min(least, item.key);
      greatest = std::max(greatest, item.key);
    }
    const auto bits = static_cast<int>(std::bit_width(static_cast<Word>(greatest - least)));
    if (bits == 0) return;
    const int widest = items.size() < 4096 ? 8 : 11;
    const int passes = (bits + widest - 1) / widest;
    const int width = (bits + passes - 1) / passes;
    spare_.resize(items.size());
    std::span<Item> from = items;
    std::span<Item> to = spare_;
    for (int shift = 0; shift < bits; shift += width, std::swap(from, to)) {
      const auto digit = [shift, base = least, mask = (Word{1} << width) - 1](const Item& item) {
        return (item.key - base) >> shift & mask;
      };
      starts_.assign((size_t{1} << width) + 1, 0);
      Word* const starts = starts_.data();
      in_bursts(from, digit, [&](const Item* /*burst*/, const Word* digits, size_t count) {
        for (size_t i = 0; i < count; ++i) ++starts[digits[i] + 1];
      });
      std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
      in_bursts(from, digit, [&](const Item* burst, Word* places, size_t count) {
        for (size_t i = 0; i < count; ++i) places[i] = starts[places[i]]++;
        for (size_t i = 0; i < count; ++i) to[places[i]] = burst[i];
      });
    }
    if (from.data() != items.data()) std::ranges::copy(from, items.begin());
  }

  void sort_to_depth(std::span<Item> items, int depth) {
    for (; items.size() > kShortRun && depth > 0; --depth) {
      const size_t cut = partition(items);
      sort_to_depth(items.subspan(cut), depth - 1);
      items = items.first(cut);
    }
    if (items.size() > kShortRun) {
      std::partial_sort(items.begin(), items.end(), items.end());
    } else {
      sort_short_run(items);
    }
  }

  static Item& median_of(Item& a, Item& b, Item& c) {
    if (a < b) return b < c ? b : a < c ? c : a;
    return a < c ? a : b < c ? c : b;
  }

  // Hoare's partition. The places at which its two searches would stop are marked first, and exchanged afterwards.
  size_t partition(std::span<Item> items) {
    std::swap(items[0], median_of(items[1], items[items.size() / 2], items.back()));
    const Word pivot = items[0].key;
    Stops* const stops = stops_.data();
    const size_t last_word = (items.size() - 1) / kBits;
    for (size_t word = 0; word <= last_word; ++word) {
      uint64_t below = 0;
      uint64_t above = 0;
      const Item* const first = &items[word * kBits];
      const size_t count = std::min(kBits, items.size() - word * kBits);
#pragma GCC unroll 4
      for (size_t i = count; i > 0; --i) {
        below += below + borrow_of(first[i - 1].key, pivot);
        above += above + borrow_of(pivot, first[i - 1].key);
      }
      const uint64_t all = ~uint64_t{0} >> (kBits - count);
      stops[word] = {all & ~below, all & ~above};
    }
    size_t high_word = 0;
    size_t low_word = last_word;
    uint64_t highs = stops[0].high & ~uint64_t{1};
    uint64_t lows = stops[last_word].low;
    // The pivot itself ends the search from the end.
    for (size_t last_low = items.size();;) {
      while (highs == 0 && high_word < last_word) highs = stops[++high_word].high;
      while (lows == 0) lows = stops[--low_word].low;
      if (highs == 0) return last_low;
      const int top = static_cast<int>(std::bit_width(lows)) - 1;
      const size_t high = high_word * kBits + std::countr_zero(highs);
      const size_t low = low_word * kBits + top;
      if (high >= low) return std::min(high, last_low);
      std::swap(items[high], items[low]);
      highs &= highs - 1;
      lows ^= uint64_t{1} << top;
      last_low = low;
    }
  }

  std::vector<Item> spare_;
  std::vector<Word> starts_;
  std::vector<Stops> stops_;
};

}  // namespace rl
