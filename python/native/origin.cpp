#include "origin.h"

#include "border.h"
#include "bound_names.h"
#include "class_memo.h"
#include "host_objects.h"

namespace rl {
namespace {

std::unordered_map<PyObject*, Object*>& live_objects() {
  static auto& objects = *new std::unordered_map<PyObject*, Object*>;
  return objects;
}

}  // namespace

Origin::Origin(nb::handle object, Object* owner) : object(nb::borrow(object)), owner_(owner) {
  live_objects()[object.ptr()] = owner;
}

Origin::~Origin() {
  if (const auto known = live_objects().find(object.ptr()); known != live_objects().end() && known->second == owner_) {
    live_objects().erase(known);
  }
}

Object* Origin::find(nb::handle object) {
  const auto known = live_objects().find(object.ptr());
  // Python's code may let this thread in while another is making or destroying the wrapper.
  return known == live_objects().end() || known->second->use_count() == 0 ? nullptr : known->second;
}

std::string HostFunction::name() const { return python_text(nb::getattr(object, "__name__", nb::repr(object))); }

Value HostFunction::call(Arguments arguments) {
  Value result = Border::current().call_host(object, arguments, why_, asked_);
  BoundNames::check_running();
  return result;
}

std::optional<Value> HostFunction::find_attribute(Symbol name) {
  return in_python([&] { return python_attribute(object, name); });
}

bool is_property(nb::handle member) {
  return member && Py_TYPE(member.ptr())->tp_descr_get == PyProperty_Type.tp_descr_get &&
         Py_TYPE(member.ptr())->tp_descr_set == PyProperty_Type.tp_descr_set;
}

nb::handle class_member(nb::handle object, nb::handle name) {
  return _PyType_Lookup(Py_TYPE(object.ptr()), name.ptr());
}

std::optional<Value> python_attribute(nb::handle object, Symbol name) {
  const nb::object found = nb::steal(PyObject_GetAttr(object.ptr(), python_name(name).ptr()));
  if (found.is_valid()) return Border::current().to_value(found);
  if (!PyErr_ExceptionMatches(PyExc_AttributeError)) throw nb::python_error();
  PyErr_Clear();
  return std::nullopt;
}

Ref<Callable> to_callable(nb::handle object) {
  return Ref<Callable>(Border::current().to_value(object).object_as<Callable>());
}

Ref<Callable> method_of_class(nb::handle type, Symbol name) {
  const nb::handle key = python_name(name);
  const nb::handle member = _PyType_Lookup(reinterpret_cast<PyTypeObject*>(type.ptr()), key.ptr());
  if (!member) return nullptr;
  // A fast path: each replay asks again how a Sequential is iterated.
  const bool is_plain = PyFunction_Check(member.ptr()) &&
                        (name == "__iter__" || name == "__len__" || name == "__getitem__") && Torch::get() &&
                        PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(type.ptr()),
                                         reinterpret_cast<PyTypeObject*>(Torch::get()->module_type.ptr())) != 0;
  if (name.text().starts_with("__") && !is_plain) {
    const Value method = memo_of_class(type, name, nullptr, [&]() -> Value {
      return to_callable(border_function("special_method")(type, key, member));
    });
    return Ref<Callable>(method.object_as<Callable>());
  }
  if (PyFunction_Check(member.ptr())) return to_callable(member);
  // A subclass of dict needs its inherited methods too, since having `keys` is what makes it a mapping. And so does any
  // whose instances the program may make: the copy of its class must not hold methods that are bound to a sample.
  auto* const raw = reinterpret_cast<PyTypeObject*>(type.ptr());
  const bool inherits = PyType_IsSubtype(raw, &PyDict_Type) != 0 || PyType_IsSubtype(raw, &PyList_Type) != 0;
  return inherits && Py_IS_TYPE(member.ptr(), &PyMethodDescr_Type) ? to_callable(member) : nullptr;
}

}  // namespace rl
