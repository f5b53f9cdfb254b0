#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "runtime/containers.h"
#include "runtime/type.h"

namespace rl {

struct ArchiveSource;

// The saved copy of a Python module, such as `math`, has a constant of this name. It lists the names that the original
// is known to lack. Asking for any other missing name is an error, since that member may simply not have been saved.
inline constexpr const char* kOtherMembers = "*";
// The copy of an instance of a subclass of a built-in type has its value as a constant of this name.
inline constexpr const char* kBuiltinValue = "__builtin__";
// A class that derives from such a type has an empty value of it as a constant of this name.
inline constexpr const char* kEmptyBuiltin = "__empty__";
inline constexpr const char* kGetAttribute = "__getattribute__";
// In a file, the class nn.Parameter lists its instances under this name.
inline constexpr std::string_view kParametersName = "__instances__";

// A native class, made by loading an archive or by freezing. It is immutable once built. Calling it makes an instance
// and runs __init__, and its attribute __new__ makes an uninitialized one.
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
  // This class and each of its bases, with the methods that super() finds after that one.
  std::vector<std::pair<const Class*, Functions>> ancestors;
  // A class that was made for the copy of one object keeps what super() finds for it, after each `base` of the host's.
  struct Inherited {
    Value base;
    Symbol name;
    Ref<Callable> method;
  };
  std::vector<Inherited> inherited;
  Value origin;  // if this class was made for the copy of one object: that object's class
  std::shared_ptr<const ArchiveSource> source;
  std::string refusal;                       // why it cannot be called, if it cannot
  Ref<Callable> constructor;                 // if set, calling the class calls this
  std::optional<std::vector<Symbol>> slots;  // the only attributes that its instances may have
  std::vector<Symbol> error_kinds;           // the built-in exceptions that it derives from
  std::vector<Symbol> builtin_kinds;  // the built-in types whose values are instances of it, as lists are of Sequence

 private:
  std::string name_;
};

// The class of a named tuple, whose `body` holds the methods, properties and constants of its definition.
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
// An empty list for a host class whose instances have no __dict__; the caller adds the names. Nothing if they have one.
std::optional<std::vector<Symbol>> slots_of(const Value& type);
// The object's user-defined __setattr__, or null. Copies of modules do not keep theirs.
Ref<Callable> own_setattr(Object& object);

// A class and its bases, whether it is ours or the host's.
std::vector<Value> lineage_of(const Value& type);

// An object whose class may have a __getattribute__. Unless it is a module, that is compiled, and
// Object::find_attribute calls it.
class OwnReader {
 public:
  virtual ~OwnReader() = default;

  virtual bool reads_own_way() const = 0;
  // These pass it over.
  virtual std::optional<Value> find_plain_attribute(Symbol name) = 0;
  virtual Ref<Callable> find_plain_method(Symbol name) = 0;

 protected:
  // Calls it, and then __getattr__ if it finds nothing.
  std::optional<Value> read_own_way(const Value& self, Symbol name);
};

// An object of a native Class. Safe to share between threads.
class Instance : public Object, public OwnReader {
 public:
  explicit Instance(Ref<Class> type);

  std::string type_name() const override { return class_->name(); }
  std::optional<Value> find_attribute(Symbol name) override;
  std::string repr() const override;
  void set_attribute(Symbol name, Value value) override;
  void store_attribute(Symbol name, Value value) override;
  void delete_attribute(Symbol name) override;
  Ref<Callable> find_method(Symbol name) override;
  bool reads_own_way() const override;
  std::optional<Value> find_plain_attribute(Symbol name) override;
  Ref<Callable> find_plain_method(Symbol name) override { return class_->method(name); }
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

  // The attribute that the instance itself stores, or Unbound.
  Value held(Symbol name) const;
  // Increases with each change to an attribute, except for those that have moved to an exposed table (see expose).
  uint64_t version() const { return version_.load(std::memory_order_acquire); }

 private:
  std::optional<Value> find_held(Symbol name) const;
  // Returns __dict__, _parameters or _buffers as a real dict. The attributes move into it, so that changes to it show.
  std::optional<Value> expose(Symbol table);
  // The exposed table that holds the name, or that would take it. None if there is none.
  Value table_for(Symbol name) const;

  Ref<Class> class_;
  Value builtin_;  // if the program has made it, and its class derives from dict or list
  mutable std::mutex mutex_;
  std::vector<std::pair<Symbol, Value>> attributes_;
  std::vector<std::pair<Symbol, Value>> tables_;
  std::atomic<bool> has_tables_ = false;
  std::atomic<uint64_t> version_ = 0;
};

}  // namespace rl
