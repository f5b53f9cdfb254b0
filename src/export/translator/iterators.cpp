#include "export/translator/iterators.h"

namespace rl::translation {

void Iterators::track(const Value& iterator, std::span<const Value> sources) {
  tracked_.try_emplace(iterator.identity(), Tracked{iterator, builder_.region(), {sources.begin(), sources.end()}});
}

void Iterators::check_use(const Value& value) const {
  const auto entry = tracked_.find(value.identity());
  if (entry != tracked_.end() && !builder_.is_current(entry->second.region)) {
    obstruct("TorchScript cannot keep an iterator across a branch or a loop");
  }
}

void Iterators::invalidate(const Value& value) {
  const auto entry = tracked_.find(value.identity());
  if (entry == tracked_.end()) return;
  // No code will ever be in this region.
  entry->second.region = builder_.open_region(0);
  for (const Value& source : entry->second.sources) invalidate(source);
}

}  // namespace rl::translation
