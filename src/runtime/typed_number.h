#pragma once

#include "runtime/object.h"

// Numbers that belong to a library's type: NumPy's scalars, and PyTorch's layouts, memory formats and schemes of
// quantization, which are ints in TorchScript. Like a member of an IntEnum, each is a plain number to a tensor
// operator, and keeps its type elsewhere:
//
//   numpy.uint8(200) * 2                   # numpy.uint8(144)
//   torch.tensor(numpy.float64(2)).dtype   # torch.float64
namespace rl {

// `type` is "torch.layout", "torch.memory_format", "torch.qscheme", or a name like "numpy.float32". Raises if it cannot
// hold the number.
Value typed_number(const Value& number, std::string_view type);
// The type name of a typed number. Empty for any other value.
std::string_view number_type(const Value& value);
std::optional<DType> numpy_dtype(const Value& value);
// What a layout, a memory format or a scheme is called in `torch`. Empty for any other value.
std::string_view torch_name(const Value& value);
// Nothing unless one of those has that name.
std::optional<Value> torch_constant(std::string_view name);

// Applies a Python operator to typed numbers, by the rules of NumPy 2. Nothing if the call is of any other kind.
std::optional<Value> typed_arithmetic(const Operator& op, Arguments arguments);

}  // namespace rl
