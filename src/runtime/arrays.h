#pragma once

#include "runtime/operator.h"

// A NumPy array that is no argument is an object with NumPy's methods. A tensor operator may still take its data, as in
// `torch.from_numpy(table)` or `x[order]`, and that needs no Python.
namespace rl {

// The attribute by which an array, or a saved copy of one, gives its data as a tensor.
inline constexpr const char* kArrayData = "__array_data__";
// And the one by which the host's gives a copy of itself.
inline constexpr const char* kArrayCopy = "__array_copy__";

bool is_array(const Value& value);
// Whether the operator may take an array at that place for a tensor, given whether another argument is one.
bool takes_array(const Operator& op, size_t place, bool meets_tensor);
// Whether it does so whatever the dtypes. In arithmetic, NumPy would promote them by rules of its own.
bool takes_any_array(const Operator& op);
// Turns arrays into tensors wherever PyTorch's result is the same for both. Whether there were any.
bool convert_arrays(const Operator& op, Arguments arguments);

}  // namespace rl
