#pragma once

#include <functional>
#include <optional>

#include "script/namespace.h"
#include "script/syntax.h"

namespace rl {

// The meaning of a global name or of a package's member, or nothing for any other expression.
using Resolver = std::function<std::optional<Meaning>(const Expr&)>;

// Rewrites in simpler syntax what lowering cannot take: generators, generator expressions that are not used up on the
// spot, and a `with` that may suppress an exception. Nested functions are left for their own turn.
FunctionSyntax simplified(FunctionSyntax function, const Resolver& resolve);

}  // namespace rl
