#pragma once

#include <functional>
#include <optional>

#include "script/namespace.h"
#include "script/syntax.h"

namespace rl {

// The meaning of a global name or of a package's member, or nothing for any other expression.
using Resolver = std::function<std::optional<Meaning>(const Expr&)>;

// Desugars what lowering cannot handle: generators, generator expressions that are not consumed at once, and a `with`
// that may suppress an exception. Nested functions are simplified when they are lowered.
FunctionSyntax simplified(FunctionSyntax function, const Resolver& resolve);

}  // namespace rl
