#include "graph/footprint.h"

namespace rl {
namespace {

// As most weights are. Whatever makes another storage over its memory flushes first.
bool is_alone(const Storage& storage) { return storage.buffer->use_count() == 1 && storage.buffer->is_ours(); }

}  // namespace

void Footprint::add(const Storage& storage) {
  if (is_alone(storage)) return;
  Run joined{storage.buffer->data(), &storage};
  const std::byte* end = joined.begin + storage.buffer->size();
  if (joined.begin == end) return;
  for (auto run = runs_.upper_bound(joined.begin); run != runs_.end() && run->second.begin < end;
       run = runs_.erase(run)) {
    joined = {std::min(joined.begin, run->second.begin), nullptr};
    end = std::max(end, run->first);
  }
  runs_[end] = joined;
}

bool Footprint::overlaps_another(const Storage& storage) const {
  if (runs_.empty() || is_alone(storage)) return false;
  const std::byte* const begin = storage.buffer->data();
  const std::byte* const end = begin + storage.buffer->size();
  const auto run = runs_.upper_bound(begin);
  return begin != end && run != runs_.end() && run->second.begin < end && run->second.only_member != &storage;
}

}  // namespace rl
