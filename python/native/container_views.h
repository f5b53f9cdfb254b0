#pragma once

#include "python.h"

namespace rl {

// From now on the list, the dict or the set is a view of Python's, in this call and in any later one.
// One that compiled code has made keeps its `id`.
void make_view(const Value& container, nb::handle object, bool was_ours);
// Null unless the value is such a view.
nb::handle viewed_by(const Value& container);

}  // namespace rl
