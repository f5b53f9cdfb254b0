#include "host_classes.h"

#include "border.h"
#include "class_guards.h"
#include "class_memo.h"
#include "host_instance.h"
#include "host_objects.h"
#include "ops/python/python.h"
#include "runtime/exceptions.h"
#include "runtime/protocol.h"
#include "runtime/type_test.h"
#include "runtime/typed_number.h"
#include "script/namespace.h"
#include "script/syntax.h"
#include "vm/fixed_classes.h"
#include "vm/reach.h"

namespace rl {
namespace {

std::optional<Value> fixed_attribute(const Object& type, Symbol name) {
  const FixedClasses::Members* fixed = FixedClasses::members_of(type);
  return fixed ? fixed_constant(*fixed->own, name) : std::nullopt;
}

Ref<Callable> inherited(const Object& owner, nb::handle type, const Value& base, Symbol name) {
  if (const FixedClasses::Members* fixed = FixedClasses::members_of(owner)) {
    for (const Class::Inherited& found : fixed->own->inherited) {
      if (found.name == name && found.base.is(base)) return found.method;
    }
  }
  Ref<Callable> method = by_class(type, [&] {
    const nb::object after = Border::current().to_python(base);
    const Value found = memo_of_class(type, name, after.ptr(), [&]() -> Value {
      return to_callable(border_function("find_inherited")(type, after, python_name(name)));
    });
    return Ref<Callable>(found.object_as<Callable>());
  });
  if (method) admit_to_watcher(method);
  return method;
}

bool is_of_class(const Value& value, nb::handle type) {
  const Watcher::Pause pause;
  return in_python([&] {
    if (!number_type(value).empty()) return nb::isinstance(Border::current().to_python(value), type);
    Object* object = value.is_object() ? &value.as_object() : value.member();
    nb::handle original = value.is_tensor() ? Border::current().tensors().origin_of(value.as_stored_tensor())
                          : object          ? origin_of(*object)
                                            : nb::handle();
    if (original) return nb::isinstance(original, type);
    if (value.is_tensor() && is_parameter(value.as_stored_tensor()) && Torch::get()) {
      return border_function("is_subclass")(Torch::get()->parameter_type, type).is(Py_True);
    }
    const Value own = value.is_tuple() ? Value(value.as_tuple().type) : object ? object->type() : Value();
    if (own.is_object()) original = origin_of(own.as_object());
    const nb::object kind = original ? nb::borrow(original) : to_python_str(type_name(value));
    return border_function("is_subclass")(kind, type).is(Py_True);
  });
}

// The answer may differ for another tensor of the host's, or for an object whose class has been replaced.
bool belongs_to(const Value& value, Object& type) {
  Watcher* watcher = Watcher::current();
  const bool may_differ = value.is_tensor() || (value.is_object() && !value.object_as<Instance>());
  if (!watcher || !may_differ) return is_of_class(value, origin_of(type));
  const auto question = [](const Value& pair, Symbol /*name*/) {
    return std::optional<Value>(is_of_class(pair.items()[0], origin_of(pair.items()[1].as_object())));
  };
  // A record would hold any other object that the call has made.
  if (value.is_object() && !origin_of(value.as_object())) watcher->spoil();
  return ask_watched(Value::tuple({value, Ref<Object>(&type)}), {}, question)->as_bool();
}

// A Python class. Calling it runs `allocate` and a compiled __init__, unless we have a constructor for it.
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
    if (const std::optional<Value> fixed = fixed_attribute(*this, Symbol(kConstructor))) {
      return rl::call(*fixed, arguments);
    }
    if (const Ref<Callable> function = constructor()) return function->call(arguments);
    Value instance = allocate();
    if (instance.is_none()) return HostFunction::call(arguments);
    if (Ref<Callable> initializer = instance.as_object().find_method(Symbol("__init__"))) {
      BoundMethod(instance, std::move(initializer)).call(arguments);
    } else if (!arguments.values.empty()) {
      fail_as(kTypeError, "{}() takes no arguments", name());
    }
    return instance;
  }

  std::optional<Value> find_attribute(Symbol name) override {
    if (std::optional<Value> fixed = fixed_attribute(*this, name)) return fixed;
    if (name == kConstructor && constructor()) return constructor();
    const nb::handle member = _PyType_Lookup(reinterpret_cast<PyTypeObject*>(object.ptr()), python_name(name).ptr());
    const auto again = [](const Value& type, Symbol key) { return type.as_object().find_attribute(key); };
    if (!Watcher::current()) return HostFunction::find_attribute(name);
    const nb::handle of_metaclass = class_member(object, python_name(name));
    if ((name == "__name__" || name == "__qualname__") && Py_IS_TYPE(of_metaclass.ptr(), &PyGetSetDescr_Type)) {
      return ask_watched(Ref<Object>(this), name, again);
    }
    if (!member || of_metaclass) return HostFunction::find_attribute(name);
    // Reading one of these runs no code, so a replay can do it again.
    if (!Py_TYPE(member.ptr())->tp_descr_get || PyFunction_Check(member.ptr()) || is_property(member) ||
        Py_IS_TYPE(member.ptr(), &PyStaticMethod_Type) || Py_IS_TYPE(member.ptr(), &PyClassMethod_Type)) {
      return ask_watched(Ref<Object>(this), name, again);
    }
    return HostFunction::find_attribute(name);
  }

  Value allocate() override {
    // Its finalizer would not run in a replay.
    if (_PyType_Lookup(reinterpret_cast<PyTypeObject*>(object.ptr()), name_of("__del__").ptr())) {
      Watcher::spoil_current();
    }
    return by_class(object, [&] {
      const nb::object instance = border_function("allocate")(object);
      const FixedClasses::Members* fixed = FixedClasses::members_of(*this);
      return instance.is_none() ? Value() : HostInstance::fresh(instance, fixed ? fixed->of_instances : nullptr);
    });
  }

  // The store cannot be deferred, since the class's instances must see it at once.
  void set_attribute(Symbol name, Value value) override {
    in_python([&] { nb::setattr(object, python_name(name), computed_to_python(value)); });
  }

  // The special methods of its metaclass, as in `for color in Color`.
  Ref<Callable> find_method(Symbol name) override {
    const FixedClasses::Members* fixed = FixedClasses::members_of(*this);
    if (Ref<Callable> method = fixed ? fixed->own->method(name) : nullptr) return method;
    if (name == "__getitem__" && !class_member(object, python_name(name))) {
      return in_python([&] { return to_callable(border_function("class_subscript")(object)); });
    }
    if (PyType_CheckExact(object.ptr()) || !name.text().starts_with("__") || class_defines(name)) return nullptr;
    Ref<Callable> method = by_class(object.type(), [&] { return method_of_class(object.type(), name); });
    if (method) admit_to_watcher(method);
    return method;
  }

  Ref<Callable> find_inherited(const Value& base, Symbol name) override { return inherited(*this, object, base, name); }
  std::optional<bool> has_instance(const Value& value) override { return belongs_to(value, *this); }

 private:
  bool class_defines(Symbol name) const {
    const nb::handle member = _PyType_Lookup(reinterpret_cast<PyTypeObject*>(object.ptr()), python_name(name).ptr());
    return member && (PyFunction_Check(member.ptr()) || name == "__init__");
  }

  const Ref<Callable>& constructor() const {
    if (!constructor_) {
      constructor_ = by_class(object, [&] { return to_callable(border_function("constructor_of")(object)); });
    }
    return *constructor_;
  }

  mutable std::optional<Ref<Callable>> constructor_;
};

class HostTupleType final : public TupleType, public Origin {
 public:
  HostTupleType(nb::handle type, std::vector<Symbol> fields, std::vector<Value> defaults, nb::object own_new)
      : TupleType(python_text(type.attr("__name__")), std::move(fields), std::move(defaults)),
        Origin(type, this),
        own_new_(std::move(own_new)) {}

  std::string repr() const override { return python_text(nb::repr(object)); }

  Value call(Arguments arguments) override {
    if (own_new_.is_none()) return TupleType::call(arguments);
    Ref<Callable> function = fixed_method(Symbol("__new__"));
    if (!function) function = in_python([&] { return to_callable(own_new_); });
    return BoundMethod(Ref<Object>(this), std::move(function)).call(arguments);
  }

  std::optional<Value> find_attribute(Symbol name) override {
    if (std::optional<Value> fixed = fixed_attribute(*this, name)) return fixed;
    return in_python([&] { return python_attribute(object, name); });
  }

  Ref<Callable> tuple_method(Symbol name) override {
    if (Ref<Callable> method = fixed_method(name)) return method;
    return in_python([&] { return to_callable(border_function("tuple_method")(object, python_name(name))); });
  }

  std::optional<Value> tuple_attribute(const Value& tuple, Symbol name) override {
    if (const FixedClasses::Members* fixed = FixedClasses::members_of(*this)) {
      const Class& members = *fixed->of_instances;
      if (members.getters.contains(name)) return rl::call(members.getters.at(name), std::vector{tuple});
      std::optional<Value> constant = fixed_constant(members, name);
      if (constant && !constant->object_as<Callable>()) return constant;
    }
    return in_python([&]() -> std::optional<Value> {
      const nb::handle member = _PyType_Lookup(reinterpret_cast<PyTypeObject*>(object.ptr()), python_name(name).ptr());
      if (is_property(member)) return rl::call(to_callable(member.attr("fget")), std::vector{tuple});
      return !member || PyCallable_Check(member.ptr()) ? std::nullopt : python_attribute(object, name);
    });
  }

  Ref<Callable> find_inherited(const Value& base, Symbol name) override { return inherited(*this, object, base, name); }

  std::optional<bool> has_instance(const Value& value) override {
    if (!value.is_tuple() || !value.as_tuple().type) return false;
    return value.as_tuple().type.get() == this || belongs_to(value, *this);
  }

 private:
  Ref<Callable> fixed_method(Symbol name) const {
    const FixedClasses::Members* fixed = FixedClasses::members_of(*this);
    return fixed ? fixed->of_instances->method(name) : nullptr;
  }

  nb::object own_new_;
};

// Such as list[int].
class Alias final : public TypeTest, public Origin {
 public:
  Alias(nb::handle alias, Type type) : TypeTest(std::move(type)), Origin(alias, this) {}

  std::string repr() const override { return python_text(nb::repr(object)); }
  std::optional<bool> has_instance(const Value& value) override { return tested.contains(value); }

  std::optional<Value> find_attribute(Symbol name) override {
    return in_python([&] { return python_attribute(object, name); });
  }

  // List[int], unlike list[int], makes no instances.
  Ref<Callable> find_method(Symbol name) override {
    const bool makes = name == "__call__" && Py_IS_TYPE(object.ptr(), &Py_GenericAliasType);
    if (!makes && name != "__eq__" && name != "__hash__") return nullptr;
    return in_python([&] { return method_of_class(object.type(), name); });
  }
};

bool is_subclass(const Value& type, const Value& base) {
  if (auto* copied = type.object_as<Class>()) return is_instance(make_ref<Instance>(Ref<Class>(copied)), base);
  if (base.object_as<Class>()) return false;
  if (const Value options = builtin_of(base); options.is_tuple()) {
    const RecursionGuard guard;
    return std::ranges::any_of(options.items(), [&](const Value& option) { return is_subclass(type, option); });
  }
  return in_python([&] {
    Border& border = Border::current();
    const int answer = PyObject_IsSubclass(border.to_python(type).ptr(), border.to_python(base).ptr());
    if (answer < 0) throw nb::python_error();
    return answer == 1;
  });
}

const PythonOperators operators{{"prim::issubclass(Any type, Any base) -> bool", is_subclass, kImpure}};

}  // namespace

Value class_to_value(nb::handle type) {
  if (type.is(nb::none().type())) return type_of({});
  const std::string name = python_text(type.attr("__name__"));
  if (is_builtin_error(name) && type.is(border_function("builtin_named")(to_python_str(name)))) {
    return exception_type(name);
  }
  // Another thread may have made it while Python's code ran.
  if (Object* rival = Origin::find(type)) return Ref<Object>(rival);
  return make_ref<HostClass>(type);
}

Value tuple_type_to_value(nb::handle type, nb::handle fields, nb::handle defaults) {
  std::vector<Symbol> names;
  for (const nb::handle field : fields) names.emplace_back(python_text(field));
  const Value fallbacks = Border::current().to_value(defaults);
  nb::object own_new = border_function("own_new")(type);
  if (Object* rival = Origin::find(type)) return Ref<Object>(rival);
  return make_ref<HostTupleType>(type, std::move(names), fallbacks.items(), std::move(own_new));
}

Value alias_to_value(nb::handle alias, std::string_view text) { return make_ref<Alias>(alias, parse_type(text)); }

}  // namespace rl
