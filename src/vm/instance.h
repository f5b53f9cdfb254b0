#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "ir/object.h"
#include "ir/type.h"

namespace rl {

struct ArchiveSource;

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
  std::optional<bool> has_instance(const Value& value) override;
  Ref<Callable> method(Symbol name) const;
  // A class with the same members, whose instances count as this one's.
  Ref<Class> clone();

  using Functions = std::unordered_map<Symbol, Ref<Callable>>;

  Outline declared;
  Functions methods;
  Functions getters;
  Functions setters;
  std::unordered_map<Symbol, Value> constants;
  // Its bases, and itself, each with the methods that super() finds after it.
  std::vector<std::pair<const Class*, Functions>> ancestors;
  Value origin;  // the class of the one object that this class was made for
  std::shared_ptr<const ArchiveSource> source;
  std::string refusal;  // why it cannot be called, if it cannot

 private:
  std::string name_;
};

// A class and its bases, whether it is ours or the host's.
std::vector<Value> lineage_of(const Value& type);

// Safe to share between threads.
class Instance : public Object {
 public:
  explicit Instance(Ref<Class> type) : class_(std::move(type)) {}

  std::string type_name() const override { return class_->name(); }
  std::optional<Value> find_attribute(Symbol name) override;
  void set_attribute(Symbol name, Value value) override;
  Ref<Callable> find_method(Symbol name) override { return class_->method(name); }
  Ref<Callable> find_getter(Symbol name) override;
  Ref<Callable> find_setter(Symbol name) override;
  // The members that it has now, and its class's constants.
  std::optional<Outline> outline() override;
  Value type() override { return class_->origin.is_none() ? Value(class_) : class_->origin; }

  Class& own_class() const { return *class_; }
  // Sets an attribute, whatever setter the class has.
  void store(Symbol name, Value value);
  // In the order in which they were first set.
  std::vector<std::pair<Symbol, Value>> attributes() const;

 private:
  Ref<Class> class_;
  mutable std::mutex mutex_;
  std::vector<std::pair<Symbol, Value>> attributes_;
};

}  // namespace rl
