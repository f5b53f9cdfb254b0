#pragma once

#include "ir/operator.h"
#include "python.h"

// Which NumPy arrays stand for tensors. Those among the arguments do, and those that compiled code has stored for
// itself. Any other is NumPy's, with NumPy's methods, until a tensor operator gets it.
namespace rl {

class Border;

bool is_numpy_scalar(nb::handle object);

// Notes which kind of tensor a list or a dict among the arguments holds, by its first few items.
void peek_at_argument(Border& border, nb::handle container);

void mark_as_tensor(nb::handle array);
bool is_marked_as_tensor(nb::handle array);

// Turns arrays into tensors wherever PyTorch's result is the same for both. Whether there were any.
bool convert_arrays(Border& border, const Operator& op, Arguments arguments);

}  // namespace rl
