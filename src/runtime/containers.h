#pragma once

#include <array>
#include <unordered_map>

#include "runtime/object.h"

// Python's containers. A list, a dict or a set either stores its items itself, or is a view of a container that the
// host owns (see host_containers.h). On a view, a method that takes an index or a key accesses only that item.
namespace rl {

class HostDict;
class HostList;
struct Type;

// Which class a tuple, a dict or a set is: torch.Size, OrderedDict, defaultdict or frozenset, if not the plain one.
enum class Flavor : uint8_t { Plain, Size, Ordered, Default, Frozen };

// A change to a container or a cell may be a visible side effect, so it first raises the error of any pending tensor
// check. That costs a flush, which is spared for as long as only the running call can know the object.
class Birth {
 public:
  Birth();
  void before_change() const;

 private:
  uint64_t epoch_;
};

// The base of List and Dict. begin_change() also sets `modified`.
class Mutable : public RefCounted {
 public:
  bool modified = false;
  const Type* script_type = nullptr;  // as declared by an archive's code (container_types.h); never freed

 protected:
  void begin_change();

 private:
  Birth birth_;
};

class List : public Mutable {
 public:
  // As an index or a count for splice(): the end of the list at the time of the change.
  static constexpr size_t kEnd = PTRDIFF_MAX;

  explicit List(std::vector<Value> items);
  ~List() override;

  size_t size() const { return is_plain_ ? items_.size() : size_elsewhere(); }
  // The index is in range.
  Value at(size_t index) const { return is_plain_ ? items_[index] : item_elsewhere(index); }
  const std::vector<Value>& items() const { return is_plain_ ? items_ : items_elsewhere(); }
  // Puts `items` in the place of `count` old ones.
  void splice(size_t first, size_t count, std::span<const Value> items);
  // A negative index counts from the end. Raises if it is out of range.
  Value pop(int64_t index);
  // Mutable access to the items. The list must not be a view of the host's.
  std::vector<Value>& edit();

  // Null unless it is a view of the host's.
  HostList* host() const { return host_.get(); }
  // Turns the list into a view of `host`, or if that is null, into a plain list of `items`.
  void move_to(Ref<HostList> host, std::vector<Value> items = {});
  // For the CycleCollector: clears garbage without counting as a side effect.
  void drop_references() { items_.clear(); }

 protected:
  mutable std::vector<Value> items_;
  bool is_plain_ = true;  // neither the host's, nor a view of a dict

 private:
  size_t size_elsewhere() const;
  Value item_elsewhere(size_t index) const;
  const std::vector<Value>& items_elsewhere() const;

  Ref<HostList> host_;
};

// Keeps the order of insertion. A removed entry leaves a hole, and the holes are closed once they are many.
class Dict : public Mutable {
 public:
  using Entry = std::pair<Value, Value>;

  Dict();
  ~Dict() override;

  size_t size() const;
  bool contains(const Value& key) const;
  std::optional<Value> get(const Value& key) const;
  // On a view, these two copy the host's whole dict.
  const std::vector<Entry>& entries() const;
  const Value* find(const Value& key) const;

  void set(Value key, Value value);
  // The key's value, which is `fallback` if it had none.
  Value set_default(const Value& key, const Value& fallback);
  // Removes the key, and gives its value.
  std::optional<Value> take(const Value& key);
  bool erase(const Value& key) { return take(key).has_value(); }
  // Removes the last entry, or the first.
  std::optional<Entry> take_end(bool last);
  // Removes the member of a set that iteration would give first.
  std::optional<Value> take_member();
  // False if there is no such key.
  bool move_to_end(const Value& key, bool last);
  void clear();
  // Differs after each change.
  uint64_t version() const;

  // Null unless it is a view of the host's.
  HostDict* host() const { return host_.get(); }
  // Turns the dict into a view of `host`, or if that is null, into a plain dict of `entries`.
  void move_to(Ref<HostDict> host, const std::vector<Entry>& entries = {});
  // For the CycleCollector: clears garbage without counting as a side effect.
  void drop_references() { forget_entries(); }
  // For the same: every entry that it holds. Some may be holes, or stand twice.
  std::array<std::span<const Entry>, 2> held_entries() const { return {entries_, packed_}; }

  Flavor flavor = Flavor::Plain;
  Value factory;  // of a defaultdict

 private:
  const Dict& whole() const;
  const Entry* find_entry(const Value& key, size_t hash) const;
  void insert(Value key, Value value);
  void forget_entries();
  void close_holes();
  void begin_edit();

  friend std::vector<Value> members_of(const Dict& set);

  std::vector<Entry> entries_;  // a hole's key is Unbound, and none is last
  size_t holes_ = 0;
  size_t first_ = 0;  // the place of the first that is no hole
  // A copy without the holes, made for whoever asks for all entries. Readers may be on several threads, so only the
  // next change can adopt it.
  mutable std::vector<Entry> packed_;
  mutable std::atomic<bool> is_packed_{false};
  size_t unarranged_ = 0;  // how many members a set has gained since they were put in the order of iteration
  std::unordered_multimap<size_t, size_t> places_;  // by hash
  uint64_t version_ = 0;
  Ref<HostDict> host_;
};

// An empty dict or set of the same class, and with the same factory.
Value empty_like(const Value& container);
// A torch.Size.
Value torch_size(std::vector<Value> sizes);
// Plain for a value that has no flavors.
Flavor flavor_of(const Value& value);

// The result of keys(), values() or items(). It is a list, as in TorchScript, but it reflects later changes to its
// dict, as Python's views do.
class DictView final : public List {
 public:
  enum class Part : uint8_t { Keys, Values, Items };

  DictView(Value dict, Part part) : List({}), dict(std::move(dict)), part(part) { is_plain_ = false; }

  // Null unless the value is a view that has not been edited.
  static const DictView* of(const Value& value);
  Value part_of(const Dict::Entry& entry) const;

  Value dict;
  Part part;

 private:
  friend class List;

  void catch_up() const;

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
  // The methods and attributes that the class adds to its tuples' fields. A method takes the tuple as first argument.
  virtual Ref<Callable> tuple_method(Symbol /*name*/) { return nullptr; }
  virtual std::optional<Value> tuple_attribute(const Value& /*tuple*/, Symbol /*name*/) { return std::nullopt; }
  std::optional<Value> find_attribute(Symbol name) override;

  std::vector<Symbol> fields;

 private:
  std::string name_;
  std::vector<Value> defaults_;  // of the last fields
};

struct Tuple : RefCounted {
  ~Tuple() override {
    if (origin) release_origin(origin);
  }

  std::vector<Value> items;
  Ref<TupleType> type;  // if it is a named tuple
  // Whoever makes the tuple may set these.
  mutable Flavor flavor = Flavor::Plain;
  mutable void* origin = nullptr;  // the host's tuple that this is a copy of
  mutable void (*release_origin)(void*) = nullptr;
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
  Birth birth;
};

class Iterator : public Object {
 public:
  std::string type_name() const override { return "iterator"; }
  // False at the end.
  virtual bool next(Value& item) = 0;
};

}  // namespace rl
