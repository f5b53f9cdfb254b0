#pragma once

#include "python.h"
#include "script/namespace.h"

// Compiling Python's functions: the package finds their source, and their globals are resolved here.
namespace rl {

Value compile_function(nb::handle function, bool optimize);

// A top-level package, if the program has imported it.
Meaning loaded_package(Symbol name);

// What a function stands for is worked out once, and kept for as long as the function lives and keeps its code.
const Value* find_compiled(nb::handle function);
Value remember_compiled(nb::handle function, Value value);
// The Python function that stands behind such a value, if one does.
nb::handle function_behind(const Value& value);

// "builtins::len" names one of Python's builtins.
const Operator& operator_for(const std::string& name, bool method);
// The same for what `operator_of` has said of a function.
const Operator& operator_of_function(const std::string& name, bool method);

}  // namespace rl
