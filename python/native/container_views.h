#pragma once

#include "python.h"

namespace rl {

// From now on the list, the dict or the set is a view of Python's, in this call and in any later one.
void make_view(const Value& container, nb::handle object);
// Null unless the value is such a view.
nb::handle viewed_by(const Value& container);

}  // namespace rl
