#pragma once

#include <functional>

#include "export/translator/builder.h"
#include "ir/function.h"

namespace rl::translation {

// A path through the saved code that has reached a terminator, such as a Yield or a Return, and can still be added to.
struct Exit {
  Op kind;
  InsertionPoint point;
  Values values;
};

// The ways out of a piece of the program. A path that raises has none.
using Exits = std::vector<Exit>;
// Translates a piece of the program at the builder's insertion point.
using Path = std::function<Exits()>;

// Thrown once the current path has been ended by code that raises.
struct DeadEnd {};

}  // namespace rl::translation
