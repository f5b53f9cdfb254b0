#pragma once

#include <optional>
#include <string_view>

#include "runtime/containers.h"
#include "runtime/type.h"

namespace rl {

// An operator's signature, written much as PyTorch writes it:
//
//   conv2d(Tensor input, Tensor weight, Tensor? bias=None, int[2] stride=1, *, str mode="zeros") -> Tensor
//
// The name is in aten:: unless it says otherwise. The types are Tensor, Scalar, Operand (either of those), int, float,
// bool, str, ScalarType, Device, slice, range, list, tuple, dict, set, Any and NoneType, with `?` for optional and
// `[]` for a list or a tuple. PackedLinear, PackedConv2d, PackedConv3d, PackedEmbedding and PackedCell are the kinds of
// PackedWeights. `int[N]` also takes one int, and repeats it. A closing `...` takes any further
// positional arguments. `self` may be passed as `input`, and `dim` as `axis`.
// A last argument `dict? kwargs=None` takes all the keywords.
// A result `(Tensor values, Tensor indices)` is a named tuple, and `(int...)` is a tuple that TorchScript sees as a
// list.
//
// It reads PyTorch's own schemas as well, for saving. There `Tensor(a!)` is an argument that is written, a type that we
// lack is a Class with that name, and a default that is no literal has no value.
struct Schema {
  struct Argument {
    Symbol name;
    Type type;
    int repeats = 0;
    bool keyword_only = false;
    bool has_default = false;
    bool is_written = false;
    std::optional<Value> fallback;
  };

  explicit Schema(std::string_view text);

  std::string_view text;
  std::vector<Argument> arguments;
  size_t positional_count = 0;
  bool variadic = false;
  bool is_runnable = true;  // it has only our own types, and a value for each default
  Type result;
  Ref<TupleType> result_fields;
};

// The qualified name that a schema's text starts with.
std::string schema_name(std::string_view text);

// Whether a value may be passed for a type. Leniently, a tensor of one element also stands for its number.
bool accepts(const Type& type, const Value& value, bool lenient);

}  // namespace rl
