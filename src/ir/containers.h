#pragma once

#include <unordered_map>

#include "ir/object.h"

namespace rl {

// A change to a container is an effect, so it waits for pending checks. It also leaves a mark, by which the host
// knows what to copy back.
class Mutable : public RefCounted {
 public:
  bool modified = false;

 protected:
  void begin_change();
};

class List : public Mutable {
 public:
  explicit List(std::vector<Value> items) : items_(std::move(items)) {}

  const std::vector<Value>& items() const {
    if (follows_) catch_up();
    return items_;
  }
  std::vector<Value>& edit() {
    if (std::exchange(follows_, false)) catch_up();
    begin_change();
    return items_;
  }
  // For garbage, whose change is no effect.
  void drop_references() { items_.clear(); }

 protected:
  // For a list whose items follow something else, until it is edited.
  virtual void catch_up() const {}

  mutable std::vector<Value> items_;
  bool follows_ = false;
};

// Keeps the order of insertion.
class Dict : public Mutable {
 public:
  using Entry = std::pair<Value, Value>;

  const std::vector<Entry>& entries() const { return entries_; }
  const Value* find(const Value& key) const;
  void set(Value key, Value value);
  bool erase(const Value& key);
  void clear();
  // For garbage, whose change is no effect.
  void drop_references() { entries_.clear(); }
  // Grows with each change.
  uint64_t version() const { return version_; }

  Value factory;  // of a defaultdict

 private:
  const Entry* find_entry(const Value& key, size_t hash) const;

  std::vector<Entry> entries_;
  std::unordered_multimap<size_t, size_t> places_;  // by hash
  uint64_t version_ = 0;
};

// What keys(), values() and items() give: a list, as in TorchScript, that follows its dict, as Python's views do.
class DictView final : public List {
 public:
  enum class Part : uint8_t { Keys, Values, Items };

  DictView(Value dict, Part part) : List({}), dict(std::move(dict)), part(part) { follows_ = true; }

  // Null unless the value is a view that has not been edited.
  static const DictView* of(const Value& value);
  Value part_of(const Dict::Entry& entry) const;

  Value dict;
  Part part;

 private:
  void catch_up() const override;

  mutable uint64_t version_ = 0;
};

// A set's members in the order of iteration.
std::vector<Value> members_of(const Dict& set);

// The class of a named tuple. Calling it makes one.
class TupleType : public Callable {
 public:
  TupleType(std::string name, std::vector<Symbol> fields, std::vector<Value> defaults = {})
      : fields(std::move(fields)), name_(std::move(name)), defaults_(std::move(defaults)) {}

  std::string name() const override { return name_; }
  Value call(Arguments arguments) override;
  std::optional<bool> has_instance(const Value& value) override;
  std::span<const Value> default_values() override { return defaults_; }
  // What the class gives its tuples besides their fields. A method or a getter takes the tuple.
  virtual Ref<Callable> tuple_method(Symbol /*name*/) { return nullptr; }
  virtual std::optional<Value> tuple_attribute(const Value& /*tuple*/, Symbol /*name*/) { return std::nullopt; }
  std::optional<Value> find_attribute(Symbol name) override;

  std::vector<Symbol> fields;

 private:
  std::string name_;
  std::vector<Value> defaults_;  // of the last fields
};

struct Tuple : RefCounted {
  std::vector<Value> items;
  Ref<TupleType> type;  // if it is a named tuple
};

struct Slice : RefCounted {
  Value start;
  Value stop;
  Value step;
};

struct Range : RefCounted {
  int64_t start = 0;
  int64_t stop = 0;
  int64_t step = 1;

  uint64_t size() const;
  int64_t at(uint64_t index) const { return static_cast<int64_t>(start + index * step); }
};

// Holds a variable that a nested function or an exception handler shares.
struct Cell : Object {
  std::string type_name() const override { return "cell"; }

  Value value = Value::unbound();
};

class Iterator : public Object {
 public:
  std::string type_name() const override { return "iterator"; }
  // False at the end.
  virtual bool next(Value& item) = 0;
};

}  // namespace rl
