#include "run.h"

#include <cstring>
#include <iostream>

#include "literal.h"
#include "npy.h"

namespace rushlight::cli {
namespace {

Value read_argument(const std::string& text) {
  if (text.ends_with(".npy")) return read_npy(text);
  try {
    return parse_literal(text);
  } catch (const std::exception& error) {
    throw std::invalid_argument("cannot read the argument " + text + ": " + error.what());
  }
}

template <class T>
Tensor tensor_of(T number, DType dtype) {
  Tensor tensor = Tensor::zeros(dtype, {});
  std::memcpy(tensor.data(), &number, sizeof(number));
  return tensor;
}

Tensor as_array(const Value& result) {
  std::string what;
  switch (result.kind()) {
    case Value::Kind::Tensor: return result.to_tensor();
    case Value::Kind::Bool: return tensor_of(result.to_bool(), DType::Bool);
    case Value::Kind::Int: return tensor_of(result.to_int(), DType::Int64);
    case Value::Kind::Float: return tensor_of(result.to_double(), DType::Float64);
    case Value::Kind::List: what = "a list"; break;
    case Value::Kind::Tuple: what = "a tuple"; break;
    case Value::Kind::Dict: what = "a dict"; break;
    default: what = result.repr();
  }
  throw std::runtime_error("a .npy file holds one tensor or number, but the result is " + what +
                           "; leave out -o to print it");
}

}  // namespace

void run(const RunRequest& request) {
  std::vector<Value> arguments;
  arguments.reserve(request.arguments.size());
  for (const std::string& text : request.arguments) arguments.push_back(read_argument(text));
  const Module model = load(request.model);
  const Value result = request.method ? model.run_method(*request.method, arguments) : model(arguments);
  if (request.output) return write_npy(*request.output, as_array(result));
  if (!(std::cout << result.repr() << '\n' << std::flush)) throw std::runtime_error("cannot print the result");
}

}  // namespace rushlight::cli
