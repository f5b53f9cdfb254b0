#pragma once

#include "python.h"

// Strings and tuples cross as copies. A long one that holds only plain data is copied once, and not at each read.
namespace rl {

class Border;

Value text_to_value(nb::handle text);
// Exactly a tuple or a torch.Size, or of a class that `classify` calls a named tuple.
Value tuple_to_value(Border& border, nb::handle tuple, const Value& type, bool is_argument);
nb::object tuple_to_python(Border& border, const Value& tuple);
// Drops the copies of those that Python has no more use for.
void forget_unused_copies();

}  // namespace rl
