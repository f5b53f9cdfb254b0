#pragma once

#include "python.h"
#include "runtime/value.h"

// Python's objects, classes and functions as our values, and the other way round.
namespace rl {

// For whatever is no number, string, tensor or container. An object has one value for as long as that value lives.
Value object_to_value(nb::handle object);
nb::object object_to_python(const Value& value);
// Any value, in the middle of a call: a lazy tensor has no memory for Python to hold.
nb::object computed_to_python(const Value& value);
// The Python object that stands behind one of ours, if one does.
nb::handle origin_of(Object& object);
// Whether its __dict__ holds anything.
bool has_own_attributes(nb::handle object);

}  // namespace rl
