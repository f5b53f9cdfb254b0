#pragma once

#include <map>

#include "python.h"
#include "runtime/host_containers.h"

namespace rl {

class Border;

// One of Python's containers as one call sees it: Python's items, under the writes that are still deferred. It uses the
// methods of the built-in type, whatever the object's class has made of them. See container_border.h.
class SharedContainer {
 public:
  SharedContainer(Border& border, nb::handle object) : object(nb::borrow(object)), border_(border) {}

  size_t size() const;
  // Without what is deferred.
  size_t own_size() const;
  // All of it, as a container of our own.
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
  // Over Python's keys, and then the deferred ones. It is of no use after a publish().
  nb::object keys() const;
  const Value* deferred(nb::handle key) const;
  Value read(nb::handle item);

  void publish();
  void forget_copy();
  // Nothing holds its view or reads its copy, and no write waits.
  bool is_idle() const {
    return !is_waiting_ && copy_.is_none() && (view.is_none() || view.identity()->use_count() == 1);
  }

  nb::object object;
  Value view;
  bool holds_arguments = false;  // so an array in it stands for a tensor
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
  std::map<size_t, Value> replaced_;  // of a list
  std::vector<Value> appended_;       // to a list; for a dict, the values that places_ refers to
  nb::object places_;                 // of a dict: for each deferred key, an index into appended_
  nb::object new_keys_;               // those of them that Python's dict lacks

  Value copy_;
  nb::object copied_;  // Python's items when the copy was made; absent once we have changed any
  uint64_t copied_in_turn_ = 0;
  uint64_t copy_number_ = 0;
};

}  // namespace rl
