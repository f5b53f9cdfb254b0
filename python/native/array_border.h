#pragma once

#include "python.h"

// Which NumPy arrays stand for tensors. Those among the arguments do, and those that compiled code has stored for
// itself. Any other is NumPy's, with NumPy's methods; see runtime/arrays.h.
namespace rl {

class Border;

bool is_numpy_scalar(nb::handle object);

// Notes which kind of tensor a list or a dict among the arguments holds, by its first few items.
void peek_at_argument(Border& border, nb::handle container);

void mark_as_tensor(nb::handle array);
bool is_marked_as_tensor(nb::handle array);

// Nothing if its dtype is none of ours.
std::optional<Value> data_of_array(Border& border, nb::handle array);

}  // namespace rl
