#include "bound_names.h"

#include <algorithm>

#include "script/namespace.h"

namespace rl {
namespace {

thread_local const BoundNames::Use* innermost_use = nullptr;

// Null if the referent is dead. Calling the weak reference would cost more than all of a call's other checks.
PyObject* referent_of(nb::handle reference) {
  PyObject* const object = reinterpret_cast<PyWeakReference*>(reference.ptr())->wr_object;
  return object == Py_None || Py_REFCNT(object) == 0 ? nullptr : object;
}

// Unwraps the tracer's patches, which are in place while any thread traces but do not affect compiled code.
PyObject* past_tracer(PyObject* object) {
  PyObject* const attributes =
      PyFunction_Check(object) ? reinterpret_cast<PyFunctionObject*>(object)->func_dict : nullptr;
  PyObject* const original = attributes ? PyDict_GetItemString(attributes, "_rushlight_patches") : nullptr;
  return original ? original : object;
}

bool means_the_same(PyObject* now, PyObject* before) {
  return now == before || (before && past_tracer(now) == past_tracer(before));
}

}  // namespace

BoundNames::Use::Use(const BoundNames& names) : names_(names), outer_(std::exchange(innermost_use, this)) {}

BoundNames::Use::~Use() { innermost_use = outer_; }

BoundNames::BoundNames(nb::handle function)
    : function_(function),
      code_(nb::borrow(PyFunction_GET_CODE(function.ptr()))),
      defaults_(nb::borrow(PyFunction_GET_DEFAULTS(function.ptr()))) {}

void BoundNames::add(nb::handle dict, Symbol name, nb::handle object) {
  nb::object key = nb::borrow(python_name(name));
  const auto is_it = [&](const Entry& entry) { return entry.dict.is(dict) && entry.key.is(key); };
  if (std::ranges::any_of(entries_, is_it)) return;
  const nb::handle present = PyDict_GetItem(dict.ptr(), key.ptr());
  entries_.push_back({nb::borrow(dict), std::move(key), nb::borrow(present ? present : object), !present});
}

void BoundNames::add_cell(size_t index, Symbol name, nb::handle object) {
  if (std::ranges::count(cells_, index, &CellEntry::index) > 0) return;
  const bool is_weak = PyType_SUPPORTS_WEAKREFS(Py_TYPE(object.ptr()));
  cells_.push_back(
      {index, nb::borrow(python_name(name)), is_weak ? nb::object(nb::weakref(object)) : nb::borrow(object), is_weak});
}

nb::handle BoundNames::rebound_name() const {
  for (const Entry& entry : entries_) {
    PyObject* const now = PyDict_GetItemWithError(entry.dict.ptr(), entry.key.ptr());
    if (now ? !means_the_same(now, entry.object.ptr()) : !entry.may_be_absent) return entry.key;
  }
  PyObject* const owner = referent_of(function_);
  for (const CellEntry& cell : cells_) {
    if (!owner) break;
    const PyObject* const bound = cell.is_weak ? referent_of(cell.reference) : cell.reference.ptr();
    if (!bound || PyCell_GET(PyTuple_GET_ITEM(PyFunction_GET_CLOSURE(owner), cell.index)) != bound) return cell.key;
  }
  return {};
}

bool BoundNames::is_current() const {
  PyObject* const owner = referent_of(function_);
  if (owner && (PyFunction_GET_CODE(owner) != code_.ptr() || PyFunction_GET_DEFAULTS(owner) != defaults_.ptr())) {
    return false;
  }
  return !rebound_name();
}

bool BoundNames::hold() {
  if (Watcher* watcher = Watcher::current()) {
    watcher->ask(Ref<Object>(this), {}, [](const Value& names, Symbol /*name*/) {
      return std::optional<Value>(static_cast<BoundNames&>(names.as_object()).is_current());
    });
  }
  return is_current();
}

void BoundNames::check() const {
  if (const nb::handle name = rebound_name()) {
    fail_as(kUnsupported, "{} has been replaced since the call of {} began, which is not supported", python_text(name),
            python_text(code_.attr("co_name")));
  }
}

void BoundNames::check_running() {
  for (const Use* use = innermost_use; use; use = use->outer_) use->names_.check();
}

std::optional<Value> BoundNames::find_attribute(Symbol name) {
  if (name != kBoundNames) return std::nullopt;
  check();
  return Value();
}

}  // namespace rl
