#include "archive/loaded_source.h"

namespace rl {

LoadedSource::Names& LoadedSource::Grant::current() {
  thread_local Names operators;
  return operators;
}

bool is_trusted_with(const Site& site, const std::string& op) {
  const auto* loaded = dynamic_cast<const LoadedSource*>(site.source.get());
  return !loaded || (loaded->granted && loaded->granted->contains(op));
}

}  // namespace rl
