#pragma once

#include <optional>

#include "base/error.h"
#include "runtime/outline.h"

namespace rl {

class Callable;
class Operator;
class References;
struct Function;

// Any value that is not built in: a module, a function, a class, or an object of the host.
class Object : public RefCounted {
 public:
  virtual std::string type_name() const = 0;
  virtual std::string repr() const { return "<" + type_name() + " object>"; }
  // Finds data attributes and runs properties. Methods are left to find_method.
  virtual std::optional<Value> find_attribute(Symbol /*name*/) { return std::nullopt; }
  virtual void set_attribute(Symbol name, Value value);
  // As object.__setattr__: bypasses the class's own __setattr__.
  virtual void store_attribute(Symbol name, Value value) { set_attribute(name, std::move(value)); }
  virtual void delete_attribute(Symbol name);
  // A function that takes this object as its first argument.
  virtual Ref<Callable> find_method(Symbol name);
  virtual Callable* as_callable() { return nullptr; }
  // Its class as a value, where it has one.
  virtual Value type() { return {}; }
  // For an instance of a subclass of a built-in type, itself as a value of that type. None for any other.
  virtual Value as_builtin() { return {}; }
  // The code that stands behind an attribute, such as a property's. A getter takes this object, and a setter the
  // value as well.
  virtual Ref<Callable> find_getter(Symbol name);
  virtual Ref<Callable> find_setter(Symbol name);
  // The object's members, for freezing and saving. Nothing if its state cannot be copied.
  virtual std::optional<Outline> outline() { return std::nullopt; }
  // For a class, an instance on which __init__ has not run; None if we cannot make one.
  virtual Value allocate() { return {}; }
  // For a class, the method as super() finds it: in the classes after `base` in the method resolution order.
  virtual Ref<Callable> find_inherited(const Value& base, Symbol name);
  // For a class, whether the value belongs to it; nothing for an object that is no class.
  virtual std::optional<bool> has_instance(const Value& /*value*/) { return std::nullopt; }
  // For the CycleCollector, which calls drop_references only on garbage. None of the three may call the host.
  virtual bool is_class() const { return false; }
  virtual void list_references(References& /*references*/) const {}
  virtual void drop_references() {}
};

// Anything that a program can call.
class Callable : public Object {
 public:
  virtual std::string name() const = 0;
  virtual Value call(Arguments arguments) = 0;
  // The IR, as lowered, of a function that is written in source and captures nothing.
  virtual const Function* definition() { return nullptr; }
  // With a definition, a value for each parameter that has a default.
  virtual std::span<const Value> default_values() { return {}; }
  // The operator that this is, if it is one.
  virtual const Operator* as_operator() const { return nullptr; }
  // For a function that only the host can run, the reason.
  virtual std::string host_reason() const { return ""; }

  std::string type_name() const override { return "function"; }
  std::string repr() const override { return "<function " + name() + ">"; }
  Callable* as_callable() final { return this; }
};

// A method together with its receiver.
class BoundMethod : public Callable {
 public:
  BoundMethod(Value receiver, Ref<Callable> method) : receiver(std::move(receiver)), method(std::move(method)) {}

  std::string name() const override { return method->name(); }
  Value call(Arguments arguments) override;
  void list_references(References& references) const override;

  Value receiver;
  Ref<Callable> method;
};

// An error as a value: what `raise` takes, and what `except ... as` gives.
class Exception : public Object {
 public:
  explicit Exception(Error error) : error(std::move(error)) {}

  std::string type_name() const override { return error.type; }
  std::string repr() const override;
  std::optional<Value> find_attribute(Symbol name) override;
  void set_attribute(Symbol name, Value value) override;
  Ref<Callable> find_method(Symbol name) override;
  Value type() override;

  Error error;
  std::vector<Value> arguments;  // if a program made it
  Value cause;
};

}  // namespace rl
