#include "border.h"

#include <cxxabi.h>
#include <unistd.h>

#include "api/engine.h"
#include "array_border.h"
#include "base/int_overflow.h"
#include "base/options.h"
#include "class_memo.h"
#include "custom_binding.h"
#include "foreign.h"
#include "gpu_host.h"
#include "graph/primitives.h"
#include "host_objects.h"
#include "immutables.h"
#include "inspections.h"
#include "runtime/complex.h"
#include "runtime/complex_number.h"
#include "runtime/custom_operators.h"
#include "runtime/cycles.h"
#include "runtime/operator.h"
#include "runtime/protocol.h"
#include "runtime/watcher.h"
#include "sealing.h"
#include "shared_weights.h"
#include "sparse_products.h"
#include "storage_offsets.h"
#include "vm/entry.h"

namespace rl {
namespace {

// At interpreter exit, Python kills a daemon thread that asks for the GIL. Unwinding its stack would release objects
// without the GIL, so the thread sleeps forever instead.
void retake_gil(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (const abi::__forced_unwind&) {
    while (true) pause();
  }
}

thread_local uint64_t epoch = 0;

void without_gil(const std::function<void()>& work) {
  ++epoch;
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
  if (Options::current().is_strict) {
    fail_as(kUnsupported, "{}, and RUSHLIGHT_STRICT forbids handing it to Python", what);
  }
}

CallOptions options_for(Border& border, bool optimize) {
  CallOptions options{.host = &border};
  options.mode.executor = optimize ? &engine() : nullptr;
  options.mode.report = Border::report() ? &Border::report()->launches : nullptr;
  options.mode.unlocked = without_gil;
  options.mode.gpu_host = &python_gpu_host();
  border.modes().read(options);
  return options;
}

// Sets a flag for as long as it lives.
class ScopedFlag {
 public:
  ScopedFlag(bool& flag, bool value) : flag_(flag), before_(std::exchange(flag, value)) {}
  ScopedFlag(const ScopedFlag&) = delete;
  ScopedFlag& operator=(const ScopedFlag&) = delete;
  ~ScopedFlag() { flag_ = before_; }

 private:
  bool& flag_;
  bool before_;
};

}  // namespace

uint64_t python_epoch() { return epoch; }

Border& Border::current() {
  Watcher::spoil_current();
  auto* border = dynamic_cast<Border*>(Context::current().host);
  if (!border) fail_as(kUnsupported, "this code uses Python's objects, so it must be called from Python");
  return *border;
}

CallLog*& Border::report() {
  thread_local CallLog* wanted = nullptr;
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
      // Effects from before the error must still be applied.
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
    border.is_lending_ = !border.shares_containers();
    result = border.to_python(std::exchange(value, {}));
    border.finish();
    return Value();
  });
  return result;
}

void Border::finish() {
  autograd_.finish();
  converted_.clear();
  clear_class_memos();
  tensor_attributes_.clear();
  if (!shares_containers()) containers_.detach();
  containers_.clear();
  tensors_.pin(/*at_end=*/true);
  modes_.end();
  return_freed_memory();
}

// Whether containers stay shared with Python after the call. A loaded module's do not, as in torch.jit. Nor do those of
// a call with no entry, which builds something for later calls, such as a compiled function.
bool Border::shares_containers() const { return entry && !entry->from_archive; }

const Value* Border::find_converted(nb::handle object) const {
  const auto known = converted_.find(object.ptr());
  return known == converted_.end() ? nullptr : &known->second.second;
}

Value Border::note_converted(nb::handle object, const Value& value) {
  converted_.try_emplace(object.ptr(), nb::borrow(object), value);
  return value;
}

nb::object Border::tensor_to_python(const Value& value) {
  const Tensor tensor = value.as_stored_tensor();
  nb::object object = tensors_.send_out(tensor);
  const bool is_array = !is_torch_tensor(object);
  has_sent_array_ |= is_array;
  if (!is_storing_ || tensors_.origin_of(tensor)) return object;
  if (is_array) mark_as_tensor(object);
  // If the program reads the object back, it must get this same tensor, with its history.
  note_converted(object, value);
  return object;
}

Value Border::tensor_to_value(nb::handle object) {
  if (const Value* ours = converted_.empty() ? nullptr : find_converted(object)) return *ours;
  const Tensor tensor = tensors_.bring_in(object);
  return tensor ? tensor : foreign_tensor(object);
}

Value Border::to_value(nb::handle object, bool is_argument) {
  PyObject* const raw = object.ptr();
  if (raw == Py_None) return {};
  if (PyBool_Check(raw)) return raw == Py_True;
  if (PyLong_CheckExact(raw)) {
    int overflow = 0;
    const int64_t integer = PyLong_AsLongLongAndOverflow(raw, &overflow);
    if (overflow != 0) fail_int_overflow("{}", python_text(object));
    return integer;
  }
  if (PyFloat_CheckExact(raw)) return PyFloat_AS_DOUBLE(raw);
  if (PyUnicode_CheckExact(raw)) return text_to_value(object);
  if (is_torch_tensor(object)) return tensor_to_value(object);
  if (is_plain_container(object)) {
    if (is_argument && !CallFrame::is_running()) peek_at_argument(*this, object);
    return containers_.view_of(object, is_argument);
  }
  if (PyTuple_CheckExact(raw) || (Torch::get() && object.type().is(Torch::get()->size_type))) {
    return tuple_to_value(*this, object, {}, is_argument);
  }
  if (PyTuple_Check(raw)) {
    const Value type = to_value(object.type());
    if (type.object_as<TupleType>() && !has_own_attributes(object)) {
      return tuple_to_value(*this, object, type, is_argument);
    }
  }
  if (PyComplex_CheckExact(raw)) return complex_number(PyComplex_RealAsDouble(raw), PyComplex_ImagAsDouble(raw));
  if (is_numpy_array(object) && (is_argument || is_marked_as_tensor(object))) return tensor_to_value(object);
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

nb::object Border::to_stored(const Value& value) {
  const ScopedFlag storing(is_storing_, true);
  const ScopedFlag lending(is_lending_, false);
  return to_python(value);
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
    case Kind::Str:
      // An archive's code may have cut a character in two, which must raise.
      return checked(PyUnicode_DecodeUTF8(value.as_str().data(), std::ssize(value.as_str()), "surrogatepass"));
    case Kind::Tensor: return tensor_to_python(value);
    case Kind::Tuple: return tuple_to_python(*this, value);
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
    case Kind::Set: return containers_.send_out(value, !is_lending_);
    case Kind::Object: return object_to_python(value);
    default: return nb::none();
  }
}

const Value* Border::stored_attribute(nb::handle object, Symbol name) const {
  const auto place = store_places_.find({object.ptr(), name.hash()});
  return place == store_places_.end() ? nullptr : &stores_[place->second].value;
}

void Border::store_attribute(nb::handle object, Symbol name, Value value) {
  const auto [place, is_new] = store_places_.try_emplace({object.ptr(), name.hash()}, stores_.size());
  if (is_new) stores_.push_back({nb::borrow(object), name, {}});
  stores_[place->second].value = std::move(value);
}

void Border::settle() {
  Recorder::current().flush();
  publish();
  tensors_.pin(/*at_end=*/false);
  // Drop the objects whose only references are this table's and the tensor border's.
  std::erase_if(converted_, [](const auto& entry) { return Py_REFCNT(entry.first) <= 2; });
  tensors_.refresh();
}

void Border::write_in_order(const std::function<void()>& write, const Value* replacement) {
  if ((!has_deferred() && !Recorder::current().has_pending_writes()) || !has_other_threads()) return write();
  if (replacement) before_storing(*replacement, [] { Recorder::current().flush(); });
  // Converting tensors may let in other threads. Write a number first, or `count += 1` could lose an update.
  const bool is_count = replacement && (replacement->is_int() || replacement->is_float());
  if (is_count) write();
  has_deferred() ? settle() : Recorder::current().flush();
  if (!is_count) write();
}

// Called after Python has run, and may have changed anything. Drops the caches, and what the program no longer holds.
void Border::refresh() {
  ++epoch;
  converted_.clear();
  containers_.trim();
  tensors_.refresh();
}

void Border::publish() {
  tensors_.report_writes();
  containers_.publish();
  store_places_.clear();
  for (const Store& store : std::exchange(stores_, {})) {
    nb::setattr(store.object, python_name(store.name), to_stored(store.value));
  }
}

Value Border::call_host(nb::handle function, Arguments arguments, const std::string& what, bool asked) {
  if (!asked) check_not_strict(what);
  return hand_over(function, arguments, what, !asked, /*is_pure=*/false);
}

Value Border::hand_over(nb::handle function, Arguments arguments, const std::string& what, bool warns, bool is_pure) {
  const Ref<const Site> site = CallFrame::user_site();
  if (report()) report()->host_calls.emplace_back(what, site);
  Recorder::current().flush();
  return in_python([&] {
    if (warns) {
      border_function("warn_of_host_call")(to_python_str(what), to_python_str(site ? site->source->name : ""),
                                           site ? site->line() : 0);
    }
    publish();
    nb::list positional;
    nb::dict named;
    const size_t count = arguments.positional_count();
    std::optional<ScopedFlag> lending(std::in_place, is_lending_, is_pure);
    has_sent_array_ = false;
    for (size_t i = 0; i < count; ++i) positional.append(to_python(arguments.values[i]));
    for (size_t k = 0; k < arguments.keywords.size(); ++k) {
      named[python_name(arguments.keywords[k])] = to_python(arguments.values[count + k]);
    }
    lending.reset();
    const bool has_arrays = has_sent_array_;
    nb::object callee = nb::borrow(function);
    if (is_pure && has_arrays && Torch::get()) {
      positional.insert(0, callee);
      callee = border_function("on_arrays");
    }
    autograd_.before_python();
    nb::object result;
    try {
      result = modes_.call_python(callee, positional, named);
    } catch (const nb::python_error&) {
      refresh();
      throw;
    }
    refresh();
    // If tensors were passed as arrays, treat the arrays in the result as tensors too.
    return sealed_if_loaded(to_value(result, has_arrays));
  });
}

// PyTorch's Python functions begin by dispatching the whole call to any __torch_function__. Scripted code does the
// same, so it never gets here from such a function. A frozen or saved copy cannot dispatch, so it must raise.
void Border::check_not_overridden(Arguments arguments) {
  const CallStack stack = CallFrame::stack();
  if (stack.empty() || stack[0]->source->text.find("handle_torch_function(") == std::string::npos) return;
  if (!has_override(arguments.values, 2) && !modes_.has_function_modes()) return;
  fail_as(kUnsupported,
          "a __torch_function__ may change what {} means, and a frozen or saved program cannot ask it: pass a plain "
          "tensor, outside any TorchFunctionMode, or call the scripted module",
          stack[0]->function);
}

std::optional<Value> Border::call_operator(const Operator& op, Arguments arguments, const std::string& reason) {
  if (op.name() == "aten::warn" && reason.empty()) return warn_at(arguments), Value();
  if (std::optional<Value> answer = reason.empty() ? inspect_for_copy(op, arguments) : std::nullopt) return answer;
  if (is_custom(op)) {
    const nb::object custom = find_custom_function(op);
    if (custom.is_none()) return std::nullopt;
    autograd_.check_operands(arguments.values);
    // The program has asked for it by registering it, so it is no fallback.
    return hand_over(custom, arguments, format("{} is a custom operator", op.name()), false, /*is_pure=*/true);
  }
  if (std::optional<Value> product = multiply_sparse(op, arguments)) return product;
  if (op.name() == "aten::storage_offset" && arguments.values.size() == 1 && arguments.values[0].is_tensor()) {
    if (const auto offset = offset_in_owner(arguments.values[0].as_stored_tensor())) return *offset;
  }
  const Dialect dialect = op.dialect();
  const nb::object function = in_python([&] {
    return border_function("host_operator")(to_python_str(op.name().text()), op.exists(), dialect.method,
                                            dialect.function, dialect.is_sealed(), dialect.archive_version);
  });
  if (function.is_none()) return std::nullopt;
  // Only PyTorch can change the shape of a tensor that it holds, so that is no fallback. An array's cannot change.
  if (op.has(kChangesMetadata) && !Context::current().host_mode && !arguments.values.empty() &&
      arguments.values[0].is_tensor()) {
    const Storage& storage = arguments.values[0].as_stored_tensor().storage();
    if (tensors_.owner_of(storage)) return hand_over(function, arguments, reason, false, /*is_pure=*/true);
    const nb::handle origin = tensors_.origin_of(arguments.values[0].as_stored_tensor());
    if (origin || !tensors_.gives_torch()) return std::nullopt;
  }
  check_not_strict(reason);
  autograd_.check_operands(arguments.values);
  check_not_overridden(arguments);
  // An operator on a foreign tensor gives another one, so warn only once for each entry point. An operator that
  // Rushlight lacks still gets a warning of its own.
  const bool spreads = entry && (op.exists() || Context::current().host_mode || find_foreign(arguments.values));
  if (spreads && !std::exchange(entry->warned_of_tensors, true)) {
    const Ref<const Site> site = CallFrame::user_site();
    in_python([&] {
      border_function("warn_of_foreign_tensors")(to_python_str(reason), to_python_str(site ? site->source->name : ""),
                                                 site ? site->line() : 0);
    });
  }
  Value result = hand_over(function, arguments, reason, !spreads, /*is_pure=*/true);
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
  Value given[] = {std::string(message), {}, 1};
  warn_at({given});
}

// It is given the message, its category and its level in the stack.
void Border::warn_at(Arguments arguments) {
  const Value& category = arguments.values[1];
  in_python([&] {
    const nb::handle own = category.is_object() ? origin_of(category.as_object()) : nb::handle();
    const auto* named = category.object_as<Callable>();
    border_function("warn_at")(to_python(arguments.values[0]),
                               own ? nb::borrow(own) : nb::object(to_python_str(named ? named->name() : "")),
                               arguments.values[2].as_int(), running_places());
  });
}

// A thread that runs no Python code does not count, since those of PyTorch's autograd engine stay for ever.
bool Border::has_other_threads() {
  PyThreadState* const own = PyThreadState_Get();
  for (PyThreadState* thread = PyInterpreterState_ThreadHead(PyThreadState_GetInterpreter(own)); thread;
       thread = PyThreadState_Next(thread)) {
    if (thread != own && nb::steal(reinterpret_cast<PyObject*>(PyThreadState_GetFrame(thread))).is_valid()) return true;
  }
  return false;
}

void Border::poll() {
  constexpr std::chrono::milliseconds kInterval(10);
  containers_.forget_stale_copies();
  // Other threads are being kept out (before_storing).
  if (!Recorder::current().mode.unlocked) return;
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

bool Border::is_torch_generator(const Value& value) {
  if (!Torch::get() || !value.is_object()) return Torch::get() && value.is_none();
  const nb::handle origin = origin_of(value.as_object());
  return origin && in_python([&] { return nb::isinstance(origin, Torch::get()->module.attr("Generator")); });
}

Value Border::make_generator(Device device) {
  if (!Torch::get()) return Host::make_generator(device);
  return in_python([&] { return to_value(Torch::get()->module.attr("Generator")(to_python(device))); });
}

void Border::seed_generator(const Value& generator, int64_t seed) {
  if (!is_torch_generator(generator)) return Host::seed_generator(generator, seed);
  in_python([&] { border_function("seed_generator")(to_python(generator), seed); });
}

int64_t Border::draw_seed(const Value& generator, Device device) {
  if (!is_torch_generator(generator)) return Host::draw_seed(generator, device);
  return in_python([&] {
    return nb::cast<int64_t>(is_gpu(device) && generator.is_none()
                                 ? cuda_function("draw_seed")(index_of(device))
                                 : border_function("draw_seed")(to_python(generator), is_gpu(device)));
  });
}

std::optional<std::string> Border::describe(const Tensor& tensor) {
  if (!Torch::get()) return std::nullopt;
  const Tensor snapshot = from_pairs(contiguous_copy(tensor), domain_of(tensor));
  snapshot.impl()->quantizer = tensor.impl()->quantizer;
  return in_python([&] { return python_text(nb::repr(TensorBorder().send_out(snapshot))); });
}

}  // namespace rl
