#pragma once

#include <map>

#include "python.h"
#include "runtime/host_containers.h"

namespace rl {

class Border;

// A Python container as one call sees it: Python's items, overlaid with the call's deferred writes. It calls the
// methods of the built-in type, bypassing any overrides in a subclass. See container_border.h.
class SharedContainer {
 public:
  SharedContainer(Border& border, nb::handle object) : object(nb::borrow(object)), border_(border) {}

  size_t size() const;
  // The size of Python's container, without the deferred writes.
  size_t own_size() const;
  // A cached native copy of all the items, including the deferred writes.
  const Value& copy();
  uint64_t copy_number() const { return copy_number_; }

  // For a list.
  Value at(size_t index);
  void splice(size_t first, size_t count, std::span<const Value> items);
  std::optional<Value> pop(int64_t index);

  // For a dict or a set.
  bool contains(const Value& key);
  std::optional<Value> get(const Value& key);
  std::optional<Value> get_by(nb::handle key);
  void set(const Value& key, const Value& value) { set_by(key_for(key), value); }
  void set_by(nb::handle key, const Value& value);
  Value set_default(const Value& key, const Value& fallback);
  std::optional<Value> take(const Value& key);
  std::optional<Dict::Entry> take_end(bool last);
  bool move_to_end(const Value& key, bool last);
  void clear();
  // An iterator over Python's keys, and then the deferred ones. publish() invalidates it.
  nb::object keys() const;
  const Value* deferred(nb::handle key) const;
  Value read(nb::handle item);

  void publish();
  void forget_copy();
  // Whether it can be dropped: it has no deferred writes, no copy, and no view that is in use.
  bool is_idle() const {
    return !is_waiting_ && copy_.is_none() && (view.is_none() || view.identity()->use_count() == 1);
  }

  nb::object object;
  Value view;
  bool holds_arguments = false;  // if so, an array in it is treated as a tensor
  uint64_t publications = 0;

 private:
  nb::object own_items() const;
  nb::object key_for(const Value& key);
  nb::object call_builtin(const char* method, nb::handle first = {}, nb::handle second = {}) const;
  void store(nb::handle key, nb::handle item) const;
  void splice_now(size_t first, size_t count, std::span<const Value> items, bool waits);
  void set_now(nb::handle key, const Value& value, bool waits);
  void defer();
  void begin_write();
  void settle();

  Border& border_;
  bool is_waiting_ = false;
  std::map<size_t, Value> replaced_;  // for a list: deferred replacements, by index
  std::vector<Value> appended_;       // deferred appends to a list; for a dict, the values that places_ indexes
  nb::object places_;                 // of a dict: for each deferred key, an index into appended_
  nb::object new_keys_;               // the deferred keys that Python's dict does not have yet

  Value copy_;
  nb::object copied_;  // Python's items when the copy was made; absent once we have changed any
  uint64_t copied_in_turn_ = 0;
  uint64_t copy_number_ = 0;
};

}  // namespace rl
