#pragma once

#include "export/model.h"
#include "runtime/containers.h"
#include "runtime/protocol.h"

// While a program is translated, it runs on ordinary values: numbers, strings and containers are really there. What
// is not known yet, and every object, is one of the stand-ins below.
namespace rl {

class Translator;

// Thrown when an operator looks into a value that is not known yet.
struct NeedsValue {};

// Where a container or a made object comes from, which is how a lesson about it is found on the next try.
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
  Residual(std::string code, Type type) : code(std::move(code)), type(std::move(type)) {}

  std::string code;
  Type type;
  std::vector<AllocationSite> allocation_sites;  // of the containers that it may be
  Value original;                                // the tensor that an attribute holds now
  Part::Attribute* alias_of = nullptr;  // the attribute that the code reads, if the program came by another way
  Value viewed;                         // the dict, for its keys, values or items
  size_t writes_before = 0;             // how many containers had been written to when that view was made
  int parameter = -1;
  bool is_fresh = false;        // a container that was made here, and so is no copy of another
  bool is_rough = false;        // text that TorchScript spells otherwise, and so is good for messages only
  bool may_be_unbound = false;  // None stands for that
  // For a test of another value's type, what that is where the test fails and where it holds.
  Value tested;
  Type narrowed[2];
};

// One of several values that TorchScript has no type for, such as modules.
struct Choice final : Opaque {
  std::string selector;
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

struct PendingError final : Opaque {
  std::string kind;
  Value message;
};

struct GradSwitch final : Opaque {
  Value enabled;
  Value previous;  // if it has taken effect already
};

// An object or a cell, whose attributes and methods lead back to the translator.
class ObjectStandIn final : public Object {
 public:
  struct Field {
    Value value = Value::unbound();
    int region = 0;
    bool is_variable = false;           // `value` is then the variable
    std::vector<int> assigned_in = {};  // the regions that have assigned that variable
  };

  ObjectStandIn(Translator& translator, Value original) : original(std::move(original)), translator_(translator) {}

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
  Translator& translator_;
};

// A function, a class or a closure. Calling it translates the call.
class FunctionStandIn final : public Callable {
 public:
  FunctionStandIn(Translator& translator, Value original) : original(std::move(original)), translator_(translator) {}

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
  Translator& translator_;
};

// The class of a named tuple, whose methods lead back to the translator.
class TupleStandIn final : public TupleType {
 public:
  TupleStandIn(Translator& translator, Ref<TupleType> real, std::vector<Value> defaults)
      : TupleType(real->name(), real->fields, std::move(defaults)),
        original(std::move(real)),
        translator_(translator) {}

  std::string repr() const override { return original->repr(); }
  Value call(Arguments arguments) override;
  std::optional<bool> has_instance(const Value& value) override;
  Ref<Callable> tuple_method(Symbol name) override;
  std::optional<Value> tuple_attribute(const Value& tuple, Symbol name) override;
  std::optional<Value> find_attribute(Symbol name) override;
  Ref<Callable> find_inherited(const Value& base, Symbol name) override;

  Ref<TupleType> original;

 private:
  Translator& translator_;
};

// What `fork` gives is a named tuple with this one field, so that it can be kept wherever its result can.
inline constexpr std::string_view kFutureField = "forked__";
bool is_future(const Type& type);

// The real object behind a stand-in. Anything else stays as it is.
Value original_of(const Value& value);
// A real value of the same kind, for a test of its type. Unions have none.
Value sample_of(const Value& value);
Value sample_of(const Type& type);
// Whether the predicate holds for the value, or for anything in a container or a slice.
bool any_part(const Value& value, bool (*predicate)(const Value&));
bool is_opaque(const Value& value);
// A Choice, or a value of one of several types.
bool is_splittable(const Value& value);
// Has a Class in it if TorchScript has no type for the value.
Type script_type_of(const Value& value);

}  // namespace rl
