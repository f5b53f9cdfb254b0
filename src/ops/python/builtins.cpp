// Python's built-in functions, as prim::f. Those that make or need a str are with the strings.
#include <cmath>

#include "graph/recorder.h"
#include "ops/python/python.h"
#include "runtime/host.h"
#include "runtime/host_containers.h"
#include "runtime/watcher.h"

namespace rl {
namespace {

using Items = std::vector<Value>;

Value print(Rest values, const Value& separator, const Value& end, const Value& file) {
  Recorder::current().before_effect();
  std::vector<std::string> parts;
  for (const Value& value : values) parts.push_back(str(value));
  const std::string line = join(parts, separator.is_none() ? " " : separator.as_str());
  std::vector<Value> target{file, line + (end.is_none() ? "\n" : end.as_str())};
  if (file.is_none()) {
    Context::current().host->print(target[1].as_str());
  } else {
    call_method(Symbol("write"), {target});
  }
  return {};
}

Value warn(const Value& message, const Value& category, int64_t level) {
  Recorder::current().before_effect();
  Host& host = *Context::current().host;
  // Python's warnings have categories and places, and are filtered by them.
  Value given[] = {str(message), message.object_as<Exception>() ? type_of(message) : category, level};
  if (!host.call_operator(find_operator("aten::warn"), {given}, "")) host.warn(given[0].as_str());
  return {};
}

// Of equal items, the first wins.
template <bool largest>
Value extreme(const Value& iterable, const Value& key, const Value& fallback) {
  Value best = Value::unbound();
  Value best_key;
  const Ref<Iterator> iterator = iterate(iterable);
  for (Value item; iterator->next(item);) {
    Value item_key = key.is_none() ? item : call(key, Items{item});
    if (best.kind() == Value::Kind::Unbound || (largest ? less(best_key, item_key) : less(item_key, best_key))) {
      best = item;
      best_key = std::move(item_key);
    }
  }
  if (best.kind() == Value::Kind::Unbound) best = fallback;
  if (best.kind() == Value::Kind::Unbound) {
    fail_as(kValueError, "{}() arg is an empty sequence", std::string_view(largest ? "max" : "min"));
  }
  return best;
}

template <bool largest>
Value extreme_item(const Value& iterable, const Value& key) {
  return extreme<largest>(iterable, key, Value::unbound());
}

template <bool largest>
Value extreme_of_two(const Value& a, const Value& b) {
  return (largest ? less(a, b) : less(b, a)) ? b : a;
}

template <bool largest>
Value extreme_argument(const Value& first, const Value& second, Rest others, const Value& key) {
  Items items{first, second};
  items.insert(items.end(), others.begin(), others.end());
  return extreme_item<largest>(Value::tuple(std::move(items)), key);
}

// Stops at the first item whose truth is `decisive`.
template <bool decisive>
Value any_or_all(const Value& iterable) {
  const Ref<Iterator> iterator = iterate(iterable);
  for (Value item; iterator->next(item);) {
    if (truth(item) == decisive) return decisive;
  }
  return !decisive;
}

Value absolute(const Value& x) {
  if (x.is_tensor()) return call_operator("aten::abs", {x});
  if (std::optional<Value> result = call_special("__abs__", {x})) return *result;
  fail_as(kTypeError, "bad operand type for abs(): '{}'", type_name(x));
}

Value round_int(int64_t value, int64_t digits) {
  if (digits >= 0) return value;
  __int128 unit = 1;
  for (int64_t place = std::max<int64_t>(digits, -20); place < 0; ++place) unit *= 10;
  __int128 rest = (value % unit + unit) % unit;
  const bool is_odd = (value - rest) / unit % 2 != 0;
  if (2 * rest > unit || (2 * rest == unit && is_odd)) rest -= unit;
  return checked_subtract(value, static_cast<int64_t>(rest));
}

// Scaling by a power of ten would round twice, so the digits are cut in decimal.
Value round_float(double value, int64_t digits) {
  constexpr int64_t kMostDigits = 330;
  if (!std::isfinite(value) || digits > kMostDigits) return value;
  if (digits >= 0) return parse_real(format("{:.{}f}", value, digits));
  const double unit = std::pow(10.0, -static_cast<double>(digits));
  return std::copysign(value - std::remainder(value, unit), value);
}

Value round_value(const Value& x, const Value& digits) {
  if (x.is_integral()) return digits.is_none() ? x.as_int() : round_int(x.as_int(), as_index(digits));
  if (x.is_float()) {
    return digits.is_none() ? checked_int(std::nearbyint(x.as_float())) : round_float(x.as_float(), as_index(digits));
  }
  if (std::optional<Value> result = call_special("__round__", digits.is_none() ? Items{x} : Items{x, digits})) {
    return *result;
  }
  fail_as(kTypeError, "type {} doesn't define __round__ method", type_name(x));
}

Value modular_power(const Value& base, const Value& exponent, const Value& modulus) {
  if (modulus.as_int() == 0) fail_as(kValueError, "pow() 3rd argument cannot be 0");
  if (exponent.as_int() < 0) fail_as(kUnsupported, "pow() with a modulus and a negative exponent is not supported");
  __int128 result = 1;
  __int128 square = base.as_int();
  for (int64_t rest = exponent.as_int(); rest > 0; rest >>= 1, square = square * square % modulus.as_int()) {
    if (rest & 1) result = result * square % modulus.as_int();
  }
  return call_operator("aten::remainder", {static_cast<int64_t>(result), modulus});
}

Value divide_with_remainder(const Value& a, const Value& b) {
  return Value::tuple({call_operator("aten::floordiv", {a, b}), call_operator("aten::remainder", {a, b})});
}

Value sorted_list(const Value& iterable, const Value& key, const Value& reverse) {
  return Value::list(sorted(collect(iterable), key, truth(reverse)));
}

Value hash(const Value& value) { return static_cast<int64_t>(hash_of(value)); }

// TorchScript's is that of C++'s library.
Value script_hash(const Value& value) {
  if (value.is_str()) return static_cast<int64_t>(std::hash<std::string>()(value.as_str()));
  if (value.is_float()) return static_cast<int64_t>(std::hash<double>()(value.as_float()));
  return value.is_int() ? value : hash(value);
}

Value is_callable(const Value& value) {
  return value.is_object() && (value.as_object().as_callable() || value.as_object().find_method(Symbol("__call__")));
}

std::optional<Value> address_of(const Value& value, Symbol /*name*/) {
  // Our wrapper of an object of the host's may be a new one at each read.
  const auto* asker = value.object_as<Watcher::Asker>();
  const HostContainer* container = host_container(value);
  const void* address = asker ? asker->address() : container ? container->address() : nullptr;
  if (!address) address = value.identity();
  return address ? Value(reinterpret_cast<intptr_t>(address)) : hash(value);
}

Value identity_of(const Value& value) {
  if (Watcher* watcher = Watcher::current()) watcher->on_identity(value, address_of);
  return *address_of(value, {});
}

const PythonOperators operators{
    {"prim::print(..., str? sep=None, str? end=None, Any file=None, bool flush=False) -> NoneType", print,
     kImpure | kNeedsRunTime},
    {"warn(Any message, Any category=None, int stacklevel=1) -> NoneType", warn, kImpure | kNeedsRunTime},

    {"prim::range(int stop) -> range", +[](const Value& stop) { return Value::range(0, as_index(stop), 1); }, kTotal},
    {"prim::range(int start, int stop, int step=1) -> range", Value::range},
    {"prim::slice(Any stop) -> slice", +[](const Value& stop) { return Value::slice({}, stop, {}); },
     kTotal | kHoldsArguments},
    {"prim::slice(Any start, Any stop, Any step=None) -> slice",
     +[](const Value& start, const Value& stop, const Value& step) { return Value::slice(start, stop, step); },
     kTotal | kHoldsArguments},

    {"prim::min(int a, int b) -> int", extreme_of_two<false>, kTotal | kWalksItems},
    {"prim::min(Scalar a, Scalar b) -> Scalar", extreme_of_two<false>, kTotal | kWalksItems},
    {"prim::min(Any iterable, *, Any key=None) -> Any", extreme_item<false>, kWalksItems},
    {"prim::min(Any iterable, *, Any key=None, Any default) -> Any", extreme<false>, kWalksItems},
    {"prim::min(Any a, Any b, ..., Any key=None) -> Any", extreme_argument<false>, kWalksItems},
    {"prim::max(int a, int b) -> int", extreme_of_two<true>, kTotal | kWalksItems},
    {"prim::max(Scalar a, Scalar b) -> Scalar", extreme_of_two<true>, kTotal | kWalksItems},
    {"prim::max(Any iterable, *, Any key=None) -> Any", extreme_item<true>, kWalksItems},
    {"prim::max(Any iterable, *, Any key=None, Any default) -> Any", extreme<true>, kWalksItems},
    {"prim::max(Any a, Any b, ..., Any key=None) -> Any", extreme_argument<true>, kWalksItems},
    {"prim::any(Any iterable) -> bool", any_or_all<true>, kWalksItems},
    {"prim::all(Any iterable) -> bool", any_or_all<false>, kWalksItems},
    {"prim::sorted(Any iterable, *, Any key=None, bool reverse=False) -> Any[]", sorted_list, kWalksItems},

    {"prim::abs(Any x) -> Any", absolute},
    {"prim::round(Scalar number, NoneType ndigits=None) -> int", round_value},
    {"prim::round(Any number, int? ndigits=None) -> Any", round_value},
    {"prim::pow(int base, int exp, int mod) -> int", modular_power},
    {"prim::pow(Any base, Any exp, NoneType mod=None) -> Any",
     +[](const Value& base, const Value& exponent) { return call_operator("aten::pow", {base, exponent}); }},
    {"prim::divmod(int a, int b) -> (int, int)", divide_with_remainder},
    {"prim::divmod(float a, float b) -> (float, float)", divide_with_remainder},
    {"prim::hash(Any obj) -> int", hash},
    {"prim::id(Any obj) -> int", identity_of, kImpure | kRepeatable},
    {"script::id(Any obj) -> int", identity_of, kImpure | kUnrepeatable},
    {"prim::callable(Any obj) -> bool", is_callable},

    {"any(list self) -> bool", any_or_all<true>},
    {"all(list self) -> bool", any_or_all<false>},
    {"script::sorted(list input) -> Any[]", +[](const Value& list) { return sorted_list(list, {}, false); }},
    {"script::divmod(int a, int b) -> (int, int)", divide_with_remainder},
    {"script::divmod(float a, float b) -> (float, float)", divide_with_remainder},
    {"script::hash(Any value) -> int", script_hash},
};

}  // namespace
}  // namespace rl
