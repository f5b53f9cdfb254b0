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

  const std::vector<Value>& items() const { return items_; }
  std::vector<Value>& edit() {
    begin_change();
    return items_;
  }

 private:
  std::vector<Value> items_;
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

 private:
  const Entry* find_entry(const Value& key, size_t hash) const;

  std::vector<Entry> entries_;
  std::unordered_multimap<size_t, size_t> places_;  // by hash
};

// The class of a named tuple. Calling it makes one.
class TupleType : public Callable {
 public:
  TupleType(std::string name, std::vector<Symbol> fields, std::vector<Value> defaults = {})
      : fields(std::move(fields)), name_(std::move(name)), defaults_(std::move(defaults)) {}

  std::string name() const override { return name_; }
  Value call(Arguments arguments) override;
  std::optional<bool> has_instance(const Value& value) override;
  std::span<const Value> default_values() override { return defaults_; }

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
