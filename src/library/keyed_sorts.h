// Sorts for elements that have been given unsigned keys. They avoid branching on a comparison, which the processor
// guesses wrongly half of the time.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <span>
#include <vector>

#include "library/vectors.h"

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
    with_vectors<Introsort>(this, items);
  }

 private:
  static constexpr size_t kShortRun = 16;
  static constexpr size_t kBits = 64;

  static constexpr size_t kLanes = 4;
  using Items = VectorOf<uint64_t, 8 * kLanes>::Type;

  // For 64 places, a bit each: whether a partition's search from the start stops there, and that from the end.
  // The second has its bits in reverse, so that both searches take the lowest one.
  struct Stops {
    uint64_t high;
    uint64_t low;
  };

  // 1 if a < b, in arithmetic that a compiler does not turn into a branch.
  static uint64_t borrow_of(uint64_t a, uint64_t b) {
    return (sizeof(Word) == 4 ? a - b : (~a & b) | (~(a ^ b) & (a - b))) >> 63;
  }

  // For up to 64 items.
  [[gnu::always_inline]] static Stops stops_among(const Item* items, size_t count, Word pivot) {
    constexpr uint64_t kTop = uint64_t{1} << (kBits - 1);
    const size_t whole = sizeof(Word) == 4 ? count / kLanes * kLanes : 0;
    uint64_t below = 0;
    uint64_t above = 0;
    for (size_t i = count; i > whole; --i) {
      below += below + borrow_of(items[i - 1].key, pivot);
      above = above >> 1 | borrow_of(pivot, items[i - 1].key) << (kBits - 1);
    }
    Items belows{below};
    Items aboves{above};
    for (size_t i = whole; i > 0; i -= kLanes) {
      const Items keys = *reinterpret_cast<const Items*>(items + i - kLanes) & 0xFFFFFFFF;  // the low halves
      belows = belows << kLanes | (keys - pivot) >> (kBits - 1);
      aboves = aboves >> kLanes | ((pivot - keys) & kTop);
    }
    belows <<= Items{0, 1, 2, 3};
    aboves >>= Items{0, 1, 2, 3};
    const uint64_t all = ~uint64_t{0};
    return {all >> (kBits - count) & ~(belows[0] | belows[1] | belows[2] | belows[3]),
            all << (kBits - count) & ~(aboves[0] | aboves[1] | aboves[2] | aboves[3])};
  }

  // An item's place is the number of items that belong before it.
  [[gnu::always_inline]] static void sort_short_run(std::span<Item> items) {
    Item given[kShortRun];
    uint32_t places[kShortRun] = {};
    if constexpr (sizeof(Word) == 4) {
      // Two halves, each of which one vector compares with an item. A later equal counts as greater.
      using Keys = VectorOf<int32_t, 32>::Type;
      constexpr Keys kLow = {0, 1, 2, 3, 4, 5, 6, 7};
      Keys keys[2] = {};
      Keys ranks[2] = {};
      int32_t listed[kShortRun] = {};
      for (size_t i = 0; i < items.size(); ++i) {
        listed[i] = static_cast<int32_t>(items[i].key ^ 0x80000000U);
        given[i] = {items[i].key, items[i].index};
      }
      std::memcpy(keys, listed, sizeof(keys));
      for (int i = 0; i < std::ssize(items); ++i) {
        ranks[0] -= (keys[0] > listed[i]) | ((keys[0] == listed[i]) & (kLow > i));
        ranks[1] -= (keys[1] > listed[i]) | ((keys[1] == listed[i]) & (kLow + 8 > i));
      }
      std::memcpy(places, ranks, sizeof(places));
    } else {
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

  struct Introsort {
    template <int>
    [[gnu::always_inline]] static void run(KeyedSorter* sorter, std::span<Item> all) {
      struct Part {
        Item* first;
        size_t size;
        int depth;
      };
      Part waiting[2 * kBits];
      waiting[0] = {all.data(), all.size(), 2 * (static_cast<int>(std::bit_width(all.size())) - 1)};
      for (size_t count = 1; count > 0;) {
        auto [first, size, depth] = waiting[--count];
        while (size > kShortRun && depth > 0) {
          const size_t cut = sorter->partition({first, size});
          waiting[count++] = {first + cut, size - cut, --depth};
          size = cut;
        }
        size > kShortRun ? std::partial_sort(first, first + size, first + size) : sort_short_run({first, size});
      }
    }
  };

  static Item& median_of(Item& a, Item& b, Item& c) {
    Item* const choices[] = {&a, &b, &c};
    const bool rises = a < b;
    const bool is_b = rises == (b < c);
    return *choices[is_b + 2 * (!is_b & (rises == (a < c)))];
  }

  // Hoare's partition. The places at which its two searches would stop are marked first, and exchanged afterwards.
  [[gnu::always_inline]] size_t partition(std::span<Item> items) {
    std::swap(items[0], median_of(items[1], items[items.size() / 2], items.back()));
    const Word pivot = items[0].key;
    Stops* const stops = stops_.data();
    const size_t last_word = (items.size() - 1) / kBits;
    for (size_t word = 0; word <= last_word; ++word) {
      stops[word] = stops_among(&items[word * kBits], std::min(kBits, items.size() - word * kBits), pivot);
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
      const size_t high = high_word * kBits + std::countr_zero(highs);
      const size_t low = low_word * kBits + kBits - 1 - std::countr_zero(lows);
      if (high >= low) return std::min(high, last_low);
      std::swap(items[high], items[low]);
      highs &= highs - 1;
      lows &= lows - 1;
      last_low = low;
    }
  }

  std::vector<Item> spare_;
  std::vector<Word> starts_;
  std::vector<Stops> stops_;
};

}  // namespace rl
