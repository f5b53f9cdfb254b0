#pragma once

#include "script/namespace.h"
#include "script/syntax.h"

namespace rl {

// Turns a function's syntax into SSA. An undefined name raises here. Anything else that we cannot do becomes an
// instruction that raises when it is reached.
Function lower_function(const FunctionSyntax& syntax, Namespace& globals, Dialect dialect = {}, bool is_method = false);

// A function of no arguments that returns the expression's value.
Function lower_expression(const Ref<const Source>& source, const Expr& expr, Namespace& globals, Dialect dialect = {});

// The function as source that means the same.
std::string to_source(const Function& function, std::span<const Value> defaults = {});

}  // namespace rl
