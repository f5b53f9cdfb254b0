#pragma once

#include "python.h"
#include "runtime/value.h"

// Python's classes as our values.
namespace rl {

Value class_to_value(nb::handle type);
Value tuple_type_to_value(nb::handle type, nb::handle fields, nb::handle defaults);
// An alias such as List[int], for isinstance. `text` spells it as an annotation.
Value alias_to_value(nb::handle alias, std::string_view text);

}  // namespace rl
