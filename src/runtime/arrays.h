#pragma once

#include "runtime/operator.h"

// A NumPy array that is not an argument of the outermost call stays an object with NumPy's methods. A tensor operator
// can still read its data without calling Python, as in `torch.from_numpy(table)` or `x[order]`.
namespace rl {

// The attribute by which an array, or a saved copy of one, gives its data as a tensor.
inline constexpr const char* kArrayData = "__array_data__";
// The attribute by which an array of the host's gives a copy of itself.
inline constexpr const char* kArrayCopy = "__array_copy__";

bool is_array(const Value& value);
// Whether the operator may treat an array at argument `place` as a tensor, given whether another argument is one.
bool takes_array(const Operator& op, size_t place, bool meets_tensor);
// Whether the operator treats an array of any dtype as a tensor. Arithmetic does not, as NumPy promotes differently.
bool takes_any_array(const Operator& op);
// Replaces arrays by tensors wherever that leaves PyTorch's result unchanged. Returns whether it replaced any.
bool convert_arrays(const Operator& op, Arguments arguments);

}  // namespace rl
