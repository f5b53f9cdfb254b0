#pragma once

#include "python.h"
#include "runtime/value.h"

// Python's objects, classes and functions as our values, and the other way round.
namespace rl {

// For any object other than a number, a string, a tensor or a container. The same object gives the same Value, for as
// long as that Value lives.
Value object_to_value(nb::handle object);
nb::object object_to_python(const Value& value);
// Converts any value in mid-call. It flushes first if the value may hold a lazy tensor.
nb::object computed_to_python(const Value& value);
// The Python object that stands behind one of ours, if one does.
nb::handle origin_of(Object& object);
// Whether it is Python's, a function or a class: no call has made it, so Python can be shown it with no effect.
bool is_lasting(const Value& object);
// Whether its __dict__ holds anything.
bool has_own_attributes(nb::handle object);

}  // namespace rl
