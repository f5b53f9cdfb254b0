#pragma once

#include "script/syntax.h"

namespace rl {

// The first parameter of a generator's step.
inline constexpr std::string_view kSentParameter = "sent__";

bool is_generator(const FunctionSyntax& function);

// Rewrites a generator as a function that makes a closure, its "step", which runs from one `yield` to the next. The
// variables move to the outer function, with a state variable that says which `yield` to resume at. Any `with` that
// contains a `yield` must have been expanded already (simplify.h).
void rewrite_generator(FunctionSyntax& function);

}  // namespace rl
