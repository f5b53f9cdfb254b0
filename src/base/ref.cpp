#include "base/ref.h"

#include <vector>

#include "base/weak_set.h"

namespace rl {

// Beyond some depth, objects wait until the outermost one is gone, so that a long chain cannot use up the stack.
void RefCounted::destroy() const {
  constexpr int kMostNested = 64;
  thread_local struct {
    int depth;
    std::vector<const RefCounted*>* waiting;
  } state{};
  if (WeakSet::is_in_any(*this)) WeakSet::forget(*this);
  if (state.depth >= kMostNested) {
    state.waiting->push_back(this);
    return;
  }
  std::vector<const RefCounted*> waiting;
  if (state.depth++ == 0) state.waiting = &waiting;
  delete this;
  while (!waiting.empty()) {
    const RefCounted* next = waiting.back();
    waiting.pop_back();
    delete next;
  }
  --state.depth;
}

}  // namespace rl
