// Lists and dicts as torch.jit has them.
#include <atomic>
#include <bit>
#include <cmath>

#include "ops/legacy/script.h"
#include "runtime/complex_number.h"
#include "runtime/container_types.h"

namespace rl {
namespace {

double new_nan() {
  static std::atomic<uint64_t> count = 0;
  constexpr uint64_t kQuietNan = 0x7FF8'0000'0000'0000;
  return std::bit_cast<double>(kQuietNan | ++count);
}

// Python finds a NaN in a container that holds the same one, and torch.jit never does. So it gets a new one each time.
template <OperatorName name>
Value by_value(const Value& container, const Value& item, Rest rest) {
  const bool is_nan = item.is_float() && std::isnan(item.as_float());
  if (rest.size() > 1) fail_as(kTypeError, "too many arguments for {}", std::string_view(name.letters));
  Value arguments[] = {container, is_nan ? Value(new_nan()) : item, rest.empty() ? Value() : rest[0]};
  return with_python_meaning<name>({arguments, 2 + rest.size()});
}

template <bool is_wanted>
bool are_equal(const Value& a, const Value& b) {
  return std::ranges::equal(a.items(), b.items(), [](const Value& x, const Value& y) { return equal(x, y); }) ==
         is_wanted;
}

Value sliced(const Value& list, const Value& start, const Value& stop, const Value& step) {
  Value arguments[] = {list, Value::slice(slice_bound(start), slice_bound(stop), step)};
  return with_python_meaning<"aten::__getitem__">(arguments);
}

Value repeated(const Value& list, const Value& times) {
  if (times.as_int() < 0 && list.as_list().size() > 0) {
    fail_as(kValueError, "a list cannot be repeated {} times", times.as_int());
  }
  Value arguments[] = {list, times};
  return with_python_meaning<"aten::mul">(arguments);
}

// Ints are summed in 32 bits.
Value sum(const Value& list) {
  const Type* declared = script_type_in(list);
  if (list.items().empty() && declared && !declared->items.empty()) {
    if (declared->items[0].kind == Type::Kind::Float) return 0.0;
    if (declared->items[0].name == "complex") return complex_number(0, 0);
  }
  if (!std::ranges::all_of(list.items(), &Value::is_integral)) return call_operator("prim::sum", {list});
  uint32_t total = 0;
  for (const Value& item : list.items()) total += item.as_int();
  return static_cast<int32_t>(total);
}

// With no elements to tell it, the dtype follows from the list's type.
template <OperatorName name>
Value make_tensor(const Value& data, const Value& options) {
  const Value* innermost = &data;
  while (innermost->is_list() && !innermost->items().empty()) innermost = &innermost->items().front();
  const Type* type = script_type_in(*innermost);
  while (type && type->kind == Type::Kind::List) type = &type->items.front();
  Value dtype;
  if (type && type->kind == Type::Kind::Int) dtype = DType::Int64;
  if (type && type->kind == Type::Kind::Bool) dtype = DType::Bool;
  std::vector<Value> values{data, dtype};
  std::vector<Symbol> keywords{Symbol("dtype")};
  for (const auto& [key, value] : options.is_none() ? std::vector<Dict::Entry>() : options.as_dict().entries()) {
    if (key.as_str() != "dtype") {
      keywords.emplace_back(key.as_str());
      values.push_back(value);
    } else if (!value.is_none()) {
      values[1] = value;
    }
  }
  return with_python_meaning<name>(values, keywords);
}

Value pop_first(const Value& dict) {
  const std::optional<Dict::Entry> first = dict.as_dict().take_end(/*last=*/false);
  if (!first) fail_as(kKeyError, "'popitem(): dictionary is empty'");
  return Value::tuple({first->first, first->second});
}

// That of libstdc++, and for a tuple Boost's way to combine them.
Value hash(const Value& value) {
  const RecursionGuard guard;
  if (value.is_none()) return 0;
  if (value.is_integral()) return value.as_int();
  if (value.is_float()) return std::hash<double>()(value.as_float());
  if (value.is_str()) return std::hash<std::string>()(value.as_str());
  if (is_complex_number(value)) fail_as(kTypeError, "unhashable type: 'complex'");
  if (!value.is_tuple()) return call_operator("prim::hash", {value});
  uint64_t seed = 0;
  for (const Value& item : value.items()) {
    seed ^= hash(item).as_int() + uint64_t{0x9E3779B9} + (seed << 6) + (seed >> 2);
  }
  return seed;
}

const PythonOperators operators{
    {"script10::slice(list self, int? start=None, int? end=None, int step=1) -> Any[]", sliced, kMayAlias},
    {"script10::mul(list self, int times) -> Any[]", repeated},
    {"script10::mul(int times, list self) -> Any[]",
     +[](const Value& times, const Value& list) { return repeated(list, times); }},
    {"script10::sum(list self) -> Any", sum},
    {"script10::tensor(list data, *, dict? kwargs=None) -> Any", make_tensor<"aten::tensor">, kConvertsArrays},
    {"script10::as_tensor(list data, *, dict? kwargs=None) -> Any", make_tensor<"aten::as_tensor">, kConvertsArrays},
    {"script10::popitem(dict self) -> (Any, Any)", pop_first, kImpure | kWritesFirst},
    {"script10::hash(Any value) -> int", hash},

    {"script10::eq(float[] a, float[] b) -> bool", are_equal<true>},
    {"script10::ne(float[] a, float[] b) -> bool", are_equal<false>},
    {"script10::__contains__(list self, float item) -> bool", by_value<"aten::__contains__">},
    {"script10::count(list self, float item) -> int", by_value<"aten::count">},
    {"script10::index(list self, float item) -> int", by_value<"aten::index">},
    {"script10::remove(list self, float item) -> NoneType", by_value<"aten::remove">, kWritesFirst},
    {"script10::__contains__(dict self, float key) -> bool", by_value<"aten::__contains__">},
    {"script10::__getitem__(dict self, float key) -> Any", by_value<"aten::__getitem__">, kMayAlias},
    {"script10::get(dict self, float key, ...) -> Any", by_value<"aten::get">, kMayAlias},
    {"script10::pop(dict self, float key, ...) -> Any", by_value<"aten::pop">, kImpure | kWritesFirst},
    {"script10::setdefault(dict self, float key, ...) -> Any", by_value<"aten::setdefault">, kImpure | kWritesFirst},
    {"script10::_set_item(dict self, float key, ...) -> NoneType", by_value<"aten::_set_item">,
     kRepeatable | kWritesFirst},
    {"script10::Delete(dict self, float key) -> NoneType", by_value<"aten::Delete">, kWritesFirst},
};

}  // namespace
}  // namespace rl
