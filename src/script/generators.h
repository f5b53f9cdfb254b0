#pragma once

#include "script/syntax.h"

namespace rl {

// The first parameter of a generator's step.
inline constexpr std::string_view kSentParameter = "sent__";

bool is_generator(const FunctionSyntax& function);

// Turns a generator's body into a nested function, its step, that runs from one `yield` to the next. The variables live
// in the outer function, and one of them says which `yield` to go on from. No `with` may hold a `yield`.
void rewrite_generator(FunctionSyntax& function);

}  // namespace rl
