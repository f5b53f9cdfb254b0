#include "ops/define.h"

namespace rl {

Tensor unbox(const Value& value, As<Tensor> /*as*/) { return value.is_none() ? Tensor() : value.as_tensor(); }

Operand unbox(const Value& value, As<Operand> /*as*/) {
  return value.is_tensor() ? Operand(value.as_tensor()) : Operand(value.as_scalar());
}

Scalar unbox(const Value& value, As<Scalar> /*as*/) {
  return value.is_tensor() ? value.as_tensor().item() : value.as_scalar();
}

int64_t unbox(const Value& value, As<int64_t> /*as*/) {
  return value.is_tensor() ? value.as_tensor().item().to_int() : value.as_int();
}

double unbox(const Value& value, As<double> /*as*/) { return unbox(value, As<Scalar>()).to_double(); }

Dims unbox(const Value& value, As<Dims> /*as*/) {
  Dims dims;
  for (const Value& item : value.items()) dims.push_back(unbox(item, As<int64_t>()));
  return dims;
}

Value box(const Dims& dims) { return Value::tuple({dims.begin(), dims.end()}); }

Value box(const std::vector<Tensor>& tensors) { return Value::tuple({tensors.begin(), tensors.end()}); }

Definition::Definition(const char* text, Erased erased, decltype(invoke) invoker, size_t count, Traits given)
    : Implementation{text, erased, invoker, count, given} {}

Operators::Operators(std::initializer_list<Definition> definitions, std::source_location place) {
  for (const Definition& definition : definitions) register_operator(definition, place);
}

}  // namespace rl
