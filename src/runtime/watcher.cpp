#include "runtime/watcher.h"

namespace rl {

Watcher*& Watcher::current() {
  thread_local Watcher* watcher = nullptr;
  return watcher;
}

}  // namespace rl
