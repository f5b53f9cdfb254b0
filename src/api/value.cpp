#include "api/access.h"
#include "autograd/tape.h"
#include "runtime/complex.h"
#include "runtime/containers.h"
#include "runtime/protocol.h"
#include "runtime/quantized.h"

namespace rushlight {

using detail::Access;
using detail::guarded;

Value::Value(double number) : Value(Access::wrap<Value>(number)) {}

Value::Value(std::string text) : Value(Access::wrap<Value>(std::move(text))) {}

Value::Value(const char* text) : Value(text ? Value(std::string(text)) : Value()) {}

Value::Value(const Tensor& tensor) : Value(Access::wrap<Value>(Access::unwrap(tensor))) {}

Value::Value(const Module& module) : Value(Access::wrap<Value>(Access::unwrap(module))) {}

Value Value::from_bool(bool truth) { return Access::wrap<Value>(truth); }

Value Value::from_int(int64_t number) { return Access::wrap<Value>(number); }

Value Value::list(const std::vector<Value>& items) {
  return Access::wrap<Value>(rl::Value::list(detail::unwrap_all(items)));
}

Value Value::tuple(const std::vector<Value>& items) {
  return Access::wrap<Value>(rl::Value::tuple(detail::unwrap_all(items)));
}

Value Value::named_tuple(const std::string& name, const std::vector<std::pair<std::string, Value>>& fields) {
  return guarded([&] {
    std::vector<rl::Symbol> names;
    std::vector<rl::Value> items;
    for (const auto& [field, item] : fields) {
      names.emplace_back(field);
      items.push_back(Access::unwrap(item));
    }
    return Access::wrap<Value>(rl::Value::tuple(std::move(items), rl::make_ref<rl::TupleType>(name, std::move(names))));
  });
}

Value Value::dict(const std::vector<std::pair<Value, Value>>& entries) {
  return guarded([&] {
    const rl::Value dict = rl::Value::dict();
    for (const auto& [key, item] : entries) dict.as_dict().set(Access::unwrap(key), Access::unwrap(item));
    return Access::wrap<Value>(dict);
  });
}

Value::Kind Value::kind() const {
  using Own = rl::Value::Kind;
  switch (Access::unwrap(*this).kind()) {
    case Own::None: return Kind::None;
    case Own::Bool: return Kind::Bool;
    case Own::Int: return Kind::Int;
    case Own::Float: return Kind::Float;
    case Own::Str: return Kind::String;
    case Own::Tensor: return Kind::Tensor;
    case Own::List: return Kind::List;
    case Own::Tuple: return Kind::Tuple;
    case Own::Dict: return Kind::Dict;
    default: return detail::module_in(Access::unwrap(*this)) ? Kind::Module : Kind::Other;
  }
}

std::string Value::type_name() const {
  return guarded([&] { return rl::type_name(Access::unwrap(*this)); });
}

bool Value::to_bool() const { return to_int() != 0; }

int64_t Value::to_int() const {
  return guarded([&] { return Access::unwrap(*this).as_int(); });
}

double Value::to_double() const {
  return guarded([&] { return Access::unwrap(*this).as_float(); });
}

std::string Value::to_string() const {
  return guarded([&] { return Access::unwrap(*this).as_str(); });
}

Tensor Value::to_tensor() const {
  const rl::Tensor tensor = guarded([&] { return Access::unwrap(*this).as_stored_tensor(); });
  // The caller reads memory, which must hold the values themselves.
  if (is_quantized(tensor)) return Access::wrap<Tensor>(detail::run_on_engine([&] { return dequantized(tensor); }));
  if (domain_of(tensor) != rl::Domain::Conjugate) return Access::wrap<Tensor>(tensor);
  return Access::wrap<Tensor>(detail::run_on_engine([&] {
    const rl::GradModeScope mode(tensor.requires_grad());
    return joined(parts_of(tensor));
  }));
}

Module Value::to_module() const {
  guarded([&] { detail::own_module(Access::unwrap(*this)); });
  return Access::wrap<Module>(Access::unwrap(*this));
}

std::vector<Value> Value::items() const {
  return guarded([&] {
    std::vector<Value> items;
    for (const rl::Value& item : Access::unwrap(*this).items()) items.push_back(Access::wrap<Value>(item));
    return items;
  });
}

std::vector<std::pair<Value, Value>> Value::entries() const {
  return guarded([&] {
    std::vector<std::pair<Value, Value>> entries;
    for (const auto& [key, item] : Access::unwrap(*this).as_dict().entries()) {
      entries.emplace_back(Access::wrap<Value>(key), Access::wrap<Value>(item));
    }
    return entries;
  });
}

std::string Value::repr() const {
  return detail::run_on_engine([&] { return rl::repr(Access::unwrap(*this)); }).as_str();
}

}  // namespace rushlight
