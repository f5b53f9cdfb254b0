// The guard on the Python state that a trace has read. It is a flat list of checks, such as "this dict has 2.0 under
// 'SCALE'", which _tracing/state_guard.py describes.
//
// A trace begins by reading the global `python_state` from the guard, which gives None or raises. So inlining and
// replay keep the guard, as they keep any read of a global, and freezing and saving drop it when they turn globals into
// constants. The globals live0, live1 and so on are Python functions that the trace calls. Freezing and saving see
// None.

#include "traced_state.h"

#include <frameobject.h>

#include <bit>
#include <cstring>

#include "border.h"
#include "frame_stack.h"
#include "reachability.h"
#include "vm/script_function.h"

namespace rl {
namespace {

constexpr int kDeepestComparison = 8;
constexpr std::string_view kLive = "live";

bool same(PyObject* now, PyObject* expected, int depth = kDeepestComparison);

bool same_items(PyObject* now, PyObject* expected, int depth) {
  if (Py_SIZE(now) != Py_SIZE(expected)) return false;
  PyObject** const ours = PySequence_Fast_ITEMS(now);
  PyObject** const theirs = PySequence_Fast_ITEMS(expected);
  for (Py_ssize_t index = 0; index < Py_SIZE(now); ++index) {
    if (ours[index] != theirs[index] && !same(ours[index], theirs[index], depth)) return false;
  }
  return true;
}

bool same_entries(PyObject* now, PyObject* expected, int depth) {
  if (PyDict_GET_SIZE(now) != PyDict_GET_SIZE(expected)) return false;
  Py_ssize_t places[2] = {0, 0};
  PyObject* keys[2];
  PyObject* values[2];
  while (PyDict_Next(now, &places[0], &keys[0], &values[0]) &&
         PyDict_Next(expected, &places[1], &keys[1], &values[1])) {
    if (!same(keys[0], keys[1], depth) || !same(values[0], values[1], depth)) return false;
  }
  return true;
}

// While any thread traces, a few of torch's and math's functions are replaced by patches that name their originals.
bool is_patch_of(PyObject* function, PyObject* original) {
  PyObject* const attributes = reinterpret_cast<PyFunctionObject*>(function)->func_dict;
  return attributes && PyDict_GetItemString(attributes, "_rushlight_patches") == original;
}

// Whether the traced code would behave the same with either object. It runs no Python code.
bool same(PyObject* now, PyObject* expected, int depth) {
  if (now == expected) return true;
  if (PyFunction_Check(now)) return is_patch_of(now, expected);
  if (Py_TYPE(now) != Py_TYPE(expected) || depth == 0) return false;
  if (PyFloat_CheckExact(now)) {
    return std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(now)) == std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(expected));
  }
  if (PyLong_CheckExact(now) || PyUnicode_CheckExact(now) || PyBytes_CheckExact(now) || PyCFunction_Check(now)) {
    return PyObject_RichCompareBool(now, expected, Py_EQ) == 1;
  }
  if (PyMethod_Check(now)) {
    return PyMethod_GET_FUNCTION(now) == PyMethod_GET_FUNCTION(expected) &&
           PyMethod_GET_SELF(now) == PyMethod_GET_SELF(expected);
  }
  if (PyTuple_CheckExact(now) || PyList_CheckExact(now)) return same_items(now, expected, depth - 1);
  return PyDict_CheckExact(now) && same_entries(now, expected, depth - 1);
}

class Memory {
 public:
  explicit Memory(PyObject* object) : is_open_(PyObject_GetBuffer(object, &view_, PyBUF_RECORDS_RO) == 0) {
    if (!is_open_) PyErr_Clear();
  }
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() {
    if (is_open_) PyBuffer_Release(&view_);
  }

  // The other is a copy, and so contiguous.
  bool equals(const Memory& copy) const {
    const Py_buffer& other = copy.view_;
    if (!is_open_ || !copy.is_open_ || view_.len != other.len || std::strcmp(view_.format, other.format) != 0 ||
        !std::ranges::equal(std::span(view_.shape, view_.ndim), std::span(other.shape, other.ndim))) {
      return false;
    }
    if (view_.len == 0) return true;
    if (PyBuffer_IsContiguous(&view_, 'C')) return std::memcmp(view_.buf, other.buf, view_.len) == 0;
    std::vector<char> bytes(view_.len);
    return PyBuffer_ToContiguous(bytes.data(), const_cast<Py_buffer*>(&view_), view_.len, 'C') == 0 &&
           std::memcmp(bytes.data(), other.buf, view_.len) == 0;
  }

 private:
  Py_buffer view_{};
  bool is_open_;
};

bool same_contents(PyObject* now, PyObject* copy) {
  if (PyList_Check(now) && PyList_Check(copy)) return same_items(now, copy, kDeepestComparison);
  if (PyDict_Check(now) && PyDict_Check(copy)) return same_entries(now, copy, kDeepestComparison);
  return PyObject_CheckBuffer(now) && Memory(now).equals(Memory(copy));
}

// An ordinary exception counts as a missing value. Any other, such as KeyboardInterrupt, propagates.
void clear_ordinary_error() {
  if (!PyErr_Occurred()) return;
  if (!PyErr_ExceptionMatches(PyExc_Exception)) throw nb::python_error();
  PyErr_Clear();
}

// One check of the guard. It borrows its references from the tuple that it was made from.
class Check {
 public:
  Check(nb::handle check, nb::handle missing)
      : kind_(static_cast<Kind>(nb::cast<int>(check[0]))),
        owner_(nb::object(check[1]).ptr()),
        key_(nb::object(check[2]).ptr()),
        expected_(nb::object(check[3]).is(missing) ? nullptr : nb::object(check[3]).ptr()),
        memo_(kind_ == Kind::Size ? nb::cast<uint64_t>(check[3]) : 0) {}

  bool holds() {
    switch (kind_) {
      case Kind::Item: return item_holds();
      case Kind::Size: return std::cmp_equal(PyDict_Check(owner_) ? PyDict_GET_SIZE(owner_) : Py_SIZE(owner_), memo_);
      case Kind::Contents: return same_contents(owner_, expected_);
      case Kind::Class: return class_holds();
      case Kind::Function: return function_holds();
      case Kind::Cell: return is_expected(PyCell_GET(owner_));
      case Kind::ChainedItem: return chained_item_holds();
      default: return call_holds();
    }
  }

 private:
  enum class Kind : uint8_t { Item, Size, Contents, Class, Function, Cell, Call, Part, ChainedItem };

  bool is_expected(PyObject* now) const { return now == expected_ || (now && expected_ && same(now, expected_)); }

  bool item_holds() {
#if PY_VERSION_HEX < 0x030C0000
    const uint64_t version = reinterpret_cast<PyDictObject*>(owner_)->ma_version_tag;
    if (version == memo_) return true;
#endif
    PyObject* const now = PyDict_GetItemWithError(owner_, key_);
    if (!now) clear_ordinary_error();
#if PY_VERSION_HEX < 0x030C0000
    // Cache the version only for the identical object. An equal list could change later without changing the dict.
    if (now == expected_) memo_ = version;
#endif
    return is_expected(now);
  }

  bool chained_item_holds() const {
    PyObject* const name = PyTuple_GET_ITEM(key_, 0);
    PyObject* now = PyDict_GetItem(owner_, name);
    for (Py_ssize_t next = 1; !now && next < PyTuple_GET_SIZE(key_); ++next) {
      now = PyDict_GetItem(PyTuple_GET_ITEM(key_, next), name);
    }
    return is_expected(now);
  }

  bool class_holds() const {
    if (reinterpret_cast<PyObject*>(Py_TYPE(owner_)) != expected_) return false;
    if (key_ == Py_None) return true;
    const nb::object attributes = nb::steal(PyObject_GenericGetDict(owner_, nullptr));
    if (!attributes.is_valid()) clear_ordinary_error();
    return attributes.ptr() == key_;
  }

  bool function_holds() const {
    const auto is_part = [&](PyObject* now, int index) {
      return same(now ? now : Py_None, PyTuple_GET_ITEM(expected_, index));
    };
    return is_part(PyFunction_GET_CODE(owner_), 0) && is_part(PyFunction_GET_DEFAULTS(owner_), 1) &&
           is_part(PyFunction_GET_KW_DEFAULTS(owner_), 2);
  }

  bool call_holds() const {
    const bool has_argument = PyTuple_GET_SIZE(key_) > 1;
    PyObject* const arguments[] = {owner_, has_argument ? PyTuple_GET_ITEM(key_, 1) : nullptr};
    const nb::object now =
        nb::steal(PyObject_Vectorcall(PyTuple_GET_ITEM(key_, 0), arguments, 1 + has_argument, nullptr));
    if (!now.is_valid()) clear_ordinary_error();
    return is_expected(now.ptr()) ||
           (kind_ == Kind::Part && now.is_valid() && expected_ && same_contents(now.ptr(), expected_));
  }

  Kind kind_;
  PyObject* owner_;
  PyObject* key_;
  PyObject* expected_;  // null for what must be missing
  uint64_t memo_;       // the size, or a version of the dict at which the check held
};

// A Python object owns the checks, and this holds it weakly, because Python's collector cannot see references from C++.
class TracedState final : public Object, public Watcher::Asker {
 public:
  TracedState(nb::handle owner, nb::handle missing) : owner_(owner) {
    for (const nb::handle check : owner.attr("checks")) checks_.emplace_back(check, missing);
  }

  std::string type_name() const override { return "traced state"; }

  std::optional<Value> find_attribute(Symbol name) override {
    const bool is_function = name.text().starts_with(kLive);
    if (!is_function && name != "python_state") return std::nullopt;
    return in_python([&] {
      Border& border = Border::current();
      const nb::object owner = owner_();
      if (owner.is_none()) fail("this trace has been deleted");
      if (is_function) {
        const size_t index = std::stoul(name.text().substr(kLive.size()));
        // Freezing and saving read globals outside any call.
        return border.entry ? border.to_value(owner.attr("live_functions")[index]) : Value();
      }
      // Compiled code that calls the trace may have deferred a write to the guarded state.
      if (border.has_deferred()) border.settle();
      const auto broken = std::ranges::find_if(checks_, [](Check& check) { return !check.holds(); });
      if (broken != checks_.end()) fail("{}", python_text(owner.attr("complaint")(broken - checks_.begin())));
      return Value();
    });
  }

 private:
  nb::weakref owner_;
  std::vector<Check> checks_;
};

Handle with_guard(const Handle& trace, const Handle& before, const Handle& after) {
  auto& original = *trace.value.object_as<ScriptFunction>();
  Function function = *original.definition();
  for (Instruction& instruction : function.body.instructions) {
    if (instruction.op == Op::GetGlobal && instruction.constant.is(before.value)) instruction.constant = after.value;
  }
  std::vector<Value> defaults(original.default_values().begin(), original.default_values().end());
  return {make_ref<ScriptFunction>(std::move(function), std::move(defaults), original.optimizes()), trace.optimize};
}

PyFrameObject* as_frame(nb::handle frame) {
  if (!PyFrame_Check(frame.ptr())) throw nb::type_error("expected a frame");
  return reinterpret_cast<PyFrameObject*>(frame.ptr());
}

}  // namespace

void bind_traced_state(nb::module_& module) {
  module.def("traced_state",
             [](nb::handle owner, nb::handle missing) { return Handle{make_ref<TracedState>(owner, missing)}; });
  module.def("check_holds", [](nb::handle check, nb::handle missing) { return Check(check, missing).holds(); });
  module.def("with_guard", with_guard);
  module.def("would_outlive", would_outlive);
  module.def("top_of_stack", [](nb::handle frame, int count, int depth) {
    nb::list values;
    for (PyObject* const value : top_of_stack(as_frame(frame), count, depth)) values.append(nb::handle(value));
    return values;
  });
  module.def("local_slot", [](nb::handle frame, int index) {
    PyObject* const value = local_slot(as_frame(frame), index);
    return value ? nb::borrow(value) : nb::none();
  });
}

}  // namespace rl
