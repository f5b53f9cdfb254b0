#pragma once

#include "python.h"

// Decides which NumPy arrays are treated as tensors: those among the arguments, and those that compiled code has stored
// as tensors. Any other stays a NumPy object, with NumPy's methods; see runtime/arrays.h.
namespace rl {

class Border;

bool is_numpy_scalar(nb::handle object);

// Samples a list or a dict among the arguments for torch tensors or arrays, which decides the kind of the results.
void peek_at_argument(Border& border, nb::handle container);

void mark_as_tensor(nb::handle array);
bool is_marked_as_tensor(nb::handle array);
// The same for an array that stands for a tensor which requires grad.
void mark_as_leaf(nb::handle array);
bool is_marked_as_leaf(nb::handle array);

// The array's data as a tensor. Nothing if its dtype is not supported.
std::optional<Value> data_of_array(Border& border, nb::handle array);

}  // namespace rl
