#include <cstring>

#include "call.h"
#include "text.h"

namespace rushlight::cli {
namespace {

using Kind = Value::Kind;

template <class T>
Tensor tensor_of(T number, DType dtype) {
  Tensor tensor = Tensor::zeros(dtype, {});
  std::memcpy(tensor.data(), &number, sizeof(number));
  return tensor;
}

std::optional<Tensor> as_array(const Value& value) {
  switch (value.kind()) {
    case Kind::Tensor: return value.to_tensor();
    case Kind::Bool: return tensor_of(value.to_bool(), DType::Bool);
    case Kind::Int: return tensor_of(value.to_int(), DType::Int64);
    case Kind::Float: return tensor_of(value.to_double(), DType::Float64);
    default: return std::nullopt;
  }
}

Tensor only_array(const Value& result) {
  if (std::optional<Tensor> array = as_array(result)) return *array;
  const std::string start = "a .npy file holds one tensor or number, but the result is ";
  const Kind kind = result.kind();
  const char* many = kind == Kind::List    ? "a list"
                     : kind == Kind::Tuple ? "a tuple"
                     : kind == Kind::Dict  ? "a dict"
                                           : "";
  if (*many) throw std::runtime_error(start + many + "; write it to a .npz file");
  throw std::runtime_error(start + result.repr() + "; leave out -o to print it");
}

// An array is named by the keys and indices that lead to it. At the top, an index is written as numpy.savez writes it.
void gather_arrays(const Value& value, const std::string& path, int depth, NamedTensors& arrays) {
  if (depth > kMaxDepth) throw std::runtime_error("the result nests too deeply");
  const std::string name = depth == 0 ? "arr_0" : path;
  if (std::optional<Tensor> array = as_array(value)) {
    arrays.emplace_back(name, *array);
  } else if (value.kind() == Kind::List || value.kind() == Kind::Tuple) {
    size_t index = 0;
    for (const Value& item : value.items()) {
      gather_arrays(item, (depth == 0 ? "arr_" : path + ".") + std::to_string(index++), depth + 1, arrays);
    }
  } else if (value.kind() == Kind::Dict) {
    for (const auto& [key, item] : value.entries()) {
      gather_arrays(item, (depth == 0 ? "" : path + ".") + key_text(key), depth + 1, arrays);
    }
  } else if (value.kind() != Kind::None) {
    throw std::runtime_error("a .npz file holds tensors and numbers, but " + name + " is " + value.repr() +
                             "; leave out -o to print the result");
  }
}

Value with_gradients(const Value& result, const std::string& wanted, const std::vector<Tensor>& leaves) {
  NamedTensors arrays;
  gather_arrays(result, "", 0, arrays);
  std::string names;
  for (const auto& [name, array] : arrays) {
    names += (names.empty() ? "" : ", ") + name;
    if (name != wanted) continue;
    const std::vector<Tensor> gradients = grad(array, leaves);
    return Value::dict({{"result", result}, {"gradients", Value::list({gradients.begin(), gradients.end()})}});
  }
  throw std::runtime_error("the result has no array named " + wanted + "; it has " + (names.empty() ? "none" : names));
}

}  // namespace

Answer run_command(const Request& request) {
  const bool writes_npz = request.output && has_extension(*request.output, ".npz");
  if (request.compress && !writes_npz) throw std::invalid_argument("--compress needs -o with a .npz file");
  const Literals arguments = read_arguments(request);
  if (request.grad_of && arguments.leaves.empty()) {
    throw std::invalid_argument("--grad-of needs an argument that requires grad, such as grad:x.npy");
  }
  Value result = prepare_call(load(request.model, request.device), request, arguments)();
  if (request.grad_of) result = with_gradients(result, *request.grad_of, arguments.leaves);
  if (!request.output) return {Value::dict({{"result", result}}), request.json ? "" : result.repr() + '\n'};
  if (writes_npz) {
    NamedTensors arrays;
    gather_arrays(result, "", 0, arrays);
    save_npz(*request.output, arrays, request.compress);
  } else {
    save_npy(*request.output, only_array(result));
  }
  return {Value::dict({{"output", *request.output}}), ""};
}

}  // namespace rushlight::cli
