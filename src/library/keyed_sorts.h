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
    high_places_.resize(items.size() + 1);
    low_places_.resize(items.size() + 1);
    sort_to_depth(items, 2 * (static_cast<int>(std::bit_width(items.size())) - 1));
  }

 private:
  static constexpr size_t kShortRun = 16;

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

  // A radix sort from the lowest digit, over as many bits as the keys differ in.
  void sort_by_digits(std::span<Item> items) {
    const auto [least, greatest] = std::ranges::minmax(items, {}, &Item::key);
    const auto bits = static_cast<int>(std::bit_width(static_cast<Word>(greatest.key - least.key)));
    if (bits == 0) return;
    const int widest = items.size() < 4096 ? 8 : 11;
    const int passes = (bits + widest - 1) / widest;
    const int width = (bits + passes - 1) / passes;
    spare_.resize(items.size());
    std::span<Item> from = items;
    std::span<Item> to = spare_;
    for (int shift = 0; shift < bits; shift += width, std::swap(from, to)) {
      const auto digit = [shift, base = least.key, mask = (Word{1} << width) - 1](const Item& item) {
        return (item.key - base) >> shift & mask;
      };
      starts_.assign((size_t{1} << width) + 1, 0);
      for (const Item& item : from) ++starts_[digit(item) + 1];
      std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
      for (const Item& item : from) to[starts_[digit(item)]++] = item;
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

  // Hoare's partition. The places at which its two searches would stop are listed first, and exchanged afterwards.
  size_t partition(std::span<Item> items) {
    std::swap(items[0], median_of(items[1], items[items.size() / 2], items.back()));
    const Word pivot = items[0].key;
    Word* const highs = high_places_.data();
    Word* const lows = low_places_.data() + 1;
    size_t high_count = 0;
    size_t low_count = 0;
    for (size_t place = 1; place < items.size(); ++place) {
      const Word key = items[place].key;
      highs[high_count] = lows[low_count] = static_cast<Word>(place);
      high_count += key >= pivot ? 1 : 0;
      low_count += key <= pivot ? 1 : 0;
    }
    auto last_low = static_cast<Word>(items.size());
    highs[high_count] = last_low;
    const Word* high = highs;
    for (const Word* low = lows + low_count - 1; *high < *low; ++high, --low) {
      std::swap(items[*high], items[*low]);
      last_low = *low;
    }
    return std::min(*high, last_low);
  }

  std::vector<Item> spare_;
  std::vector<Word> starts_;
  std::vector<Word> high_places_;
  std::vector<Word> low_places_;  // its first is 0, which ends the search
};

}  // namespace rl
