#pragma once

#include "base/source.h"

namespace rl {

// The source of code that came from a file. That code is not trusted with the host's objects.
struct LoadedSource final : Source {
  using Source::Source;
};

}  // namespace rl
