#include "border.h"

#include <cxxabi.h>
#include <unistd.h>

#include "api/engine.h"
#include "base/settings.h"
#include "foreign.h"
#include "graph/primitives.h"
#include "host_objects.h"
#include "ir/complex.h"
#include "ir/complex_number.h"
#include "ir/cycles.h"
#include "ir/operator.h"
#include "ir/protocol.h"
#include "ir/watcher.h"
#include "loans.h"
#include "sealing.h"
#include "vm/closure.h"
#include "vm/entry.h"

namespace rl {
namespace {

// Python ends a daemon thread that asks for the GIL at exit. Unwinding it would release objects with no GIL, so it
// sleeps instead.
void retake_gil(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (const abi::__forced_unwind&) {
    while (true) pause();
  }
}

void without_gil(const std::function<void()>& work) {
  const std::unique_ptr<PyThreadState, void (*)(PyThreadState*)> unlocked(PyEval_SaveThread(), retake_gil);
  work();
}

// Several times quicker to read than the precise clock.
std::chrono::nanoseconds coarse_time() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

void check_not_strict(const std::string& what) {
  if (strict_mode()) fail_as(kUnsupported, "{}, and RUSHLIGHT_STRICT forbids handing it to Python", what);
}

CallOptions options_for(Border& border, bool optimize) {
  CallOptions options{.host = &border};
  options.mode.executor = optimize ? &engine() : nullptr;
  options.mode.report = Border::report() ? &Border::report()->launches : nullptr;
  options.mode.unlocked = without_gil;
  border.modes().read(options);
  return options;
}

nb::handle default_dict_type() {
  static const nb::handle type = nb::object(nb::module_::import_("collections").attr("defaultdict")).release();
  return type;
}

bool is_default_dict(nb::handle object) { return PyDict_Check(object.ptr()) && object.type().is(default_dict_type()); }

bool is_mirrored(PyObject* object) {
  return PyList_CheckExact(object) || PyDict_CheckExact(object) || PyODict_CheckExact(object) ||
         PySet_CheckExact(object) || is_default_dict(object);
}

}  // namespace

Border& Border::current() {
  Watcher::spoil_current();
  auto* border = dynamic_cast<Border*>(Context::current().host);
  if (!border) fail_as(kUnsupported, "this code uses Python's objects, so it must be called from Python");
  return *border;
}

Report*& Border::report() {
  thread_local Report* wanted = nullptr;
  return wanted;
}

nb::object Border::call(bool optimize, const std::function<Value(Border&)>& body) {
  Border border;
  nb::object result;
  run_call(options_for(border, optimize), [&] {
    border.modes_.begin();
    Value value;
    try {
      value = with_memory_errors([&] { return body(border); });
      Recorder::current().flush();
    } catch (const Error&) {
      // What happened before the error stays done.
      std::exception_ptr first = std::current_exception();
      try {
        Recorder::current().flush();
      } catch (const Error&) {
        first = std::current_exception();
      }
      border.publish();
      border.finish();
      std::rethrow_exception(first);
    }
    border.publish();
    result = border.to_python(std::exchange(value, {}));
    border.finish();
    return Value();
  });
  return result;
}

void Border::finish() {
  autograd_.finish();
  mirrors_.clear();
  tensors_.pin(/*at_end=*/true);
  modes_.end();
}

void Border::resume_mirror(nb::handle object, const Value& value) {
  if (mirror_places_.contains(object.ptr())) return;
  add_mirror(object, value);
  read_mirror(mirrors_.size() - 1);
}

Handle Border::handle_of(const Value& value) const {
  Handle handle{value};
  const auto* closure = value.object_as<Closure>();
  for (const Value& cell : closure ? closure->cells() : std::span<const Value>()) {
    const Value& held = cell.object_as<Cell>()->value;
    const auto place = mirror_places_.find(held.identity());
    if (place != mirror_places_.end()) handle.mirrors.emplace_back(mirrors_[place->second].object, held);
  }
  return handle;
}

void Border::add_mirror(nb::handle object, const Value& value) {
  mirror_places_[object.ptr()] = mirror_places_[value.identity()] = mirrors_.size();
  mirrors_.push_back({nb::borrow(object), value});
}

void Border::read_mirror(size_t index) {
  const RecursionGuard guard;
  const nb::object object = mirrors_[index].object;
  const Value value = mirrors_[index].value;
  std::vector<std::pair<nb::object, Value>> parts;
  const auto read = [&](nb::handle part) { return parts.emplace_back(nb::borrow(part), to_value(part)).second; };
  if (value.is_list()) {
    std::vector<Value> items;
    for (const nb::handle item : object) items.push_back(read(item));
    value.as_list().edit() = std::move(items);
    value.as_list().modified = false;
  } else {
    Dict& dict = value.as_dict();
    dict.clear();
    for (const nb::handle key : object) {
      Value first = read(key);
      dict.set(std::move(first), value.is_dict() ? read(nb::object(object[key])) : Value());
    }
    dict.modified = false;
  }
  mirrors_[index].parts = std::move(parts);
}

void Border::write_mirror(size_t index) {
  const RecursionGuard guard;
  const nb::object object = mirrors_[index].object;
  const Value value = mirrors_[index].value;
  const std::vector<std::pair<nb::object, Value>> before = std::move(mirrors_[index].parts);
  std::unordered_map<const void*, nb::handle> by_identity;
  for (const auto& [original, part] : before) by_identity[part.identity()] = original;
  std::vector<Value> now = value.is_list() ? value.items() : std::vector<Value>();
  if (value.is_list()) {
    value.as_list().modified = false;
  } else {
    value.as_dict().modified = false;
    for (const auto& [key, item] : value.as_dict().entries()) {
      now.push_back(key);
      if (value.is_dict()) now.push_back(item);
    }
  }

  // Where items were only added, or a dict's values replaced, the rest is left alone for other threads.
  const size_t width = value.is_dict() ? 2 : 1;
  const auto stays = [&](size_t i) { return i < std::min(before.size(), now.size()) && before[i].second.is(now[i]); };
  bool rebuilds = false;
  for (size_t i = 0; i < before.size(); i += width) rebuilds |= !stays(i);
  std::vector<std::pair<nb::object, Value>> parts;
  nb::list items;
  for (size_t i = 0; i < now.size(); ++i) {
    nb::handle original = now[i].identity() ? by_identity[now[i].identity()] : nb::handle();
    if (stays(i)) original = before[i].first;
    const nb::object part = parts.emplace_back(original ? nb::borrow(original) : to_python(now[i]), now[i]).first;
    if ((i + 1) % width != 0 || (!rebuilds && stays(i))) continue;
    items.append(value.is_dict() ? nb::make_tuple(parts[i - 1].first, part) : part);
  }
  mirrors_[index].parts = std::move(parts);
  if (rebuilds) object.attr("clear")();
  object.attr(value.is_list() ? "extend" : "update")(items);
}

Value Border::tuple_to_value(nb::handle tuple) {
  const RecursionGuard guard;
  std::vector<Value> items;
  for (const nb::handle item : tuple) items.push_back(to_value(item));
  const Value type = PyTuple_CheckExact(tuple.ptr()) ? Value() : to_value(tuple.type());
  return Value::tuple(std::move(items), Ref<TupleType>(type.object_as<TupleType>()));
}

Value Border::to_value(nb::handle object) {
  PyObject* const raw = object.ptr();
  if (raw == Py_None) return {};
  if (PyBool_Check(raw)) return raw == Py_True;
  // A number with a metaclass may be a member of an enum.
  if ((PyLong_Check(raw) || PyFloat_Check(raw)) && !PyType_CheckExact(Py_TYPE(raw))) return object_to_value(object);
  if (PyLong_Check(raw)) {
    int overflow = 0;
    const int64_t integer = PyLong_AsLongLongAndOverflow(raw, &overflow);
    if (overflow != 0) fail_as(kOverflowError, "{} does not fit in 64 bits", python_text(object));
    return integer;
  }
  if (PyFloat_Check(raw)) return PyFloat_AS_DOUBLE(raw);
  if (PyComplex_Check(raw)) return complex_number(PyComplex_RealAsDouble(raw), PyComplex_ImagAsDouble(raw));
  if (PyUnicode_CheckExact(raw)) return python_text(object);
  if (const Tensor tensor = tensors_.bring_in(object)) return tensor;
  if (is_torch_tensor(object)) return foreign_tensor(object);
  if (PyTuple_Check(raw)) return tuple_to_value(object);
  if (is_mirrored(raw)) {
    if (const auto known = mirror_places_.find(raw); known != mirror_places_.end()) {
      return mirrors_[known->second].value;
    }
    Value value = PyList_Check(raw) ? Value::list() : PyDict_Check(raw) ? Value::dict() : Value::set();
    add_mirror(object, value);
    read_mirror(mirrors_.size() - 1);
    if (is_default_dict(object)) value.as_dict().factory = to_value(object.attr("default_factory"));
    return value;
  }
  if (PyFrozenSet_CheckExact(raw)) {
    const Value set = Value::set();
    for (const nb::handle item : object) set.as_dict().set(to_value(item), {});
    return set;
  }
  if (raw == Py_Ellipsis) return Value::ellipsis();
  if (PySlice_Check(raw) || PyRange_Check(raw)) {
    const Value start = to_value(object.attr("start"));
    const Value stop = to_value(object.attr("stop"));
    const Value step = to_value(object.attr("step"));
    return PySlice_Check(raw) ? Value::slice(start, stop, step)
                              : Value::range(start.as_int(), stop.as_int(), step.as_int());
  }
  if (Torch::get() && object.type().is(Torch::get()->device_type)) return device_named(python_text(object));
  return object_to_value(object);
}

nb::object Border::tuple_to_python(const Value& value) {
  const RecursionGuard guard;
  nb::list items;
  for (const Value& item : value.items()) items.append(to_python(item));
  const Ref<TupleType>& type = value.as_tuple().type;
  if (!type) return nb::tuple(items);
  nb::list fields;
  for (const Symbol& field : type->fields) fields.append(python_name(field));
  const nb::handle origin = origin_of(*type);
  return border_function("make_named_tuple")(origin ? origin : nb::none(), to_python_str(type->name()),
                                             nb::tuple(fields), items);
}

nb::object Border::to_python(const Value& value) {
  using Kind = Value::Kind;
  if (value.member()) return object_to_python(value);
  if (const nb::handle tensor = tensor_behind(value)) return nb::borrow(tensor);
  if (const auto* z = value.object_as<ComplexNumber>()) return nb::steal(PyComplex_FromDoubles(z->re, z->im));
  switch (value.kind()) {
    case Kind::Bool: return nb::bool_(value.as_bool());
    case Kind::Int: return nb::int_(value.as_int());
    case Kind::Float: return nb::float_(value.as_float());
    case Kind::Str: return to_python_str(value.as_str());
    case Kind::Tensor: return tensors_.send_out(value.as_any_tensor());
    case Kind::Tuple: return tuple_to_python(value);
    case Kind::DType:
      return border_function("make_dtype")(to_python_str(to_text(value.as_any_dtype())), tensors_.gives_torch());
    case Kind::Device:
      return border_function("make_device")(to_python_str(to_text(value.as_device())), tensors_.gives_torch());
    case Kind::Ellipsis: return nb::ellipsis();
    case Kind::Slice: {
      const Slice& slice = value.as_slice();
      return nb::handle(reinterpret_cast<PyObject*>(&PySlice_Type))(to_python(slice.start), to_python(slice.stop),
                                                                    to_python(slice.step));
    }
    case Kind::Range: {
      const Range& range = value.as_range();
      return nb::handle(reinterpret_cast<PyObject*>(&PyRange_Type))(range.start, range.stop, range.step);
    }
    case Kind::List:
    case Kind::Dict:
    case Kind::Set: {
      if (const auto known = mirror_places_.find(value.identity()); known != mirror_places_.end()) {
        return mirrors_[known->second].object;
      }
      nb::object object = value.is_list()   ? nb::object(nb::list())
                          : value.is_dict() ? nb::object(nb::dict())
                                            : nb::object(nb::set());
      if (value.is_dict() && !value.as_dict().factory.is_none()) {
        object = default_dict_type()(to_python(value.as_dict().factory));
      }
      add_mirror(object, value);
      write_mirror(mirrors_.size() - 1);
      return object;
    }
    case Kind::Object: return object_to_python(value);
    default: return nb::none();
  }
}

const Value* Border::stored_attribute(nb::handle object, Symbol name) const {
  for (const Store& store : stores_) {
    if (store.object.is(object) && store.name == name) return &store.value;
  }
  return nullptr;
}

void Border::store_attribute(nb::handle object, Symbol name, Value value) {
  std::erase_if(stores_, [&](const Store& store) { return store.object.is(object) && store.name == name; });
  stores_.push_back({nb::borrow(object), name, std::move(value)});
}

void Border::settle_stores(nb::handle object) {
  if (std::ranges::none_of(stores_, [&](const Store& store) { return store.object.is(object); })) return;
  Recorder::current().flush();
  publish();
  refresh();
  modes_.refresh();
}

// Python's code may have changed anything. What the program no longer holds is let go.
void Border::refresh() {
  std::erase_if(mirrors_, [](const Mirror& mirror) { return mirror.value.identity()->use_count() == 1; });
  mirror_places_.clear();
  for (size_t i = 0; i < mirrors_.size(); ++i) {
    mirror_places_[mirrors_[i].object.ptr()] = mirror_places_[mirrors_[i].value.identity()] = i;
  }
  tensors_.refresh();
  for (size_t i = 0, known = mirrors_.size(); i < known; ++i) read_mirror(i);
}

void Border::publish() {
  tensors_.report_writes();
  for (const Store& store : std::exchange(stores_, {})) {
    nb::setattr(store.object, python_name(store.name), to_python(store.value));
  }
  // Writing may add mirrors, which are up to date.
  for (size_t i = 0, count = mirrors_.size(); i < count; ++i) {
    const Value& value = mirrors_[i].value;
    if (value.is_list() ? value.as_list().modified : value.as_dict().modified) write_mirror(i);
  }
}

Value Border::call_host(nb::handle function, Arguments arguments, const std::string& what, bool asked) {
  if (!asked) check_not_strict(what);
  return hand_over(function, arguments, what, !asked);
}

Value Border::hand_over(nb::handle function, Arguments arguments, const std::string& what, bool warns) {
  const Ref<const Site> site = CallFrame::user_site();
  if (report()) report()->host_calls.emplace_back(what, site);
  Recorder::current().flush();
  return in_python([&] {
    if (warns) {
      border_function("warn_of_host_call")(to_python_str(what), to_python_str(site ? site->source->name : ""),
                                           site ? site->line() : 0);
    }
    publish();
    tensors_.pin(/*at_end=*/false);
    nb::list positional;
    nb::dict named;
    const size_t count = arguments.positional_count();
    for (size_t i = 0; i < count; ++i) positional.append(to_python(arguments.values[i]));
    for (size_t k = 0; k < arguments.keywords.size(); ++k) {
      named[python_name(arguments.keywords[k])] = to_python(arguments.values[count + k]);
    }
    nb::object result;
    try {
      result = modes_.call_python(function, positional, named);
    } catch (const nb::python_error&) {
      refresh();
      throw;
    }
    refresh();
    return sealed_if_loaded(to_value(result));
  });
}

std::optional<Value> Border::call_operator(const Operator& op, Arguments arguments, const std::string& reason) {
  const Dialect dialect = op.dialect();
  const nb::object function = in_python([&] {
    return border_function("host_operator")(to_python_str(op.name().text()), op.exists(), dialect.method,
                                            dialect.is_sealed(), dialect.archive_version);
  });
  if (function.is_none()) return std::nullopt;
  check_not_strict(reason);
  // One foreign tensor leads to the next, so the first warning stands for all that follow. An operator that we lack
  // gets its own.
  const bool spreads = entry && (op.exists() || Context::current().host_mode || find_foreign(arguments.values));
  if (spreads && !std::exchange(entry->warned_of_tensors, true)) {
    const Ref<const Site> site = CallFrame::user_site();
    in_python([&] {
      border_function("warn_of_foreign_tensors")(to_python_str(reason), to_python_str(site ? site->source->name : ""),
                                                 site ? site->line() : 0);
    });
  }
  Value result = hand_over(function, arguments, reason, !spreads);
  if (entry && is_foreign_tensor(result)) entry->warned_of_tensors = true;
  return result;
}

bool Border::is_operand(const Value& object) {
  const nb::handle origin = origin_of(object.as_object());
  return origin && Torch::get() && in_python([&] { return border_function("is_operand")(origin).is(Py_True); });
}

void Border::print(std::string_view text) {
  in_python([&] {
    const nb::handle out = PySys_GetObject("stdout");
    if (out && !out.is_none()) out.attr("write")(to_python_str(text));
  });
}

void Border::warn(std::string_view message) {
  in_python([&] { nb::module_::import_("warnings").attr("warn")(to_python_str(message)); });
}

void Border::poll() {
  constexpr std::chrono::milliseconds kInterval(10);
  const std::chrono::nanoseconds now = coarse_time();
  if (!last_poll_) last_poll_ = now;
  if (now - *last_poll_ < kInterval) return;
  without_gil([] {});
  last_poll_ = coarse_time();
  if (PyErr_CheckSignals() == 0) return;
  Error error = to_error(nb::python_error().value());
  error.is_from_signal = true;
  throw std::move(error);
}

CycleCollector& python_collector() {
  static auto& instance = *new CycleCollector;
  return instance;
}

int64_t Border::draw_seed() {
  if (!Torch::get()) return Host::draw_seed();
  return in_python([] { return nb::cast<int64_t>(border_function("draw_seed")()); });
}

std::optional<std::string> Border::describe(const Tensor& tensor) {
  if (!Torch::get()) return std::nullopt;
  const Tensor snapshot = from_pairs(contiguous_copy(tensor), domain_of(tensor));
  return in_python([&] { return python_text(nb::repr(TensorBorder().send_out(snapshot))); });
}

}  // namespace rl
