#pragma once

#include "python.h"

// Strings and tuples are converted by copying. The copy of a long one that holds only plain data is cached.
namespace rl {

class Border;

Value text_to_value(nb::handle text);
// `tuple` is exactly a tuple or a torch.Size, or of a class that `classify` calls a named tuple.
Value tuple_to_value(Border& border, nb::handle tuple, const Value& type, bool is_argument);
nb::object tuple_to_python(Border& border, const Value& tuple);
// Drops the cached copies whose originals only the cache still references.
void forget_unused_copies();

}  // namespace rl
