#include "runtime/protocol.h"

#include <cmath>

#include "base/cancellation.h"
#include "base/os/process.h"
#include "base/utf8.h"
#include "graph/recorder.h"
#include "graph/views.h"
#include "runtime/complex.h"
#include "runtime/complex_number.h"
#include "runtime/host.h"
#include "runtime/host_containers.h"
#include "runtime/operator.h"
#include "runtime/references.h"
#include "runtime/typed_number.h"
#include "runtime/watcher.h"

namespace rl {
namespace {

using Kind = Value::Kind;

constexpr int kMaxRecursion = 1000;
constexpr uint64_t kItemsPerCheckpoint = 256;
constexpr ptrdiff_t kStackReserve = 192 << 10;
thread_local int recursion_depth = 0;

// Threads may have stacks too small for kMaxRecursion.
bool stack_is_low() {
  thread_local const char* const floor = [] {
    const auto [lowest, size] = stack_extent();
    return lowest + std::min(kStackReserve, static_cast<ptrdiff_t>(size / 4));
  }();
  const auto* here = static_cast<const char*>(__builtin_frame_address(0));
  return here < floor && here > floor - kStackReserve;
}

// Reads the length at each step, so that a list may change under its loop.
class IndexIterator final : public Iterator {
 public:
  explicit IndexIterator(Value source) : source_(std::move(source)) { size(); }

  bool next(Value& item) override {
    if (index_ >= size()) return false;
    const uint64_t index = index_++;
    // Memory bounds the length of all but these.
    if ((source_.kind() == Kind::Range || source_.is_tensor()) && index_ % kItemsPerCheckpoint == 0) checkpoint();
    if (source_.is_list()) {
      item = source_.as_list().at(index);
    } else if (source_.is_str()) {
      const std::string_view bytes = first_character(std::string_view(source_.as_str()).substr(index)).bytes;
      index_ = index + bytes.size();
      item = std::string(bytes);
    } else if (source_.is_quantized_tensor()) {
      item = call(find_operator("aten::select").as_callable(), {source_, 0, index});
    } else if (source_.is_tensor()) {
      const Tensor whole = source_.as_any_tensor();
      item = from_pairs(select(whole, 0, static_cast<int64_t>(index)), domain_of(whole));
    } else {
      item = source_.is_tuple() ? source_.items()[index] : source_.as_range().at(index);
    }
    return true;
  }

  void list_references(References& references) const override { references.add(source_); }

 private:
  uint64_t size() const {
    switch (source_.kind()) {
      case Kind::List: return source_.as_list().size();
      case Kind::Tuple: return source_.items().size();
      case Kind::Range: return source_.as_range().size();
      case Kind::Str: return source_.as_str().size();
      case Kind::Tensor:
        if (outline_of(source_.as_stored_tensor()).rank() == 0) fail_as(kTypeError, "iteration over a 0-d tensor");
        return source_.as_stored_tensor().size(0);
      default: fail_as(kTypeError, "'{}' object is not iterable", rl::type_name(source_));
    }
  }

  Value source_;
  uint64_t index_ = 0;
};

// Over a dict or a set. A dict may become the host's in the midst of its loop.
class EntryIterator final : public Iterator {
 public:
  EntryIterator(Value source, DictView::Part part)
      : source_(std::move(source)), part_(part), size_(source_.as_dict().size()) {
    if (source_.is_set() && !source_.as_dict().host()) members_ = members_of(source_.as_dict());
  }

  bool next(Value& item) override {
    const Dict& dict = source_.as_dict();
    if (dict.size() != size_) {
      fail("{} changed size during iteration", std::string_view(source_.is_set() ? "Set" : "dictionary"));
    }
    if (index_ == size_) return false;
    const size_t index = index_++;
    if (!members_.empty()) {
      item = members_[index];
    } else if (HostDict* host = dict.host()) {
      ++host->reads;
      if (!hosts_) hosts_ = host->iterate(part_, index);
      return hosts_->next(item);
    } else {
      const auto& [key, value] = dict.entries()[index];
      item = part_ == DictView::Part::Keys ? key : part_ == DictView::Part::Values ? value : Value::tuple({key, value});
    }
    return true;
  }

  void list_references(References& references) const override {
    references.add(source_);
    references.add_all(members_);
  }

 private:
  Value source_;
  DictView::Part part_;
  size_t size_;
  size_t index_ = 0;
  std::vector<Value> members_;
  Ref<Iterator> hosts_;
};

class NextMethodIterator final : public Iterator {
 public:
  explicit NextMethodIterator(Value source) : source_(std::move(source)) {}

  bool next(Value& item) override {
    try {
      std::optional<Value> result = call_special("__next__", {source_});
      if (!result) fail_as(kTypeError, "'{}' object is not an iterator", rl::type_name(source_));
      item = std::move(*result);
      return true;
    } catch (const Error& error) {
      if (error.type != "StopIteration") throw;
      return false;
    }
  }

  void list_references(References& references) const override { references.add(source_); }

 private:
  Value source_;
};

// For an object that has only __getitem__.
class ItemIterator final : public Iterator {
 public:
  explicit ItemIterator(Value source) : source_(std::move(source)) {}

  bool next(Value& item) override {
    checkpoint();
    try {
      std::optional<Value> result = call_special("__getitem__", {source_, index_++});
      if (!result) fail_as(kTypeError, "'{}' object is not iterable", rl::type_name(source_));
      item = std::move(*result);
      return true;
    } catch (const Error& error) {
      if (error.type != kIndexError) throw;
      return false;
    }
  }

  void list_references(References& references) const override { references.add(source_); }

 private:
  Value source_;
  int64_t index_ = 0;
};

bool is_like_set(const Value& value) {
  const DictView* view = DictView::of(value);
  return value.is_set() || (view && view->part != DictView::Part::Values);
}

bool same_or_equal(const Value& a, const Value& b) { return a.is(b) || equal(a, b); }

bool equal_dicts(const Dict& a, const Dict& b) {
  if (a.size() != b.size()) return false;
  // A copy, since an item's __eq__ may change the dict.
  const std::vector<Dict::Entry> entries(a.entries().begin(), a.entries().end());
  const auto key_of = &Dict::Entry::first;
  if (a.flavor == Flavor::Ordered && b.flavor == Flavor::Ordered &&
      !std::ranges::equal(entries, std::vector(b.entries()), same_or_equal, key_of, key_of)) {
    return false;
  }
  return std::ranges::all_of(entries, [&](const Dict::Entry& entry) {
    const std::optional<Value> other = b.get(entry.first);
    return other && same_or_equal(entry.second, *other);
  });
}

std::optional<int64_t> exact_integer(const Value& number) {
  if (!number.is_float()) return number.as_int();
  const double real = number.as_float();
  if (real != std::trunc(real) || real < -0x1p63 || real >= 0x1p63) return std::nullopt;
  return static_cast<int64_t>(real);
}

bool equal_as_sets(const Value& a, const Value& b) {
  const std::vector<Value> left = collect(a);
  const std::vector<Value> right = collect(b);
  return left.size() == right.size() && std::ranges::all_of(left, [&](const Value& item) {
           return std::ranges::any_of(right, [&](const Value& other) { return same_or_equal(item, other); });
         });
}

Ref<Callable> own_method(const Value& value, Symbol name) {
  if (value.is_object()) return value.as_object().find_method(name);
  if (value.is_tuple() && value.as_tuple().type) return value.as_tuple().type->tuple_method(name);
  return value.member() ? value.member()->find_method(name) : nullptr;
}

// The operators that are types as well.
constexpr struct {
  Value::Kind kind;
  std::string_view op;
  const char* name;
  Flavor flavor = Flavor::Plain;
} kTypes[] = {
    {Kind::Bool, "aten::Bool", "bool"},
    {Kind::Int, "aten::Int", "int"},
    {Kind::Float, "aten::Float", "float"},
    {Kind::Str, "aten::str", "str"},
    {Kind::Tensor, "aten::Tensor", "Tensor"},
    {Kind::List, "aten::list", "list"},
    {Kind::Tuple, "prim::tuple", "tuple"},
    {Kind::Tuple, "aten::Size", "Size", Flavor::Size},
    {Kind::Dict, "aten::dict", "dict"},
    {Kind::Dict, "prim::OrderedDict", "OrderedDict", Flavor::Ordered},
    {Kind::Dict, "prim::defaultdict", "defaultdict", Flavor::Default},
    {Kind::Set, "prim::set", "set"},
    {Kind::Set, "prim::frozenset", "frozenset", Flavor::Frozen},
    {Kind::Range, "prim::range", "range"},
    {Kind::Slice, "prim::slice", "slice"},
    {Kind::DType, "aten::dtype", "dtype"},
    {Kind::Device, "aten::device", "device"},
    {Kind::Object, "aten::Complex", "complex"},
};

const auto* find_type(const Operator* op) {
  const auto* type = std::ranges::find(kTypes, op ? op->name().text() : "", [](const auto& entry) { return entry.op; });
  return type == std::end(kTypes) ? nullptr : type;
}

class NoneType final : public Object {
 public:
  std::string type_name() const override { return "type"; }
  std::string repr() const override { return "<class 'NoneType'>"; }
  std::optional<Value> find_attribute(Symbol name) override {
    return name == "__name__" ? std::optional<Value>("NoneType") : std::nullopt;
  }
  std::optional<bool> has_instance(const Value& value) override { return value.is_none(); }
};

const Operator& builtin_method(Symbol name) { return find_operator("aten::" + name.text(), {.method = true}); }

// A function's name, or a built-in type's method, as in `sorted(names, key=str.lower)`.
std::optional<Value> attribute_of_callable(const Callable& callable, Symbol name) {
  const auto* type = find_type(callable.as_operator());
  if (name == "__name__") return type ? type->name : callable.name().substr(callable.name().rfind(':') + 1);
  if (type && name == "fromkeys" && type->flavor != Flavor::Plain) {
    return make_ref<BoundMethod>(callable.as_operator()->as_callable(), find_operator("prim::fromkeys").as_callable());
  }
  if (type && builtin_method(name).exists()) return builtin_method(name).as_callable();
  return std::nullopt;
}

}  // namespace

void guard_stack() {
  if (stack_is_low()) fail_as("RecursionError", "the thread's stack is too small for this depth of recursion");
}

RecursionGuard::RecursionGuard() {
  guard_stack();
  // A tuple that holds another twice, over and over, takes for ever to walk.
  stop_if_cancelled();
  if (recursion_depth >= kMaxRecursion) fail_as("RecursionError", "maximum recursion depth exceeded");
  ++recursion_depth;
}

RecursionGuard::~RecursionGuard() { --recursion_depth; }

bool truth(const Value& value) {
  switch (value.kind()) {
    case Kind::None: return false;
    case Kind::Bool:
    case Kind::Int: return value.as_int() != 0 || (value.member() && !torch_name(value).empty());
    case Kind::Float: return value.as_float() != 0;
    case Kind::Str: return !value.as_str().empty();
    case Kind::List: return value.as_list().size() > 0;
    case Kind::Tuple: return !value.items().empty();
    case Kind::Dict:
    case Kind::Set: return value.as_dict().size() > 0;
    case Kind::Range: return value.as_range().size() > 0;
    case Kind::Tensor: {
      if (value.is_complex_tensor()) return call(find_operator("aten::Bool").as_callable(), {value}).as_bool();
      const Tensor tensor = value.as_tensor();
      if (tensor.numel() != 1) fail("the boolean value of a tensor with {} elements is ambiguous", tensor.numel());
      return tensor.item().to_bool();
    }
    case Kind::Object:
      for (const char* name : {"__bool__", "__len__"}) {
        if (const std::optional<Value> answer = call_special(name, {value})) return answer->as_bool();
      }
      return true;
    default: return true;
  }
}

bool equal(const Value& a, const Value& b) {
  if (a.member() && b.member() && !torch_name(a).empty() && !torch_name(b).empty()) return a.is(b);
  if (a.is_float() && b.is_float()) return a.as_float() == b.as_float();
  if (a.is_number() && b.is_number()) return exact_integer(a) == exact_integer(b);
  if (a.is_tensor() || b.is_tensor()) {
    if (!a.is_tensor()) return equal(b, a);
    const bool is_operand = b.is_number() || b.is_tensor() || is_complex_number(b);
    return is_operand && truth(call(find_operator("aten::eq").as_callable(), {a, b}));
  }
  if (a.is_object() || b.is_object()) {
    std::optional<Value> answer = call_special("__eq__", {a, b});
    if (!answer) answer = call_special("__eq__", {b, a});
    return answer ? truth(*answer) : a.is(b);
  }
  const RecursionGuard guard;
  if ((a.is_list() || b.is_list()) && is_like_set(a) && is_like_set(b)) return equal_as_sets(a, b);
  if (a.kind() != b.kind()) return false;
  // Python's views equal no list.
  if (DictView::of(a) || DictView::of(b)) return a.is(b);
  switch (a.kind()) {
    case Kind::Str: return a.as_str() == b.as_str();
    case Kind::List:
      // Copies, since an item's __eq__ may change either list.
      return a.as_list().size() == b.as_list().size() && std::ranges::equal(collect(a), collect(b), same_or_equal);
    case Kind::Tuple: return std::ranges::equal(a.items(), b.items(), same_or_equal);
    case Kind::Dict:
    case Kind::Set: return equal_dicts(a.as_dict(), b.as_dict());
    case Kind::Slice: {
      const Slice& x = a.as_slice();
      const Slice& y = b.as_slice();
      return equal(x.start, y.start) && equal(x.stop, y.stop) && equal(x.step, y.step);
    }
    case Kind::Range: {
      const Range& x = a.as_range();
      const Range& y = b.as_range();
      return x.size() == y.size() && (x.size() == 0 || (x.start == y.start && (x.size() == 1 || x.step == y.step)));
    }
    default: return a.is(b);
  }
}

bool identical(const Value& a, const Value& b) {
  if (a.is(b)) return true;
  // Python leaves it open whether equal strings are one.
  if (a.is_str() && b.is_str()) return a.member() == b.member() && a.as_str() == b.as_str();
  if (!a.is_tuple() || !b.is_tuple() || a.items().size() != b.items().size()) return false;
  const Tuple& left = a.as_tuple();
  const Tuple& right = b.as_tuple();
  if (left.items.empty() && !left.type && !right.type && left.flavor == Flavor::Plain) {
    return right.flavor == left.flavor;
  }
  if (!left.origin || !right.origin) return false;
  // A record of the call compares tuples by their items.
  Watcher::spoil_current();
  return left.origin == right.origin;
}

Ref<Iterator> iterate(const Value& iterable) {
  if (auto* iterator = iterable.object_as<Iterator>()) return Ref<Iterator>(iterator);
  const std::optional<Value> result = iterable.is_object() ? call_special("__iter__", {iterable}) : std::nullopt;
  if (!result && iterable.is_object()) return make_ref<ItemIterator>(iterable);
  if (const DictView* view = DictView::of(iterable)) return make_ref<EntryIterator>(view->dict, view->part);
  if (iterable.is_dict() || iterable.is_set()) return make_ref<EntryIterator>(iterable, DictView::Part::Keys);
  if (!result) return make_ref<IndexIterator>(iterable);
  if (result->is_object() && !result->object_as<Iterator>()) return make_ref<NextMethodIterator>(*result);
  return iterate(*result);
}

std::vector<Value> collect(const Value& iterable) {
  if (iterable.is_sequence() && !DictView::of(iterable)) return iterable.items();
  std::vector<Value> items;
  // A range that cannot fit then fails at once.
  if (iterable.kind() == Kind::Range) items.reserve(iterable.as_range().size());
  const Ref<Iterator> iterator = iterate(iterable);
  for (Value item; iterator->next(item);) items.push_back(std::move(item));
  return items;
}

std::optional<Value> find_attribute(const Value& value, Symbol name) {
  if (value.is_object()) {
    if (std::optional<Value> data = value.as_object().find_attribute(name)) return data;
    if (Ref<Callable> method = value.as_object().find_method(name)) {
      return make_ref<BoundMethod>(value, std::move(method));
    }
    if (name == "__class__" && !value.as_object().type().is_none()) return value.as_object().type();
    if (const auto* bound = value.object_as<BoundMethod>(); bound && (name == "__self__" || name == "__func__")) {
      return name == "__self__" ? bound->receiver : Value(bound->method);
    }
    const Callable* callable = value.as_object().as_callable();
    return callable ? attribute_of_callable(*callable, name) : std::nullopt;
  }
  if (name == "__class__") return type_of(value);
  if (value.is_tuple() && value.as_tuple().type) {
    const std::vector<Symbol>& fields = value.as_tuple().type->fields;
    const auto index = static_cast<size_t>(std::ranges::find(fields, name) - fields.begin());
    if (index < std::min(fields.size(), value.items().size())) return value.items()[index];
    if (name == "_fields") return value.as_tuple().type->find_attribute(name);
    if (std::optional<Value> found = value.as_tuple().type->tuple_attribute(value, name)) return found;
  }
  if (Ref<Callable> method = own_method(value, name)) return make_ref<BoundMethod>(value, std::move(method));
  Value receiver = value;
  const Operator* property = existing_operator("attribute::" + name.text());
  if (property && property->takes_receiver(value)) return property->call({{&receiver, 1}});
  const Operator* method = existing_operator("aten::" + name.text(), {.method = true});
  if (method && method->takes_receiver(value)) return make_ref<BoundMethod>(value, method->as_callable());
  if (value.is_tensor() || !number_type(value).empty()) {
    return Context::current().host->find_tensor_attribute(value, name);
  }
  return value.member() ? value.member()->find_attribute(name) : std::nullopt;
}

Value get_attribute(const Value& value, Symbol name) {
  std::optional<Value> attribute = find_attribute(value, name);
  if (attribute) return std::move(*attribute);
  if (value.is_tensor()) fail_as(kUnsupported, "a Tensor has no attribute '{}' in Rushlight", name);
  fail_as(kAttributeError, "'{}' object has no attribute '{}'", type_name(value), name);
}

void set_attribute(const Value& value, Symbol name, Value attribute) {
  if (const Operator* setter = value.is_tensor() ? existing_operator("assign::" + name.text()) : nullptr) {
    call(setter->as_callable(), {value, std::move(attribute)});
    return;
  }
  before_storing(attribute, [] { Recorder::current().before_effect(); });
  if (value.is_tensor() && Context::current().host->set_tensor_attribute(value, name, attribute)) return;
  if (!value.is_object()) {
    fail_as(value.is_tensor() ? kUnsupported : kAttributeError, "cannot set attribute '{}' of a '{}' object", name,
            type_name(value));
  }
  value.as_object().set_attribute(name, std::move(attribute));
}

Value call(const Value& callee, Arguments arguments) {
  if (callee.is_object()) {
    static const Symbol special("__call__");
    if (Callable* function = callee.as_object().as_callable()) return function->call(arguments);
    if (Ref<Callable> method = callee.as_object().find_method(special)) {
      return BoundMethod(callee, std::move(method)).call(arguments);
    }
  }
  fail_as(kTypeError, "'{}' object is not callable", type_name(callee));
}

Value call(const Value& callee, std::vector<Value> positional) { return call(callee, Arguments{positional}); }

Value call_method(Symbol name, Arguments arguments) {
  const Value receiver = arguments.values[0];
  if (const Ref<Callable> method = own_method(receiver, name)) return method->call(arguments);
  if (!has_class(receiver)) {
    const Operator& method = builtin_method(name);
    if (method.takes_receiver(receiver) || (receiver.is_tensor() && method.exists())) return method.call(arguments);
    if (receiver.is_tensor()) {
      const std::optional<Value> own = Context::current().host->find_tensor_attribute(receiver, name);
      return own ? call(*own, {arguments.values.subspan(1), arguments.keywords}) : method.call(arguments);
    }
  }
  return call(get_attribute(receiver, name), {arguments.values.subspan(1), arguments.keywords});
}

std::optional<Value> call_special(std::string_view name, std::vector<Value> positional) {
  const Ref<Callable> method = has_class(positional[0]) ? own_method(positional[0], Symbol(name)) : nullptr;
  if (!method) return std::nullopt;
  Value result = method->call({positional});
  if (result.is_object() && type_name(result) == "NotImplementedType") return std::nullopt;
  return result;
}

Value builtin_of(const Value& value) {
  Value plain = value.is_object() ? value.as_object().as_builtin() : Value();
  return plain.is_none() ? value : plain;
}

Value type_of(const Value& value) {
  static const Value& none_type = *new Value(make_ref<NoneType>());
  if (value.is_none()) return none_type;
  if (value.member() && number_type(value).empty()) return value.member()->type();
  if (value.is_tuple() && value.as_tuple().type) return value.as_tuple().type;
  if (Value type = value.is_object() ? value.as_object().type() : Value(); !type.is_none()) return type;
  if (value.is_tensor() || value.member()) {
    static const Symbol name("__class__");
    if (std::optional<Value> type = Context::current().host->find_tensor_attribute(value, name)) return *type;
    if (value.member()) fail_as(kUnsupported, "type() of a {} is not supported here", number_type(value));
  }
  for (const auto& type : kTypes) {
    if (type.kind == value.kind() && type.flavor == flavor_of(value) && !value.is_object() && !DictView::of(value)) {
      return find_operator(type.op).as_callable();
    }
  }
  fail_as(kUnsupported, "type() of a '{}' is not supported", type_name(value));
}

std::optional<bool> is_instance(const Value& value, const Operator& type) {
  const auto* wanted = find_type(&type);
  if (!wanted) return std::nullopt;
  if (wanted->kind == Kind::Object) return is_complex_number(value);
  if (is_foreign_tensor(value)) return wanted->kind == Kind::Tensor;
  // Of these, only one type derives from Python's.
  if (!number_type(value).empty() && numpy_dtype(value) != DType::Float64) return false;
  const Value plain = builtin_of(value);
  if (plain.is_bool() && wanted->kind == Kind::Int) return true;
  if (plain.kind() != wanted->kind || DictView::of(plain)) return false;
  // An OrderedDict is a dict, but a frozenset is no set.
  return flavor_of(plain) == wanted->flavor || (wanted->flavor == Flavor::Plain && !plain.is_set());
}

bool is_instance(const Value& value, const Value& type) {
  static const Value& any_class = *new Value(find_operator("prim::type").as_callable());
  if (const Value options = builtin_of(type); options.is_tuple()) {
    const RecursionGuard guard;
    return std::ranges::any_of(options.items(), [&](const Value& option) { return is_instance(value, option); });
  }
  if (type.is_none()) return value.is_none();
  if (type.is(any_class)) {
    return value.is_object() && value.as_object().has_instance({}).has_value();
  }
  const std::optional<bool> answer = type.is_object() ? type.as_object().has_instance(value) : std::nullopt;
  if (!answer) fail_as(kTypeError, "isinstance() arg 2 must be a type or a tuple of types, not {}", repr(type));
  return *answer;
}

}  // namespace rl
