#include "plan/memory.h"

#include <algorithm>
#include <map>

#include "base/buffer.h"
#include "base/shape.h"

namespace rl {
namespace {

class FreeList {
 public:
  // The smallest gap that fits, or else the end.
  int64_t take(int64_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end()) return std::exchange(end_, end_ + bytes);
    const auto [offset, size] = *best;
    gaps_.erase(best);
    if (size > bytes) gaps_[offset + bytes] = size - bytes;
    return offset;
  }

  void give(int64_t offset, int64_t bytes) {
    if (const auto next = gaps_.extract(offset + bytes)) bytes += next.mapped();
    const auto after = gaps_.lower_bound(offset);
    const auto before = after == gaps_.begin() ? gaps_.end() : std::prev(after);
    if (before != gaps_.end() && before->first + before->second == offset) {
      offset = before->first;
      bytes += before->second;
      gaps_.erase(before);
    }
    if (offset + bytes == end_) {
      end_ = offset;
    } else {
      gaps_[offset] = bytes;
    }
  }

  int64_t end() const { return end_; }

 private:
  std::map<int64_t, int64_t> gaps_;  // sizes by offset
  int64_t end_ = 0;
};

}  // namespace

Arena plan_memory(std::span<const Lifetime> lifetimes, std::span<const Lifetime> donors) {
  // Donors get negative offsets, with a gap between each and the next so that they never merge.
  constexpr int64_t kDonorSpan = int64_t{1} << 40;
  enum Kind : uint8_t { kBirth, kDeath, kDonation };
  std::vector<std::tuple<int, Kind, size_t>> events;
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    events.insert(events.end(), {{lifetimes[i].first, kBirth, i}, {lifetimes[i].last, kDeath, i}});
  }
  for (size_t i = 0; i < donors.size(); ++i) events.emplace_back(donors[i].last, kDonation, i);
  std::ranges::sort(events);
  std::vector<int64_t> offsets(lifetimes.size());
  Arena arena;
  FreeList free;
  for (const auto& [step, kind, i] : events) {
    if (kind == kDonation) {
      const int64_t bytes = std::min(donors[i].bytes, kDonorSpan / 2) / Buffer::kAlignment * Buffer::kAlignment;
      if (bytes > 0) free.give(-kDonorSpan * static_cast<int64_t>(i + 1), bytes);
    } else if (const int64_t bytes = round_up(lifetimes[i].bytes, Buffer::kAlignment); kind == kDeath) {
      free.give(offsets[i], bytes);
    } else {
      offsets[i] = free.take(bytes);
      arena.bytes = std::max(arena.bytes, free.end());
    }
  }
  for (const int64_t offset : offsets) {
    const int64_t spans = offset < 0 ? ceil_div(-offset, kDonorSpan) : 0;
    arena.places.push_back({static_cast<int>(spans) - 1, offset + spans * kDonorSpan});
  }
  return arena;
}

}  // namespace rl
