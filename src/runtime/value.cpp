#include "runtime/value.h"

#include <charconv>

#include "base/utf8.h"
#include "runtime/complex_number.h"
#include "runtime/containers.h"
#include "runtime/quantized.h"
#include "runtime/watcher.h"

namespace rl {
namespace {

struct Str : RefCounted {
  explicit Str(std::string text) : text(std::move(text)) {}
  ~Str() override { delete points.load(); }

  std::string text;
  // Both are found when they are first asked for.
  std::atomic<int64_t> length{-1};
  std::atomic<const std::u32string*> points{nullptr};
};

}  // namespace

Value::Value(Scalar scalar)
    : Value(scalar.is_floating()            ? Value(scalar.to_double())
            : scalar.dtype() == DType::Bool ? Value(scalar.to_bool())
                                            : Value(scalar.to_int())) {}

Value::Value(std::string text) : Value(Kind::Str, new Str(std::move(text))) {}

Value Value::list(std::vector<Value> items) { return {Kind::List, new List(std::move(items))}; }

Value Value::of_list(const Ref<List>& list) { return {Kind::List, list.get()}; }

Value Value::tuple(std::vector<Value> items, const Ref<Object>& named_type) {
  auto* tuple = new Tuple;
  tuple->items = std::move(items);
  tuple->type = Ref<TupleType>(dynamic_cast<TupleType*>(named_type.get()));
  return {Kind::Tuple, tuple};
}

Value Value::dict() { return {Kind::Dict, new Dict}; }

Value Value::of_dict(const Ref<Dict>& dict) { return {Kind::Dict, dict.get()}; }

Value Value::set() { return {Kind::Set, new Dict}; }

Value Value::slice(Value start, Value stop, Value step) {
  auto* slice = new Slice;
  slice->start = std::move(start);
  slice->stop = std::move(stop);
  slice->step = std::move(step);
  return {Kind::Slice, slice};
}

Value Value::range(int64_t start, int64_t stop, int64_t step) {
  if (step == 0) fail_as(kValueError, "range() arg 3 must not be zero");
  auto* range = new Range;
  range->start = start;
  range->stop = stop;
  range->step = step;
  return {Kind::Range, range};
}

bool Value::is_immutable() const {
  if (is_tuple()) return std::ranges::all_of(items(), &Value::is_immutable);
  if (kind_ == Kind::Slice) {
    return as_slice().start.is_immutable() && as_slice().stop.is_immutable() && as_slice().step.is_immutable();
  }
  return kind_ <= Kind::Str || kind_ == Kind::Range;
}

void Value::wrong_kind(const char* expected) const {
  fail_as(kTypeError, "expected {}, but got a value of type '{}'", expected, type_name(*this));
}

Value Value::marked() const {
  static std::atomic<uint64_t> next{kFirstMark};
  const uint64_t mark = next++;
  Value number = *this;
  if (mark <= UINT32_MAX && member_ == 0) number.member_ = static_cast<uint32_t>(mark);
  return number;
}

Value Value::unmarked() const {
  Value plain = *this;
  if (mark()) plain.member_ = 0;
  return plain;
}

Value Value::looked_at() const {
  // Unlike Watcher::current(), the observer stays while recording is paused.
  auto* watcher = mark() ? dynamic_cast<Watcher*>(Recorder::current().mode.observer) : nullptr;
  if (watcher) watcher->on_look(*this);
  return unmarked();
}

int64_t Value::unusual_int() const {
  if (!is_integral()) wrong_kind("an int");
  return looked_at().integer_;
}

double Value::unusual_float() const { return is_float() ? looked_at().real_ : static_cast<double>(as_int()); }

Scalar Value::as_scalar() const {
  if (is_complex_number(*this)) fail_as(kUnsupported, "a complex number is not supported here");
  if (!is_number()) wrong_kind("a number");
  return is_float() ? Scalar(as_float()) : is_bool() ? Scalar(as_bool()) : Scalar(as_int());
}

DType Value::as_dtype() const {
  const DType dtype = as_any_dtype();
  if (is_complex(dtype) || is_quantized(dtype)) fail_as(kUnsupported, "the dtype {} is not supported here", dtype);
  return dtype;
}

DType Value::as_any_dtype() const {
  if (kind_ != Kind::DType && !is_int()) wrong_kind("a dtype");
  return any_dtype_from_code(is_int() ? as_int() : integer_);
}

Device Value::as_device() const {
  if (is_str()) return device_named(as_str());
  if (is_int()) return device_named(format("cuda:{}", as_int()));
  if (kind_ != Kind::Device) wrong_kind("a device");
  return static_cast<Device>(integer_);
}

size_t Value::str_length() const {
  const std::string& text = as_str();
  std::atomic<int64_t>& length = static_cast<Str*>(heap_)->length;
  if (length.load(std::memory_order_relaxed) < 0) {
    length.store(static_cast<int64_t>(count_code_points(text)), std::memory_order_relaxed);
  }
  return length.load(std::memory_order_relaxed);
}

std::u32string_view Value::str_points() const {
  const std::string& text = as_str();
  std::atomic<const std::u32string*>& points = static_cast<Str*>(heap_)->points;
  if (!points) {
    const auto* made = new std::u32string(code_points(text));
    if (const std::u32string* none = nullptr; !points.compare_exchange_strong(none, made)) delete made;
  }
  return *points;
}

Value Value::followed_by(const Value& more) const {
  const std::string& tail = more.as_str();
  if (!is_str() || heap_->use_count() > 1 || member_ != 0) return as_str() + tail;
  Str& own = *static_cast<Str*>(heap_);
  // Stray bytes on both sides might join into one character.
  const bool lengths_add = own.length >= 0 && (tail.empty() || is_ascii(tail[0]));
  const int64_t length = lengths_add ? own.length + static_cast<int64_t>(more.str_length()) : -1;
  own.text += tail;
  own.length = length;
  delete own.points.exchange(nullptr);
  return *this;
}

const std::string& Value::as_str() const {
  if (!is_str()) wrong_kind("a str");
  return static_cast<Str*>(heap_)->text;
}

Tensor Value::as_tensor() const {
  Tensor tensor = as_any_tensor();
  if (tensor.impl()->domain != Domain::Real) fail_as(kUnsupported, "a complex tensor is not supported here");
  return tensor;
}

Tensor Value::as_any_tensor() const {
  Tensor tensor = as_stored_tensor();
  if (is_quantized(tensor)) refuse_quantized();
  return tensor;
}

Tensor Value::as_stored_tensor() const {
  if (!is_tensor()) wrong_kind("a Tensor");
  if (mark()) looked_at();
  auto* impl = static_cast<TensorImpl*>(heap_);
  return impl->shared_weight ? impl->shared_weight->current() : Tensor(Ref<TensorImpl>(impl));
}

List& Value::as_list() const {
  if (!is_list()) wrong_kind("a list");
  return *static_cast<List*>(heap_);
}

const Tuple& Value::as_tuple() const {
  if (!is_tuple()) wrong_kind("a tuple");
  return *static_cast<Tuple*>(heap_);
}

Dict& Value::as_dict() const {
  if (!is_dict() && !is_set()) wrong_kind("a dict");
  return *static_cast<Dict*>(heap_);
}

const Slice& Value::as_slice() const {
  if (kind_ != Kind::Slice) wrong_kind("a slice");
  return *static_cast<Slice*>(heap_);
}

const Range& Value::as_range() const {
  if (kind_ != Kind::Range) wrong_kind("a range");
  return *static_cast<Range*>(heap_);
}

Object& Value::as_object() const {
  if (!is_object()) wrong_kind("an object");
  return *static_cast<Object*>(heap_);
}

const std::vector<Value>& Value::items() const {
  if (!is_sequence()) wrong_kind("a list or a tuple");
  return is_list() ? as_list().items() : as_tuple().items;
}

std::string type_name(const Value& value) {
  static constexpr const char* kNames[] = {"NoneType", "bool",    "int",   "float",  "dtype", "device",
                                           "ellipsis", "unbound", "str",   "Tensor", "list",  "tuple",
                                           "dict",     "set",     "slice", "range"};
  if (value.is_object()) return value.as_object().type_name();
  if (value.is_tuple() && value.as_tuple().type) return value.as_tuple().type->name();
  static constexpr const char* kFlavors[] = {"", "Size", "OrderedDict", "defaultdict", "frozenset"};
  static constexpr const char* kViews[] = {"dict_keys", "dict_values", "dict_items"};
  if (flavor_of(value) != Flavor::Plain) return kFlavors[static_cast<int>(flavor_of(value))];
  if (const DictView* view = DictView::of(value)) return kViews[static_cast<int>(view->part)];
  return kNames[static_cast<int>(value.kind())];
}

}  // namespace rl
