#pragma once

#include "python.h"
#include "script/namespace.h"

// Compiling Python's functions: the package finds their source, and their globals are resolved here.
namespace rl {

Value compile_function(nb::handle function, bool optimize);

// A top-level package, if the program has imported it.
Meaning loaded_package(Symbol name);

// What the names in a dict mean now.
Ref<Namespace> scope_namespace(nb::handle names);

// A cache of the Value for each Python function. An entry is valid while the function lives and keeps its code object.
const Value* find_compiled(nb::handle function);
Value remember_compiled(nb::handle function, Value value);
// The Python function that a Value was compiled from, or null.
nb::handle function_behind(const Value& value);

// "builtins::len" names one of Python's builtins.
const Operator& operator_for(const std::string& name, bool method);
// As operator_for, given the name that Python's `operator_of` returned for a function.
const Operator& operator_of_function(const std::string& name, bool method);

}  // namespace rl
