#include "host_objects.h"

#include "border.h"
#include "functions.h"
#include "ir/exceptions.h"
#include "ir/protocol.h"
#include "outlines.h"
#include "vm/instance.h"

namespace rl {
namespace {

std::unordered_map<PyObject*, Object*>& live_objects() {
  static auto& objects = *new std::unordered_map<PyObject*, Object*>;
  return objects;
}

// The part of one of our objects that stands for one of Python's.
struct Origin {
  Origin(nb::handle object, Object* owner) : object(nb::borrow(object)) { live_objects()[object.ptr()] = owner; }
  Origin(const Origin&) = delete;
  Origin& operator=(const Origin&) = delete;
  virtual ~Origin() { live_objects().erase(object.ptr()); }

  nb::object object;
};

nb::handle name_of(const char* name) { return python_name(Symbol(name)); }

nb::handle class_member(nb::handle object, nb::handle name) {
  return _PyType_Lookup(Py_TYPE(object.ptr()), name.ptr());
}

Ref<Callable> as_callable(const Value& value) { return Ref<Callable>(value.object_as<Callable>()); }

std::optional<Value> python_attribute(nb::handle object, Symbol name) {
  const nb::object found = nb::steal(PyObject_GetAttr(object.ptr(), python_name(name).ptr()));
  if (found.is_valid()) return Border::current().to_value(found);
  if (!PyErr_ExceptionMatches(PyExc_AttributeError)) throw nb::python_error();
  PyErr_Clear();
  return std::nullopt;
}

bool is_property(nb::handle member) { return member && Py_TYPE(member.ptr()) == &PyProperty_Type; }

// A function that only Python can run.
class HostFunction : public Callable, public Origin {
 public:
  HostFunction(nb::handle object, std::string why, bool asked)
      : Origin(object, this), why_(std::move(why)), asked_(asked) {}

  std::string name() const override { return python_text(nb::getattr(object, "__name__", nb::repr(object))); }
  Value call(Arguments arguments) override { return Border::current().call_host(object, arguments, why_, asked_); }
  std::string host_reason() const override { return why_; }
  std::optional<Value> find_attribute(Symbol name) override {
    return in_python([&] { return python_attribute(object, name); });
  }

 private:
  std::string why_;
  bool asked_;
};

// Any instance. Its attributes stay in Python, and its methods are compiled when they are first called.
class HostObject final : public Object, public Origin {
 public:
  explicit HostObject(nb::handle object) : Origin(object, this) {
    const Torch* torch = Torch::get();
    is_module_ = torch && PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(torch->module_type.ptr()));
    dict_ = nb::steal(PyObject_GenericGetDict(object.ptr(), nullptr));
    if (!dict_.is_valid()) PyErr_Clear();
  }

  std::string type_name() const override { return python_text(object.type().attr("__name__")); }
  std::string repr() const override {
    return in_python([&] { return python_text(nb::repr(object)); });
  }
  Value type() override {
    return in_python([&] { return object_to_value(object.type()); });
  }

  std::optional<Value> find_attribute(Symbol name) override {
    return in_python([&]() -> std::optional<Value> {
      Border& border = Border::current();
      const nb::handle key = python_name(name);
      const nb::handle member = class_member(object, key);
      if (!is_property(member)) {
        if (const Value* stored = border.stored_attribute(object, name)) return *stored;
        if (is_module_ && (name == "_buffers" || name == "_parameters" || name == "_modules")) {
          border.settle_stores(object);
        }
        if (const nb::handle own = own_attribute(key)) return border.to_value(own);
        if (member && PyFunction_Check(member.ptr())) return std::nullopt;
        if (name == "__dict__") border.settle_stores(object);
      }
      // The user's code must not run behind our back, where it would miss pending writes.
      if (const Ref<Callable> getter = find_getter(name)) return call(getter, {self()});
      return python_attribute(object, name);
    });
  }

  Ref<Callable> find_getter(Symbol name) override {
    return in_python([&]() -> Ref<Callable> {
      Border& border = Border::current();
      const nb::handle key = python_name(name);
      const nb::handle member = class_member(object, key);
      if (is_property(member)) return rl::as_callable(border.to_value(member.attr("fget")));
      const nb::handle reader = class_member(member ? member : object, name_of(member ? "__get__" : "__getattr__"));
      if (!reader || !PyFunction_Check(reader.ptr()) || PyModule_Check(object.ptr()) || own_attribute(key)) {
        return nullptr;
      }
      return rl::as_callable(
          border.to_value(border_function("attribute_reader")(reader, member ? member : nb::none(), key)));
    });
  }

  Ref<Callable> find_setter(Symbol name) override {
    return in_python([&]() -> Ref<Callable> {
      const nb::handle member = class_member(object, python_name(name));
      if (is_property(member) && !member.attr("fset").is_none()) {
        return rl::as_callable(Border::current().to_value(member.attr("fset")));
      }
      if (!has_own_setter(member)) return nullptr;
      return make_ref<HostFunction>(border_function("attribute_writer")(python_name(name)),
                                    format("{} has its own way to set {}", type_name(), name), false);
    });
  }

  void set_attribute(Symbol name, Value value) override {
    if (const Ref<Callable> setter = find_setter(name)) {
      call(setter, {self(), std::move(value)});
    } else {
      Border::current().store_attribute(object, name, std::move(value));
    }
  }

  Ref<Callable> find_method(Symbol name) override {
    return in_python([&]() -> Ref<Callable> {
      const nb::handle key = python_name(name);
      const nb::handle member = class_member(object, key);
      if (!member || own_attribute(key) || Border::current().stored_attribute(object, name)) return nullptr;
      if (is_module_ && member.is(Torch::get()->module_call) && has_plain_call()) return find_method(Symbol("forward"));
      const bool is_function = PyFunction_Check(member.ptr());
      if (!is_function && !name.text().starts_with("__")) return nullptr;
      if (name.text().starts_with("__") && border_function("is_default_special_method")(member, key).is(Py_True)) {
        return nullptr;
      }
      return rl::as_callable(object_to_value(member));
    });
  }

  std::optional<Outline> outline() override {
    return in_python([&] { return outline_of(object); });
  }

 private:
  Value self() { return Ref<Object>(this); }

  // A module keeps most of its attributes in three tables, which its slow __getattr__ would search.
  nb::handle own_attribute(nb::handle key) const {
    static const nb::handle tables[] = {name_of("_parameters"), name_of("_modules"), name_of("_buffers")};
    if (!dict_.is_valid()) return {};
    PyObject* found = PyDict_GetItem(dict_.ptr(), key.ptr());
    for (size_t i = 0; is_module_ && !found && i < std::size(tables); ++i) {
      PyObject* table = PyDict_GetItem(dict_.ptr(), tables[i].ptr());
      if (table && PyDict_Check(table)) found = PyDict_GetItem(table, key.ptr());
    }
    return found;
  }

  // Such a store cannot be held back, since it may do anything.
  bool has_own_setter(nb::handle member) const {
    const nb::handle setter = class_member(object, name_of("__setattr__"));
    const nb::handle descriptor = member ? class_member(member, name_of("__set__")) : member;
    if (descriptor && PyFunction_Check(descriptor.ptr())) return true;
    if (nb::hasattr(setter, "_rushlight_may_wait")) return false;
    return PyFunction_Check(setter.ptr()) && !(is_module_ && setter.is(Torch::get()->module_type.attr("__setattr__")));
  }

  bool has_plain_call() const {
    static const nb::handle forward = name_of("forward");
    static const nb::handle hooks[] = {name_of("_forward_hooks"), name_of("_forward_pre_hooks")};
    for (const nb::handle table : Torch::get()->global_hooks) {
      if (nb::len(table) > 0) return false;
    }
    const nb::handle method = class_member(object, forward);
    return method && PyFunction_Check(method.ptr()) && !own_attribute(forward) &&
           std::ranges::all_of(hooks, [&](nb::handle name) {
             const nb::handle table = own_attribute(name);
             return table && PyObject_Not(table.ptr()) == 1;
           });
  }

  nb::object dict_;
  bool is_module_ = false;
};

class RefusedFunction final : public HostFunction {
 public:
  RefusedFunction(nb::handle object, std::string why) : HostFunction(object, "", false), why_(std::move(why)) {}

  Value call(Arguments /*arguments*/) override { throw_error(kUnsupported, why_); }

 private:
  std::string why_;
};

class HostClass final : public HostFunction {
 public:
  explicit HostClass(nb::handle type)
      : HostFunction(type, format("making a {} is not supported", python_text(type.attr("__name__"))), false) {}

  std::string type_name() const override { return "type"; }
  std::string repr() const override { return python_text(nb::repr(object)); }

  Value call(Arguments arguments) override {
    if (PyExceptionClass_Check(object.ptr())) {
      return Border::current().call_host(object, arguments, "making an exception", true);
    }
    const Value instance = allocate();
    if (instance.is_none()) return HostFunction::call(arguments);
    if (Ref<Callable> initializer = instance.as_object().find_method(Symbol("__init__"))) {
      BoundMethod(instance, std::move(initializer)).call(arguments);
    }
    return instance;
  }

  Value allocate() override {
    return in_python([&] { return Border::current().to_value(border_function("allocate")(object)); });
  }

  Ref<Callable> find_inherited(const Value& base, Symbol name) override {
    return in_python([&] {
      Border& border = Border::current();
      return rl::as_callable(
          border.to_value(border_function("find_inherited")(object, border.to_python(base), python_name(name))));
    });
  }

  std::optional<bool> has_instance(const Value& value) override {
    return in_python([&] {
      nb::handle original = value.is_tensor()   ? Border::current().tensors().origin_of(value.as_tensor())
                            : value.is_object() ? origin_of(value.as_object())
                                                : nb::handle();
      if (original) return nb::isinstance(original, object);
      const Value type = value.is_tuple()    ? Value(value.as_tuple().type)
                         : value.is_object() ? value.as_object().type()
                                             : Value();
      if (type.is_object()) original = origin_of(type.as_object());
      const nb::object kind = original ? nb::borrow(original) : to_python_str(rl::type_name(value));
      return border_function("is_subclass")(kind, object).is(Py_True);
    });
  }
};

class HostTupleType final : public TupleType, public Origin {
 public:
  HostTupleType(nb::handle type, std::vector<Symbol> fields, std::vector<Value> defaults)
      : TupleType(python_text(type.attr("__name__")), std::move(fields), std::move(defaults)), Origin(type, this) {}
};

// Most objects are such modules, and need no classifying. Those of torch.jit do.
bool is_plain_module(const Torch& torch, nb::handle object) {
  static const nb::handle script_module = nb::object(torch.module.attr("jit").attr("ScriptModule")).release();
  return class_member(object, name_of("__call__")).is(torch.module_call) &&
         !class_member(object, name_of("_to_core")) && !nb::isinstance(object, script_module);
}

Value tuple_type_to_value(nb::handle type, nb::handle fields, nb::handle defaults) {
  std::vector<Symbol> names;
  for (const nb::handle field : fields) names.emplace_back(python_text(field));
  return make_ref<HostTupleType>(type, std::move(names), Border::current().to_value(defaults).items());
}

}  // namespace

nb::handle origin_of(Object& object) {
  if (const auto* origin = dynamic_cast<Origin*>(&object)) return origin->object;
  const auto* exception = dynamic_cast<Exception*>(&object);
  if (!exception || !exception->error.host_exception) return {};
  return static_cast<HostException&>(*exception->error.host_exception).object;
}

Value object_to_value(nb::handle object) {
  if (const auto known = live_objects().find(object.ptr()); known != live_objects().end()) {
    return Ref<Object>(known->second);
  }
  if (PyFunction_Check(object.ptr()) && PyFunction_GetClosure(object.ptr())) Border::current().keep_alive(object);
  if (const Value* compiled = find_compiled(object)) return *compiled;
  const Torch* torch = Torch::get();
  if (torch && is_plain_module(*torch, object)) return make_ref<HostObject>(object);
  if (torch && object.type().is(torch->dtype_type) && torch->dtype_codes.contains(object)) {
    return dtype_from_code(nb::cast<int64_t>(torch->dtype_codes[object]));
  }
  if (nb::isinstance<Handle>(object)) return nb::cast<const Handle&>(object).value;
  if (PyExceptionInstance_Check(object.ptr())) {
    Error error = to_error(object);
    error.stack.clear();
    return make_ref<Exception>(std::move(error));
  }

  Border& border = Border::current();
  const nb::object answer = border_function("classify")(object);
  const std::string kind = python_text(answer[0]);
  const auto keep = [&](Value value) { return remember_compiled(object, std::move(value)); };
  if (kind == "same_as") {
    return PyFunction_Check(object.ptr()) ? keep(border.to_value(answer[1])) : border.to_value(answer[1]);
  }
  if (kind == "operator") return keep(operator_for(python_text(answer[1]), answer[2].is(Py_True)).as_callable());
  if (kind == "function") return keep(compile_function(object, true));
  if (kind == "bound") {
    Ref<Callable> function = as_callable(border.to_value(answer[1]));
    if (!function) return make_ref<HostFunction>(object, "this method is not a function", false);
    for (size_t i = 2; i < nb::len(answer); ++i) function = make_ref<BoundMethod>(border.to_value(answer[i]), function);
    return function;
  }
  if (kind == "host") return make_ref<HostFunction>(object, python_text(answer[1]), answer[2].is(Py_True));
  if (kind == "refusal") return make_ref<RefusedFunction>(object, python_text(answer[1]));
  if (kind == "device") return device_named(python_text(answer[1]));
  if (kind == "named_tuple") return tuple_type_to_value(object, answer[1], answer[2]);
  if (kind != "class") return make_ref<HostObject>(object);
  const std::string name = python_text(object.attr("__name__"));
  if (is_builtin_error(name) && python_text(object.attr("__module__")) == "builtins") {
    return make_ref<ExceptionType>(name);
  }
  return make_ref<HostClass>(object);
}

nb::object object_to_python(const Value& value) {
  Object& object = value.as_object();
  if (const nb::handle origin = origin_of(object)) return nb::borrow(origin);
  if (const auto* exception = value.object_as<Exception>()) {
    const nb::str message = to_python_str(exception->error.message);
    return border_function("make_exception")(to_python_str(exception->error.type), message, message, nb::none());
  }
  if (const nb::handle function = function_behind(value)) return nb::borrow(function);
  if (value.object_as<Iterator>()) return nb::iter(Border::current().to_python(Value::list(collect(value))));
  return border_function("wrap")(Handle{value});
}

}  // namespace rl
