#pragma once

#include "runtime/object.h"

// Numbers that belong to a library's type: NumPy's scalars, and PyTorch's layouts and memory formats, which TorchScript
// has as ints. Like a member of an IntEnum, one is a plain number to a tensor operator. It keeps its type for all else:
//
//   numpy.uint8(200) * 2      # numpy.uint8(144)
//   torch.tensor(numpy.float64(2)).dtype   # torch.float64
namespace rl {

// `type` is "torch.layout", "torch.memory_format", or such as "numpy.float32". Raises if it cannot hold the number.
Value typed_number(const Value& number, std::string_view type);
// Empty for any other value.
std::string_view number_type(const Value& value);
std::optional<DType> numpy_dtype(const Value& value);
// What a layout or a memory format is called in `torch`. Empty for any other value.
std::string_view torch_name(const Value& value);
// Nothing unless there is a layout or a memory format of that name.
std::optional<Value> torch_constant(std::string_view name);

// Python's operators where such numbers take part, by the rules of NumPy 2. Nothing for any other call.
std::optional<Value> typed_arithmetic(const Operator& op, Arguments arguments);

}  // namespace rl
