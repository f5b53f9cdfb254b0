#include "tensor_attributes.h"

#include "border.h"
#include "host_objects.h"
#include "origin.h"
#include "runtime/operator.h"
#include "runtime/protocol.h"
#include "sealing.h"
#include "shared_weights.h"

namespace rl {
namespace {

nb::handle member_of_tensors(Symbol name) {
  return _PyType_Lookup(reinterpret_cast<PyTypeObject*>(Torch::get()->tensor_type.ptr()), python_name(name).ptr());
}

// A replay may be given a tensor of another class, such as a parameter.
std::optional<Value> class_of_original(const Value& tensor, Symbol /*name*/) {
  return in_python([&]() -> std::optional<Value> {
    if (!tensor.is_tensor() || tensor_behind(tensor)) return std::nullopt;
    const nb::handle origin = Border::current().tensors().origin_of(tensor.as_stored_tensor());
    return origin && is_torch_tensor(origin) ? std::optional(object_to_value(origin.type())) : std::nullopt;
  });
}

// Whether a tensor of the host's surely has no such attribute.
std::optional<Value> lacks_attribute(const Value& tensor, Symbol name) {
  return in_python([&]() -> std::optional<Value> {
    if (!tensor.is_tensor() || tensor_behind(tensor)) return std::nullopt;
    const nb::handle origin = Border::current().tensors().origin_of(tensor.as_stored_tensor());
    if (!origin || !is_torch_tensor(origin) || Border::current().has_stored_attributes(origin)) return std::nullopt;
    return Py_TYPE(origin.ptr())->tp_getattro == PyObject_GenericGetAttr && !class_member(origin, python_name(name)) &&
           !has_own_attributes(origin);
  });
}

}  // namespace

nb::handle TensorAttributes::object_of(const Value& tensor) const {
  if (const nb::handle lent = tensor_behind(tensor)) return lent;
  if (const auto known = shown_.find(tensor.identity()); known != shown_.end()) return known->second.second;
  const nb::handle origin = border_.tensors().origin_of(tensor.as_stored_tensor());
  return origin && is_torch_tensor(origin) ? origin : nb::handle();
}

std::optional<Value> TensorAttributes::find(const Value& tensor, Symbol name) {
  if (!tensor.is_tensor()) {
    if (may_run_loaded_code()) return std::nullopt;
    return in_python([&] { return python_attribute(border_.to_python(tensor), name); });
  }
  if (!Torch::get()) return std::nullopt;
  const nb::handle object = object_of(tensor);
  if (name == "__class__" && object && Watcher::current() && !may_run_loaded_code()) {
    if (std::optional<Value> type = ask_watched(tensor, name, class_of_original)) return type;
  }
  if (object && Watcher::current() && !member_of_tensors(name)) {
    const std::optional<Value> lacks = ask_watched(tensor, name, lacks_attribute);
    if (lacks && lacks->as_bool()) fail_as(kAttributeError, "'Tensor' object has no attribute '{}'", name);
  }
  if (object) Watcher::spoil_current();
  if (name == "__class__") {
    if (!object && !tensor.as_stored_tensor().impl()->is_parameter) return std::nullopt;
    const nb::handle type = object ? object.type() : nb::handle(Torch::get()->parameter_type);
    const Value found = (Watcher::Pause(), in_python([&] { return sealed_if_loaded(object_to_value(type)); }));
    return admit_to_watcher(found);
  }
  if (const nb::handle member = member_of_tensors(name)) {
    const bool is_method = PyCallable_Check(member.ptr()) != 0;
    const Operator& op = find_operator((is_method ? "aten::" : "attribute::") + name.text(),
                                       {.method = is_method, .from_file = may_run_loaded_code()});
    return is_method ? make_ref<BoundMethod>(tensor, op.as_callable()) : call(op.as_callable(), std::vector{tensor});
  }
  std::optional<Value> found;
  if (const Value* stored = object ? border_.stored_attribute(object, name) : nullptr) {
    found = *stored;
  } else if (object) {
    found = in_python([&]() -> std::optional<Value> {
      if (may_run_loaded_code()) {
        const nb::object data = border_function("data_attribute")(object, python_name(name));
        return nb::len(data) == 0 ? std::nullopt : std::optional(sealed_if_loaded(border_.to_value(data[0])));
      }
      const nb::handle member = class_member(object, python_name(name));
      return is_property(member) ? call(to_callable(member.attr("fget")), std::vector{tensor})
                                 : python_attribute(object, name);
    });
  }
  if (!found) fail_as(kAttributeError, "'Tensor' object has no attribute '{}'", name);
  return found;
}

bool TensorAttributes::set(const Value& tensor, Symbol name, const Value& value) {
  if (!border_.tensors().gives_torch() || member_of_tensors(name) || may_run_loaded_code()) return false;
  in_python([&] {
    const bool deletes = value.kind() == Value::Kind::Unbound;
    if (deletes || !object_of(tensor)) border_.settle();
    if (!object_of(tensor)) {
      shown_.try_emplace(tensor.identity(), tensor, border_.to_python(tensor));
      border_.settle();
    }
    deletes ? nb::delattr(object_of(tensor), python_name(name))
            : border_.store_attribute(object_of(tensor), name, value);
  });
  return true;
}

}  // namespace rl
