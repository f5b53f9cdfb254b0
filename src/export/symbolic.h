#pragma once

#include "export/model.h"
#include "runtime/containers.h"
#include "runtime/protocol.h"

// The values of the translator. Numbers, strings and containers that are known are ordinary values. One that is not
// known until the saved code runs is an Opaque. Objects and functions are wrapped in stand-ins, so that the translator
// sees what is done with them.
namespace rl {

// Thrown when an operator looks into a value that is not known yet.
struct NeedsValue {};

// Where a container comes from. What one try learns about a container is found under this on the next.
struct AllocationSite {
  size_t key = 0;  // 0 for one that was there before the call
  int region = 0;
  Part* owner = nullptr;  // if it is an attribute
  Symbol attribute = {};
};

class Opaque : public Object {
 public:
  std::string type_name() const override { return "unknown"; }
  std::string repr() const override { throw NeedsValue(); }
  std::optional<Value> find_attribute(Symbol /*name*/) override { throw NeedsValue(); }
  void set_attribute(Symbol /*name*/, Value /*value*/) override { throw NeedsValue(); }
  void delete_attribute(Symbol /*name*/) override { throw NeedsValue(); }
  Ref<Callable> find_method(Symbol /*name*/) override { throw NeedsValue(); }
  Callable* as_callable() override { throw NeedsValue(); }
  Value type() override { throw NeedsValue(); }
};

// A value that the saved code computes.
struct Residual final : Opaque {
  Residual(typed::Expr code, Type type) : code(std::move(code)), type(std::move(type)) {}

  typed::Expr code;  // cheap and free of effects, so that each use may repeat it
  Type type;
  std::vector<AllocationSite> allocation_sites;  // of the containers that it may be
  Value original;                                // the real tensor, if it is an attribute or a constant
  Part::Attribute* alias_of = nullptr;  // set if `code` reads an attribute in place of another reference to its value
  Value viewed;                         // the dict, if it is the keys, values or items of one
  size_t writes_before = 0;             // the number of writes to containers when that view was made
  int parameter = -1;                   // its index, if it is a parameter of the method
  bool is_fresh = false;                // a container that the saved code has just made, so it aliases no other
  bool is_rough = false;                // text that TorchScript formats unlike Python, so it suits messages only
  bool may_be_unbound = false;          // None then stands for an unbound variable
  // If it is the result of a type test: the value under test, and its type where the result is false and true.
  Value tested;
  Type narrowed[2];
};

// One of several known values that TorchScript has no type for, such as modules.
struct Choice final : Opaque {
  Choice(typed::Expr selector, std::vector<Value> options)
      : selector(std::move(selector)), options(std::move(options)) {}

  typed::Expr selector;  // an index into the options
  std::vector<Value> options;
};

// An iterable whose length is not known.
struct Stream final : Opaque {
  Value length;
  Value item;  // a function of the index
  bool is_reusable = false;
  bool is_used = false;
  int region = 0;
};

// An exception that has been made but not yet raised.
struct PendingError final : Opaque {
  std::string kind;
  Value message;
};

// A context manager such as torch.no_grad().
struct GradSwitch final : Opaque {
  Value enabled;
  Value previous;  // the mode before it, if it took effect when it was made
};

class FunctionStandIn;
class ObjectStandIn;

// What the stand-ins report to.
class StandInHandler {
 public:
  // Wraps a real value for the program under translation.
  virtual Value adopt(const Value& value) = 0;
  // Wraps an object that the program has just made.
  virtual Ref<ObjectStandIn> make_object(Value original) = 0;
  virtual std::optional<Value> read_attribute(ObjectStandIn& object, Symbol name) = 0;
  virtual void write_attribute(ObjectStandIn& object, Symbol name, const Value& value) = 0;
  virtual Value call_function(FunctionStandIn& callee, Arguments arguments) = 0;
  virtual bool is_module(const Value& object) const = 0;

 protected:
  ~StandInHandler() = default;
};

// An object, or a closure's cell, whose `original` is None.
class ObjectStandIn final : public Object {
 public:
  struct Field {
    Value value = Value::unbound();
    int region = 0;
    bool is_variable = false;           // `value` is then the variable
    std::vector<int> assigned_in = {};  // the regions that have assigned that variable
  };

  ObjectStandIn(StandInHandler& handler, Value original) : original(std::move(original)), handler_(handler) {}

  std::string type_name() const override { return rl::type_name(original); }
  std::string repr() const override;
  std::optional<Value> find_attribute(Symbol name) override;
  void set_attribute(Symbol name, Value value) override;
  void store_attribute(Symbol name, Value value) override;
  void delete_attribute(Symbol name) override;
  Ref<Callable> find_method(Symbol name) override;
  Ref<Callable> find_inherited(const Value& base, Symbol name) override;
  Value type() override;
  std::optional<bool> has_instance(const Value& value) override;

  Value original;
  size_t allocation_key = 0;  // if the program made it
  int allocation_region = 0;
  std::unordered_map<Symbol, Field> fields;
  std::unordered_set<Symbol> read_before;  // the attributes whose values from before the call have been read

 private:
  StandInHandler& handler_;
};

// A function, a class or a closure. Calling it translates the call.
class FunctionStandIn final : public Callable {
 public:
  FunctionStandIn(StandInHandler& handler, Value original) : original(std::move(original)), handler_(handler) {}

  std::string name() const override;
  std::string repr() const override { return rl::repr(original); }
  Value call(Arguments arguments) override;
  std::optional<Value> find_attribute(Symbol name) override;
  void set_attribute(Symbol name, Value value) override;
  void delete_attribute(Symbol name) override { set_attribute(name, {}); }
  Ref<Callable> find_method(Symbol name) override;
  Value allocate() override;
  Ref<Callable> find_inherited(const Value& base, Symbol name) override;
  std::optional<bool> has_instance(const Value& value) override;

  Value original;
  const Function* nested = nullptr;  // for a closure
  std::vector<Value> captures;       // its cells, then its defaults

 private:
  StandInHandler& handler_;
};

// The class of a named tuple. Calling its methods translates them.
class TupleStandIn final : public TupleType {
 public:
  TupleStandIn(StandInHandler& handler, Ref<TupleType> real, std::vector<Value> defaults)
      : TupleType(real->name(), real->fields, std::move(defaults)), original(std::move(real)), handler_(handler) {}

  std::string repr() const override { return original->repr(); }
  Value call(Arguments arguments) override;
  std::optional<bool> has_instance(const Value& value) override;
  Ref<Callable> tuple_method(Symbol name) override;
  std::optional<Value> tuple_attribute(const Value& tuple, Symbol name) override;
  std::optional<Value> find_attribute(Symbol name) override;
  Ref<Callable> find_inherited(const Value& base, Symbol name) override;

  Ref<TupleType> original;

 private:
  StandInHandler& handler_;
};

// A future is represented as a named tuple with this one field, so that it can be stored wherever its result can.
inline constexpr std::string_view kFutureField = "forked__";
bool is_future(const Type& type);

// The real object behind a stand-in. Anything else stays as it is.
Value original_of(const Value& value);
// A real value of the same type, on which a type test can run now. Throws NeedsValue for a union.
Value sample_of(const Value& value);
Value sample_of(const Type& type);
// Whether the predicate holds for the value, or for anything in a container or a slice.
bool any_part(const Value& value, bool (*predicate)(const Value&));
bool is_opaque(const Value& value);
// A Choice, or a value of one of several types.
bool is_splittable(const Value& value);
// The value's static type. Each part that TorchScript has no type for appears as a Class.
Type script_type_of(const Value& value);

}  // namespace rl
