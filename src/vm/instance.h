#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "runtime/containers.h"
#include "runtime/type.h"

namespace rl {

struct ArchiveSource;

// The saved form of one of Python's modules has a constant of this name, which lists the names that the original is
// known to lack. To ask for any other that it lacks is an error.
inline constexpr const char* kOtherMembers = "*";
// The copy of an instance of a subclass of a built-in type has its value as a constant of this name.
inline constexpr const char* kBuiltinValue = "__builtin__";
// In a file, the class nn.Parameter lists its instances under this name.
inline constexpr std::string_view kParametersName = "__instances__";

// A class whose instances live wholly on our side: from an archive, or from freezing. It does not change once it
// has been built. Calling it makes an instance and runs __init__, and its attribute __new__ makes a bare one.
class Class : public Callable {
 public:
  explicit Class(std::string name) : name_(std::move(name)) {}

  std::string name() const override { return name_; }
  std::string type_name() const override { return "type"; }
  std::string repr() const override { return "<class '" + name_ + "'>"; }
  Value call(Arguments arguments) override;
  Value allocate() override;
  std::optional<Value> find_attribute(Symbol name) override;
  Ref<Callable> find_inherited(const Value& base, Symbol name) override;
  Ref<Callable> find_method(Symbol name) override;
  std::optional<bool> has_instance(const Value& value) override;
  bool is_class() const override { return true; }
  void list_references(References& references) const override;
  void drop_references() override;
  Ref<Callable> method(Symbol name) const;
  bool derives_from(const Class& base) const;
  // A class with the same members, whose instances count as this one's.
  Ref<Class> clone();

  using Functions = std::unordered_map<Symbol, Ref<Callable>>;

  Outline declared;
  Functions methods;
  Functions getters;
  Functions setters;
  Functions own_methods;  // of the class itself, such as the __iter__ of an enum
  std::unordered_map<Symbol, Value> constants;
  // Its bases, and itself, each with the methods that super() finds after it.
  std::vector<std::pair<const Class*, Functions>> ancestors;
  // What super() finds for the one object that this class was made for, after each of the host's classes.
  struct Inherited {
    Value base;
    Symbol name;
    Ref<Callable> method;
  };
  std::vector<Inherited> inherited;
  Value origin;  // the class of the one object that this class was made for
  std::shared_ptr<const ArchiveSource> source;
  std::string refusal;                       // why it cannot be called, if it cannot
  Ref<Callable> constructor;                 // what is called in its place
  std::optional<std::vector<Symbol>> slots;  // the only attributes that its instances may have
  std::vector<Symbol> error_kinds;           // the built-in exceptions that it derives from
  std::vector<Symbol> builtin_kinds;         // the built-in types that count as it, as list does for Sequence

 private:
  std::string name_;
};

// The class of a named tuple, with the rest of what its definition gives it.
class TupleClass final : public TupleType {
 public:
  using TupleType::TupleType;

  std::string repr() const override { return body->repr(); }
  Value call(Arguments arguments) override;
  std::optional<bool> has_instance(const Value& value) override;
  Ref<Callable> tuple_method(Symbol name) override { return body->method(name); }
  std::optional<Value> tuple_attribute(const Value& tuple, Symbol name) override;
  std::optional<Value> find_attribute(Symbol name) override;
  Ref<Callable> find_inherited(const Value& base, Symbol name) override { return body->find_inherited(base, name); }
  void list_references(References& references) const override;

  Ref<Class> body;
};

Value attribute_or_none(Object& object, Symbol name);
// Whether it is the saved form of nn.Parameter.
bool is_parameter_class(const Class& type);
// The Class that holds the members of one of our classes. Null for anything else.
Class* body_of(const Value& type);
// The code that reads a property of a class, whether that is ours or the host's.
Ref<Callable> property_getter(const Value& type, Symbol name);
// The __new__ that the user has given the class of a named tuple.
Ref<Callable> own_new(TupleType& type);
// No names yet for a class of the host's whose instances have no __dict__, and nothing for one whose instances do.
std::optional<std::vector<Symbol>> slots_of(const Value& type);
// The __setattr__ that an object has of its own. A module's is left out of a copy.
Ref<Callable> own_setattr(Object& object);

// A class and its bases, whether it is ours or the host's.
std::vector<Value> lineage_of(const Value& type);

// Safe to share between threads.
class Instance : public Object {
 public:
  explicit Instance(Ref<Class> type);

  std::string type_name() const override { return class_->name(); }
  std::optional<Value> find_attribute(Symbol name) override;
  std::string repr() const override;
  void set_attribute(Symbol name, Value value) override;
  void store_attribute(Symbol name, Value value) override;
  void delete_attribute(Symbol name) override;
  Ref<Callable> find_method(Symbol name) override { return class_->method(name); }
  // Null unless its own class has copies of what super() finds.
  Ref<Callable> find_inherited(const Value& base, Symbol name) override;
  Ref<Callable> find_getter(Symbol name) override;
  Ref<Callable> find_setter(Symbol name) override;
  // The members that it has now, and its class's constants.
  std::optional<Outline> outline() override;
  Value type() override { return class_->origin.is_none() ? Value(class_) : class_->origin; }
  Value as_builtin() override;
  void list_references(References& references) const override;
  void drop_references() override;

  Class& own_class() const { return *class_; }
  // Sets an attribute, whatever setter the class has.
  void store(Symbol name, Value value);
  // In the order in which they were first set.
  std::vector<std::pair<Symbol, Value>> attributes() const;

  // What it holds itself, or Unbound.
  Value held(Symbol name) const;
  // Grows with each change to what it holds, until that is in an exposed table.
  uint64_t version() const { return version_.load(std::memory_order_acquire); }

 private:
  std::optional<Value> find_held(Symbol name) const;
  // From now on, that dict is where its attributes live.
  std::optional<Value> expose(Symbol table);
  // The exposed table that holds the name, or that would take it. None if there is none.
  Value table_for(Symbol name) const;

  Ref<Class> class_;
  mutable std::mutex mutex_;
  std::vector<std::pair<Symbol, Value>> attributes_;
  std::vector<std::pair<Symbol, Value>> tables_;
  std::atomic<bool> has_tables_ = false;
  std::atomic<uint64_t> version_ = 0;
};

}  // namespace rl
