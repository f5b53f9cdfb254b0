#include "foreign.h"

#include "border.h"
#include "host_objects.h"
#include "origin.h"
#include "runtime/operator.h"
#include "sealing.h"

namespace rl {
namespace {

// What Python's syntax asks of any object, and the operator that answers it.
constexpr std::pair<std::string_view, std::string_view> kSpecialMethods[] = {
    {"__bool__", "aten::Bool"}, {"__int__", "aten::Int"},     {"__index__", "aten::Int"}, {"__float__", "aten::Float"},
    {"__len__", "aten::len"},   {"__iter__", "aten::unbind"}, {"__eq__", "aten::eq"},     {"__abs__", "aten::abs"},
};

class TorchTensor final : public ForeignTensor {
 public:
  static std::unordered_map<PyObject*, TorchTensor*>& live() {
    static auto& tensors = *new std::unordered_map<PyObject*, TorchTensor*>;
    return tensors;
  }

  explicit TorchTensor(nb::handle tensor) : tensor(nb::borrow(tensor)) { live()[tensor.ptr()] = this; }
  ~TorchTensor() override { live().erase(tensor.ptr()); }

  std::string why_foreign() const override {
    const nb::object why = in_python([&] { return border_function("why_foreign")(tensor); });
    return why.is_none() ? "it has no memory of its own" : python_text(why);
  }
  std::string repr() const override {
    return in_python([&] { return python_text(nb::repr(tensor)); });
  }
  Value type() override {
    return in_python([&] { return sealed_if_loaded(object_to_value(tensor.type())); });
  }

  // Loaded code gets only data attributes, since others could lead to arbitrary Python objects (sealing.h).
  std::optional<Value> find_attribute(Symbol name) override {
    if (find_method(name)) return std::nullopt;
    return in_python([&]() -> std::optional<Value> {
      if (!may_run_loaded_code() && !name.text().starts_with("__")) return python_attribute(tensor, name);
      const nb::object found = border_function("data_attribute")(tensor, python_name(name));
      return nb::len(found) == 0 ? std::nullopt : std::optional(sealed_if_loaded(Border::current().to_value(found[0])));
    });
  }

  void set_attribute(Symbol name, Value value) override {
    if (name != "grad" && name != "data" && name != "requires_grad" && may_run_loaded_code()) {
      return ForeignTensor::set_attribute(name, value);
    }
    in_python([&] { nb::setattr(tensor, python_name(name), computed_to_python(value)); });
  }

  Ref<Callable> find_method(Symbol name) override {
    for (const auto& [special, op] : kSpecialMethods) {
      if (name == special && is_overridden(name) && !may_run_loaded_code()) {
        const std::string why = format("a subclass of Tensor changes what {} means", name);
        return make_ref<HostFunction>(class_member(tensor, python_name(name)), why, false);
      }
      if (name == special) return find_operator(op).as_callable();
    }
    const Operator& method = find_operator("aten::" + name.text(), {.method = true});
    if (name.text().starts_with('_')) {
      return name == "__format__" || name == "__reversed__" ? method.as_callable() : nullptr;
    }
    const nb::handle member = _PyType_Lookup(Py_TYPE(tensor.ptr()), python_name(name).ptr());
    return method.works_on_tensors() && member && PyCallable_Check(member.ptr()) ? method.as_callable() : nullptr;
  }

  bool is_overridden(Symbol name) const {
    const nb::handle key = python_name(name);
    return !class_member(tensor, key)
                .is(_PyType_Lookup(reinterpret_cast<PyTypeObject*>(Torch::get()->tensor_type.ptr()), key.ptr()));
  }

  nb::object tensor;
};

}  // namespace

Value foreign_tensor(nb::handle tensor) {
  const auto known = TorchTensor::live().find(tensor.ptr());
  return known == TorchTensor::live().end() ? make_ref<TorchTensor>(tensor) : Ref<TorchTensor>(known->second);
}

bool has_override(std::span<const Value> values, int depth) {
  return std::ranges::any_of(values, [&](const Value& value) {
    if (value.is_sequence()) return depth > 0 && has_override(value.items(), depth - 1);
    const nb::handle tensor = origin_of_foreign(value);
    return tensor && in_python([&] { return border_function("overrides_functions")(tensor).is(Py_True); });
  });
}

nb::handle origin_of_foreign(const Value& value) {
  const auto* foreign = value.object_as<TorchTensor>();
  return foreign ? nb::handle(foreign->tensor) : nb::handle();
}

}  // namespace rl
