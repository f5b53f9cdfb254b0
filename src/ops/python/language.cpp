// The operators that Python's syntax lowers to, and the builtins that reach into objects.

#include "graph/recorder.h"
#include "ops/autograd/grad_modes.h"
#include "ops/python/python.h"
#include "runtime/builtin_attributes.h"
#include "runtime/cycles.h"
#include "runtime/exceptions.h"
#include "runtime/host.h"
#include "runtime/protocol.h"
#include "runtime/typed_number.h"
#include "runtime/watcher.h"

namespace rl {
namespace {

Cell& cell_of(const Value& value) {
  auto* cell = value.object_as<Cell>();
  if (!cell) fail_as(kTypeError, "expected a cell, but got a value of type '{}'", type_name(value));
  return *cell;
}

void store_cell(const Value& cell, const Value& value) {
  cell_of(cell).birth.before_change();
  note_store(cell_of(cell), value);
  cell_of(cell).value = value;
}

Value bound(const Value& value, const std::string& name) {
  if (value.kind() == Value::Kind::Unbound) fail_as("UnboundLocalError", "the variable '{}' has no value here", name);
  return value;
}

Value make_dict(Rest items) {
  const Value dict = Value::dict();
  for (size_t i = 0; i + 1 < items.size(); i += 2) dict.as_dict().set(items[i], items[i + 1]);
  return dict;
}

Value join_strings(Rest parts) {
  std::string text;
  for (const Value& part : parts) text += part.as_str();
  return text;
}

Value call_unpacked(const Value& callee, const Value& positional, Dict& named) {
  std::vector<Value> values = positional.items();
  std::vector<Symbol> keywords;
  for (const auto& [name, value] : named.entries()) {
    keywords.emplace_back(name.as_str());
    values.push_back(value);
  }
  // A watcher sees each operator, as it does in a call with no stars.
  const Callable* function = Watcher::current() ? callee.object_as<Callable>() : nullptr;
  const Operator* op = function ? function->as_operator() : nullptr;
  if (op && op->as_callable().get() == function) return Watcher::current()->call(*op, {values, keywords}, false);
  return call(callee, {values, keywords});
}

// Our operators are no guide to what a built-in type has: `sum` takes a list, and nothing is called `__len__`.
bool is_plain(const Value& value) { return !value.is_tensor() && !has_class(value); }

bool has_builtin_attribute(const Value& value, const std::string& name) {
  if (value.is_tensor() || value.is_object() || !number_type(value).empty()) return false;
  const std::string type = is_plain(value)    ? type_name(value)
                           : value.is_tuple() ? "tuple"
                           : value.is_str()   ? "str"
                                              : type_name(value.as_scalar());
  return python_has_attribute(type, name);
}

std::optional<Value> optional_attribute(const Value& object, const std::string& name) {
  const bool is_pythons = has_builtin_attribute(object, name);
  if (is_plain(object) && !is_pythons) return std::nullopt;
  try {
    std::optional<Value> found = find_attribute(object, Symbol(name));
    if (!found && is_pythons) fail_as(kUnsupported, "{}.{} is not supported", type_name(object), name);
    return found;
  } catch (const Error& error) {
    if (error.type != kAttributeError) throw;
    return std::nullopt;
  }
}

Object& object_of(const Value& value, const std::string& name) {
  if (!value.is_object()) {
    fail_as(kAttributeError, "cannot change attribute '{}' of a '{}' object", name, type_name(value));
  }
  Recorder::current().before_effect();
  return value.as_object();
}

void delete_attribute(const Value& object, const std::string& name) {
  if (object.is_tensor()) {
    Recorder::current().before_effect();
    if (Context::current().host->set_tensor_attribute(object, Symbol(name), Value::unbound())) return;
  }
  if (!call_special("__delattr__", {object, name})) object_of(object, name).delete_attribute(Symbol(name));
}

// Whether an object is a sequence or a mapping to `match` depends on classes that we do not see.
bool is_container(const Value& subject, bool is_built_in) {
  if (subject.is_object() && subject.as_object().find_method(Symbol("__getitem__"))) {
    fail_as(kUnsupported, "matching a '{}' against a sequence or a mapping is not supported", type_name(subject));
  }
  return is_built_in;
}

Value allocate(const Value& type) {
  Value instance = type.as_object().allocate();
  if (instance.is_none()) fail_as(kUnsupported, "making a bare {} is not supported", repr(type));
  return instance;
}

Value with_cause(const Value& raised, const Value& cause) {
  const Ref<Exception> exception = exception_of(raised);
  exception->cause = cause.is_none() || cause.is(exception) ? Value() : Value(exception_of(cause));
  return exception;
}

class Super final : public Object {
 public:
  Super(Value base, Value self) : base_(std::move(base)), self_(std::move(self)) {}

  std::string type_name() const override { return "super"; }
  std::optional<Value> find_attribute(Symbol name) override {
    // In a class method, `self` is the class.
    const Value type = self_.object_as<Callable>() ? self_ : type_of(self_);
    const auto find = [&](const Symbol& wanted) {
      // A frozen object has copies of its own.
      const Ref<Callable> own = self_.is_object() ? self_.as_object().find_inherited(base_, wanted) : nullptr;
      return own ? own : type.as_object().find_inherited(base_, wanted);
    };
    if (Ref<Callable> method = find(name)) return make_ref<BoundMethod>(self_, std::move(method));
    const Ref<Callable> getter = find(Symbol(name.text() + ".getter"));
    if (!getter) fail_as(kUnsupported, "super() finds no '{}' here", name);
    return call(getter, std::vector{self_});
  }

 private:
  Value base_;
  Value self_;
};

Value enter(const Value& manager) {
  if (enter_grad_mode(manager)) return {};
  std::optional<Value> result = call_special("__enter__", {manager});
  if (!result) fail_as(kTypeError, "'{}' object does not support the context manager protocol", type_name(manager));
  return *result;
}

// Whether the manager suppresses the exception.
bool leave(const Value& manager, const Value& exception) {
  if (leave_grad_mode(manager)) return false;
  const Value type = exception.is_none() ? Value() : type_of(exception);
  const std::optional<Value> suppress = call_special("__exit__", {manager, type, exception, Value()});
  return !exception.is_none() && suppress && truth(*suppress);
}

void leave_plainly(const Value& manager, const Value& exception) {
  if (leave(manager, exception)) {
    fail_as(kUnsupported, "this context manager suppresses an exception, as the one that was compiled here did not");
  }
}

// Forked work runs at once. It is lazy like any other, and its kernels use every thread.
struct Future final : Object {
  std::string type_name() const override { return "Future"; }
  Ref<Callable> find_method(Symbol name) override {
    return name == "wait" ? find_operator("prim::wait").as_callable() : nullptr;
  }

  Value result;
};

Value start_task(const Value& function, Rest arguments, const Value& named) {
  const auto future = make_ref<Future>();
  const Value keywords = named.is_none() ? Value::dict() : named;
  future->result = call_unpacked(function, Value::list({arguments.begin(), arguments.end()}), keywords.as_dict());
  return future;
}

Value finish_task(const Value& future) {
  if (const auto* own = future.object_as<Future>()) return own->result;
  std::optional<Value> result = call_special("wait", {future});
  if (!result) fail_as(kTypeError, "expected a future, but got a value of type '{}'", type_name(future));
  return *result;
}

// Archives name the class in full, or not at all.
void raise_named(const std::string& message, const std::optional<std::string>& class_name) {
  const std::string name = class_name.value_or("").substr(class_name.value_or("").rfind('.') + 1);
  if (is_builtin_error(name)) throw_error(name, message);
  throw_error(kRuntimeError, name.empty() ? message : name + ": " + message);
}

const PythonOperators operators{
    {"prim::TupleConstruct(...) -> tuple", +[](Rest items) { return Value::tuple({items.begin(), items.end()}); },
     kTotal | kHoldsArguments},
    {"prim::ListConstruct(...) -> Any[]", +[](Rest items) { return Value::list({items.begin(), items.end()}); },
     kTotal | kHoldsArguments},
    {"prim::DictConstruct(...) -> dict", make_dict, kHoldsArguments},
    {"prim::JoinStrings(...) -> str", join_strings},
    {"prim::CallUnpacked(Any callee, list positional, dict named) -> Any", call_unpacked, kImpure | kRepeatable},
    {"prim::ToScalar(Scalar value) -> Scalar", +[](Scalar value) { return Value(value); }},
    {"prim::unchecked_unwrap_optional(Any value) -> Any", +[](const Value& value) { return value; }, kHoldsArguments},
    {"_unwrap_optional(Any value) -> Any", +[](const Value& value) { return value; }, kHoldsArguments},

    {"prim::Unbound() -> Any", Value::unbound, kTotal},
    {"prim::CheckBound(Any value, str name) -> NoneType",
     +[](const Value& value, const std::string& name) { bound(value, name); }, kRepeatable},
    {"prim::MakeCell() -> Any", +[] { return Value(make_ref<Cell>()); }, kTotal},
    {"prim::LoadCell(Any cell, str name) -> Any",
     +[](const Value& cell, const std::string& name) { return bound(cell_of(cell).value, name); },
     kImpure | kRepeatable},
    {"prim::StoreCell(Any cell, Any value) -> NoneType", store_cell, kRepeatable},

    {"prim::getattr(Any object, str name) -> Any",
     +[](const Value& object, const std::string& name) { return get_attribute(object, Symbol(name)); },
     kImpure | kRepeatable},
    {"prim::getattr(Any object, str name, Any default) -> Any",
     +[](const Value& object, const std::string& name, const Value& fallback) {
       return optional_attribute(object, name).value_or(fallback);
     },
     kImpure | kRepeatable},
    {"prim::hasattr(Any object, str name) -> bool",
     +[](const Value& object, const std::string& name) {
       return Value(has_builtin_attribute(object, name) || optional_attribute(object, name).has_value());
     },
     kImpure | kRepeatable},
    {"prim::setattr(Any object, str name, Any value) -> NoneType",
     +[](const Value& object, const std::string& name, const Value& value) {
       set_attribute(object, Symbol(name), value);
     },
     kRepeatable},
    {"prim::store_attribute(Any object, str name, Any value) -> NoneType",
     +[](const Value& object, const std::string& name, const Value& value) {
       object_of(object, name).store_attribute(Symbol(name), value);
     },
     kRepeatable},
    {"prim::delattr(Any object, str name) -> NoneType", delete_attribute, kRepeatable},
    {"prim::remove_attribute(Any object, str name) -> NoneType",
     +[](const Value& object, const std::string& name) { object_of(object, name).delete_attribute(Symbol(name)); },
     kRepeatable},
    {"prim::isinstance(Any value, Any type) -> bool",
     +[](const Value& value, const Value& type) { return is_instance(value, type); }},
    {"prim::IsSequence(Any subject) -> bool",
     +[](const Value& x) { return is_container(x, x.is_sequence() || x.kind() == Value::Kind::Range); }},
    {"prim::IsReadable(Any tensor) -> bool", +[](const Value& x) { return Value(x.is_tensor()); }},
    {"prim::IsMapping(Any subject) -> bool", +[](const Value& x) { return is_container(x, x.is_dict()); }},
    {"prim::allocate(Any type) -> Any", allocate, kImpure | kRepeatable},
    {"prim::type(Any value) -> Any", type_of},
    {"prim::builtin(Any value) -> Any", builtin_of, kImpure | kRepeatable},
    {"prim::super(Any base, Any self) -> Any",
     +[](const Value& base, const Value& self) { return Value(make_ref<Super>(base, self)); }},

    {"prim::Enter(Any manager) -> Any", enter, kImpure | kRepeatable},
    {"prim::Exit(Any manager, Any exception) -> NoneType", leave_plainly, kRepeatable},
    {"prim::ExitSuppressing(Any manager, Any exception) -> bool", leave, kImpure | kRepeatable},
    {"prim::WithCause(Any exception, Any cause) -> Any", with_cause, kImpure},

    {"prim::fork(Any function, ..., dict? kwargs=None) -> Any", start_task, kImpure | kRepeatable},
    {"wait(Any future) -> Any", finish_task},
    {"prim::wait(Any future) -> Any", finish_task},

    {"prim::RaiseException(str message, str? name=None) -> NoneType", raise_named},
    {"prim::Unsupported(str message) -> Any", +[](const std::string& message) { throw_error(kUnsupported, message); },
     kImpure},
};

}  // namespace
}  // namespace rl
