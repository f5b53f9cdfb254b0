#include "shared_container.h"

#include "border.h"
#include "host_objects.h"
#include "laziness.h"
#include "runtime/protocol.h"

namespace rl {
namespace {

PyTypeObject& builtin_type_of(PyObject* object) {
  if (PyDict_Check(object)) return PyODict_Check(object) ? PyODict_Type : PyDict_Type;
  return PyList_Check(object) ? PyList_Type : PyFrozenSet_Check(object) ? PyFrozenSet_Type : PySet_Type;
}

bool have_same_items(nb::handle a, nb::handle b) {
  const auto items_of = [](nb::handle list) {
    return std::span(PySequence_Fast_ITEMS(list.ptr()), PyList_GET_SIZE(list.ptr()));
  };
  return std::ranges::equal(items_of(a), items_of(b));
}

// Whether converting the key to Python may give a different object than the one that it came from.
bool may_change_at_border(const Value& key) {
  return key.kind() == Value::Kind::DType || (key.is_object() && !origin_of(key.as_object()));
}

}  // namespace

size_t SharedContainer::own_size() const {
  PyObject* const raw = object.ptr();
  return PyList_Check(raw) ? PyList_GET_SIZE(raw) : PyDict_Check(raw) ? PyDict_GET_SIZE(raw) : PySet_GET_SIZE(raw);
}

size_t SharedContainer::size() const { return own_size() + (new_keys_ ? nb::len(new_keys_) : appended_.size()); }

Value SharedContainer::read(nb::handle item) { return border_.to_value(nb::borrow(item), holds_arguments); }

nb::object SharedContainer::call_builtin(const char* method, nb::handle first, nb::handle second) const {
  const nb::object function = nb::handle(reinterpret_cast<PyObject*>(&builtin_type_of(object.ptr()))).attr(method);
  return second ? function(object, first, second) : first ? function(object, first) : function(object);
}

// For a dict, its keys and values in turn.
nb::object SharedContainer::own_items() const {
  PyObject* const raw = object.ptr();
  if (PyList_Check(raw)) return checked(PyList_GetSlice(raw, 0, PY_SSIZE_T_MAX));
  nb::list items;
  if (PyDict_Check(raw) && !PyODict_Check(raw)) {
    Py_ssize_t place = 0;
    for (PyObject *key = nullptr, *value = nullptr; PyDict_Next(raw, &place, &key, &value);) {
      items.append(nb::handle(key));
      items.append(nb::handle(value));
    }
    return items;
  }
  for (const nb::handle key : checked(builtin_type_of(raw).tp_iter(raw))) {
    items.append(key);
    if (PyDict_Check(raw)) items.append(nb::handle(PyDict_GetItem(raw, key.ptr())));
  }
  return items;
}

// An operator may ask for the copy many times, so it is compared with Python's items only if Python may have run.
const Value& SharedContainer::copy() {
  static std::atomic<uint64_t> copies{0};
  const size_t width = PyDict_Check(object.ptr()) ? 2 : 1;
  const uint64_t turn = python_epoch();
  if (copied_ && copied_in_turn_ == turn && nb::len(copied_) == width * own_size()) return copy_;
  const nb::object items = own_items();
  copied_in_turn_ = turn;
  if (copied_ && have_same_items(items, copied_)) return copy_;

  const auto item = [&](size_t i) { return nb::handle(PyList_GET_ITEM(items.ptr(), i)); };
  const size_t count = nb::len(items);
  Value made;
  if (PyList_Check(object.ptr())) {
    std::vector<Value> values;
    values.reserve(count + appended_.size());
    for (size_t i = 0; i < count; ++i) values.push_back(replaced_.contains(i) ? replaced_[i] : read(item(i)));
    values.insert(values.end(), appended_.begin(), appended_.end());
    made = Value::list(std::move(values));
  } else {
    std::vector<Dict::Entry> entries;
    for (size_t i = 0; i < count; i += width) {
      const Value* newer = deferred(item(i));
      entries.emplace_back(read(item(i)), newer ? *newer : width == 2 ? read(item(i + 1)) : Value());
    }
    if (new_keys_) {
      for (const nb::handle key : new_keys_) entries.emplace_back(read(key), *deferred(key));
    }
    made = Value::dict();
    made.as_dict().move_to(nullptr, entries);
  }
  ContainerBorder& all = border_.containers();
  copy_.is_none() ? all.copied_.push_back(object.ptr()) : all.retired_.push_back(std::move(copy_));
  all.are_copies_stale_ |= !all.retired_.empty();
  copy_ = std::move(made);
  copied_ = items;
  copy_number_ = ++copies;
  return copy_;
}

void SharedContainer::forget_copy() {
  copy_ = {};
  copied_.reset();
}

void SharedContainer::defer() {
  copied_.reset();
  if (!std::exchange(is_waiting_, true)) border_.containers().waiting_.push_back(this);
}

// Call before a write that is not deferred.
void SharedContainer::begin_write() {
  border_.write_in_order([] {});
  copied_.reset();
}

// Applies the deferred writes, before an operation that the overlay cannot represent.
void SharedContainer::settle() {
  if (is_waiting_) border_.settle();
}

void SharedContainer::publish() {
  is_waiting_ = false;
  ++publications;
  copied_.reset();
  const std::vector<Value> values = std::exchange(appended_, {});
  new_keys_.reset();
  if (const nb::object places = std::exchange(places_, {})) {
    for (const auto [key, place] : nb::borrow<nb::dict>(places)) {
      store(key, border_.to_stored(values[nb::cast<size_t>(place)]));
    }
    return;
  }
  for (const auto& [index, value] : std::exchange(replaced_, {})) {
    check(PyList_SetItem(object.ptr(), static_cast<Py_ssize_t>(index), border_.to_stored(value).release().ptr()));
  }
  for (const Value& value : values) check(PyList_Append(object.ptr(), border_.to_stored(value).ptr()));
}

Value SharedContainer::at(size_t index) {
  const size_t own = own_size();
  if (index >= own + appended_.size()) fail_as(kIndexError, "list index out of range");
  if (index >= own) return appended_[index - own];
  const auto newer = replaced_.find(index);
  return newer == replaced_.end() ? read(PyList_GET_ITEM(object.ptr(), index)) : newer->second;
}

void SharedContainer::splice(size_t first, size_t count, std::span<const Value> items) {
  const bool waits = std::ranges::any_of(items, [&](const Value& item) { return is_lazy(border_, item); });
  if (waits) return splice_now(first, count, items, true);
  const bool replaces = count == 1 && items.size() == 1;
  border_.write_in_order([&] { splice_now(first, count, items, false); }, replaces ? items.data() : nullptr);
}

void SharedContainer::splice_now(size_t first, size_t count, std::span<const Value> items, bool waits) {
  const bool replaces = count == 1 && items.size() == 1;
  const size_t own = own_size();
  if (first >= own && (waits || !appended_.empty())) {
    const auto start = appended_.begin() + static_cast<ptrdiff_t>(std::min(first - own, appended_.size()));
    const auto end = start + std::min(static_cast<ptrdiff_t>(count), appended_.end() - start);
    appended_.insert(appended_.erase(start, end), items.begin(), items.end());
    return defer();
  }
  if (replaces && first < own && (waits || replaced_.contains(first))) {
    replaced_[first] = items[0];
    return defer();
  }
  if (first == 0 && count == List::kEnd) {
    replaced_.clear();
    appended_.clear();
    if (waits) return splice(0, count, {}), splice(List::kEnd, 0, items);
  }
  const bool is_clear_of_deferred = (replaces || replaced_.empty()) && (appended_.empty() || count <= own - first);
  if (waits || !is_clear_of_deferred) border_.settle();
  nb::list converted;
  for (const Value& item : items) converted.append(border_.to_stored(item));
  copied_.reset();
  const size_t last = std::min<size_t>(first + count, PY_SSIZE_T_MAX);
  check(PyList_SetSlice(object.ptr(), static_cast<Py_ssize_t>(first), static_cast<Py_ssize_t>(last), converted.ptr()));
  // The items' tensors were sent out only just now, so settle again to connect their histories.
  if (waits) border_.settle();
}

std::optional<Value> SharedContainer::pop(int64_t index) {
  begin_write();
  if (!replaced_.empty()) settle();
  const auto count = static_cast<int64_t>(size());
  if (index < -count || index >= count) return std::nullopt;
  const auto place = static_cast<Py_ssize_t>(index < 0 ? index + count : index);
  if (const Py_ssize_t beyond = place - PyList_GET_SIZE(object.ptr()); beyond >= 0) {
    Value item = std::move(appended_[beyond]);
    appended_.erase(appended_.begin() + beyond);
    return item;
  }
  // Remove the item before converting it: that may run Python's code, and another thread could then pop it too.
  const nb::object item = nb::borrow(PyList_GET_ITEM(object.ptr(), place));
  check(PyList_SetSlice(object.ptr(), place, place + 1, nullptr));
  return read(item);
}

nb::object SharedContainer::key_for(const Value& key) {
  if (key.is_list() || key.is_dict() || (key.is_set() && flavor_of(key) != Flavor::Frozen)) hash_of(key);  // raises
  if (may_change_at_border(key)) {
    for (const nb::handle known : checked(PySequence_List(keys().ptr()))) {
      if (!PyUnicode_Check(known.ptr()) && !PyLong_Check(known.ptr()) && read(known).is(key)) return nb::borrow(known);
    }
  }
  if (!is_lazy(border_, key)) return border_.to_python(key);
  border_.settle();
  nb::object made = border_.to_python(key);
  border_.settle();
  return made;
}

nb::object SharedContainer::keys() const {
  nb::object own = checked(builtin_type_of(object.ptr()).tp_iter(object.ptr()));
  if (!new_keys_ || nb::len(new_keys_) == 0) return own;
  return nb::module_::import_("itertools").attr("chain")(own, new_keys_);
}

const Value* SharedContainer::deferred(nb::handle key) const {
  PyObject* const place = places_ ? PyDict_GetItem(places_.ptr(), key.ptr()) : nullptr;
  return place ? &appended_[PyLong_AsSize_t(place)] : nullptr;
}

bool SharedContainer::contains(const Value& key) {
  const nb::object wanted = key_for(key);
  if (!PyDict_Check(object.ptr())) return check(PySet_Contains(object.ptr(), wanted.ptr())) > 0;
  return check(PyDict_Contains(object.ptr(), wanted.ptr())) > 0 || deferred(wanted);
}

std::optional<Value> SharedContainer::get(const Value& key) {
  if (!PyDict_Check(object.ptr())) return contains(key) ? std::optional(Value()) : std::nullopt;
  return get_by(key_for(key));
}

std::optional<Value> SharedContainer::get_by(nb::handle key) {
  if (const Value* newer = deferred(key)) return *newer;
  if (PyObject* const item = PyDict_GetItemWithError(object.ptr(), key.ptr())) return read(item);
  if (PyErr_Occurred()) throw nb::python_error();
  return std::nullopt;
}

void SharedContainer::store(nb::handle key, nb::handle item) const {
  check(builtin_type_of(object.ptr()).tp_as_mapping->mp_ass_subscript(object.ptr(), key.ptr(), item.ptr()));
}

void SharedContainer::set_by(nb::handle key, const Value& value) {
  if (!PyDict_Check(object.ptr())) return begin_write(), void(check(PySet_Add(object.ptr(), key.ptr())));
  if (is_lazy(border_, value)) return set_now(key, value, true);
  // Storing the same tensor back, as after `state["step"] += 1`, changes nothing, so no flush is needed to order it.
  const nb::handle same = value.is_tensor() ? border_.tensors().origin_of(value.as_stored_tensor()) : nb::handle();
  if (same && !deferred(key) && same.is(PyDict_GetItem(object.ptr(), key.ptr()))) return;
  border_.write_in_order([&] { set_now(key, value, false); }, &value);
}

void SharedContainer::set_now(nb::handle key, const Value& value, bool waits) {
  if (const Value* newer = deferred(key)) return appended_[newer - appended_.data()] = value, defer();
  const bool is_new = check(PyDict_Contains(object.ptr(), key.ptr())) == 0;
  // A new key is deferred if other new keys are, to preserve the order of insertion.
  if (!waits && (!is_new || !new_keys_ || nb::len(new_keys_) == 0)) {
    store(key, border_.to_stored(value));
    return copied_.reset();
  }
  if (!places_) {
    places_ = nb::dict();
    new_keys_ = nb::list();
  }
  places_[key] = appended_.size();
  appended_.push_back(value);
  if (is_new) check(PyList_Append(new_keys_.ptr(), key.ptr()));
  defer();
}

Value SharedContainer::set_default(const Value& key, const Value& fallback) {
  const nb::object wanted = key_for(key);
  if (!is_lazy(border_, fallback)) begin_write();
  if (is_lazy(border_, fallback) || is_waiting_) return set_by(wanted, fallback), fallback;
  const nb::object offered = border_.to_stored(fallback);
  if (std::optional<Value> rival = get_by(wanted)) return *rival;
  store(wanted, offered);
  return fallback;
}

std::optional<Value> SharedContainer::take(const Value& key) {
  const nb::object wanted = key_for(key);
  begin_write();
  if (!PyDict_Check(object.ptr())) {
    return check(PySet_Discard(object.ptr(), wanted.ptr())) > 0 ? std::optional(Value()) : std::nullopt;
  }
  const nb::object item = nb::borrow(PyDict_GetItemWithError(object.ptr(), wanted.ptr()));
  if (PyErr_Occurred()) throw nb::python_error();
  if (item) store(wanted, {});
  const Value* newer = deferred(wanted);
  if (!newer) return item ? std::optional(read(item)) : std::nullopt;
  Value value = std::move(appended_[newer - appended_.data()]);
  nb::del(places_[wanted]);
  if (!item) new_keys_.attr("remove")(wanted);
  return value;
}

std::optional<Dict::Entry> SharedContainer::take_end(bool last) {
  begin_write();
  if (size() == 0) return std::nullopt;
  if (!PyDict_Check(object.ptr())) return Dict::Entry(read(call_builtin("pop")), {});
  if (last) settle();
  if (last && !PyODict_Check(object.ptr())) {
    const nb::object pair = call_builtin("popitem");
    return Dict::Entry(read(pair[0]), read(pair[1]));
  }
  if (is_waiting_ || !PyODict_Check(object.ptr())) {
    Value key = read(*keys().begin());
    std::optional<Value> item = take(key);
    return item ? std::optional(Dict::Entry(std::move(key), std::move(*item))) : take_end(last);
  }
  const nb::object pair = call_builtin("popitem", nb::bool_(last));
  return Dict::Entry(read(pair[0]), read(pair[1]));
}

bool SharedContainer::move_to_end(const Value& key, bool last) {
  if (!PyODict_Check(object.ptr())) fail_as(kAttributeError, "'dict' object has no attribute 'move_to_end'");
  const nb::object wanted = key_for(key);
  begin_write();
  if (new_keys_ && nb::len(new_keys_) > 0) settle();
  if (check(PyDict_Contains(object.ptr(), wanted.ptr())) == 0) return false;
  call_builtin("move_to_end", wanted, nb::bool_(last));
  return true;
}

void SharedContainer::clear() {
  begin_write();
  appended_.clear();
  places_.reset();
  new_keys_.reset();
  call_builtin("clear");
}

}  // namespace rl
