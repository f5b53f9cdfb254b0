#include "base/weak_set.h"

#include <mutex>
#include <unordered_map>

#include "base/os/process.h"

namespace rl {
namespace {

// One table for all sets, since an object has no room to say which it is in.
struct Members {
  Members();

  std::mutex mutex;
  std::unordered_map<const RefCounted*, WeakSet*> sets;
};

Members& members() {
  static auto& instance = *new Members;
  return instance;
}

Members::Members() {
  const auto unlock = [] { members().mutex.unlock(); };
  on_fork([] { members().mutex.lock(); }, unlock, unlock);
}

}  // namespace

WeakSet::~WeakSet() { take_all(); }

void WeakSet::forget(const RefCounted& object) {
  const std::lock_guard lock(members().mutex);
  if (const auto entry = members().sets.extract(&object)) --entry.mapped()->size_;
}

void WeakSet::add(const RefCounted& object) {
  const std::lock_guard lock(members().mutex);
  if (members().sets.try_emplace(&object, this).second) ++size_;
  object.is_in_weak_set_ = true;
}

std::vector<Ref<RefCounted>> WeakSet::take_all() {
  std::vector<Ref<RefCounted>> alive;
  const std::lock_guard lock(members().mutex);
  alive.reserve(size_);
  std::erase_if(members().sets, [&](const auto& entry) {
    if (entry.second != this) return false;
    // One that is on its way out keeps its mark, and so waits for the lock before it goes.
    if (entry.first->retain_if_alive()) {
      entry.first->is_in_weak_set_ = false;
      alive.emplace_back(const_cast<RefCounted*>(entry.first));
      entry.first->release();
    }
    return true;
  });
  size_ = 0;
  // A table that was once large would make each later walk slow.
  members().sets.rehash(0);
  return alive;
}

}  // namespace rl
