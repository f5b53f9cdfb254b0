#include "export/walk_guard.h"

#include <unordered_set>

#include "export/script_types.h"
#include "runtime/containers.h"

namespace rl {
namespace {

// The budget for repeated visits: a fixed amount, and more for each distinct item.
constexpr int64_t kFreeRepeats = 1 << 16;
constexpr int64_t kRepeatsPerItem = 16;

struct Walk {
  int depth = 0;
  int64_t repeats_left = 0;
  std::unordered_set<const void*> seen;
};

thread_local Walk walk;

int64_t item_count(const Value& part) {
  return part.is_sequence() ? std::ssize(part.items()) : part.is_dict() ? std::ssize(part.as_dict().entries()) : 0;
}

}  // namespace

WalkGuard::WalkGuard(const Value& part) {
  if (walk.depth == 0) walk.repeats_left = kFreeRepeats;
  const int64_t items = item_count(part);
  const bool is_new = walk.depth == 0 || items == 0 || walk.seen.insert(part.identity()).second;
  walk.repeats_left += is_new ? items * kRepeatsPerItem : -items;
  if (walk.repeats_left < 0) obstruct("a value holds the same containers too many times over");
  ++walk.depth;
}

WalkGuard::~WalkGuard() {
  if (--walk.depth == 0 && !walk.seen.empty()) walk = {};
}

}  // namespace rl
