#include "graph/constant_life.h"

#include <mutex>
#include <vector>

#include "base/os/process.h"

namespace rl {
namespace {

struct Watches {
  Watches();

  std::mutex mutex;
  std::vector<const std::function<void(const void*)>*> callbacks;
};

Watches& watches() {
  static auto& instance = *new Watches;
  return instance;
}

// A fork waits for the callbacks, so that the child inherits none of their locks.
Watches::Watches() {
  const auto unlock = [] { watches().mutex.unlock(); };
  on_fork([] { watches().mutex.lock(); }, unlock, unlock);
}

struct ConstantLife {
  ~ConstantLife() {
    const std::lock_guard lock(watches().mutex);
    for (const auto* callback : watches().callbacks) (*callback)(this);
  }
};

}  // namespace

std::shared_ptr<const void> make_constant_life() { return std::make_shared<ConstantLife>(); }

ConstantWatch::ConstantWatch(std::function<void(const void*)> on_end) : on_end_(std::move(on_end)) {
  const std::lock_guard lock(watches().mutex);
  watches().callbacks.push_back(&on_end_);
}

ConstantWatch::~ConstantWatch() {
  const std::lock_guard lock(watches().mutex);
  std::erase(watches().callbacks, &on_end_);
}

}  // namespace rl
