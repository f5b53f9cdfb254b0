#include "ops/python/python.h"

#include <cmath>
#include <numeric>

#include "base/int_overflow.h"
#include "runtime/number_limits.h"

namespace rl {
namespace {

constexpr size_t kLongestSequence = size_t{1} << 31;

[[noreturn]] void overflow(int64_t a, char sign, int64_t b) { fail_int_overflow("{} {} {}", a, sign, b); }

}  // namespace

PythonOperators::PythonOperators(std::initializer_list<Definition> definitions, std::source_location place) {
  for (Definition definition : definitions) {
    definition.traits = definition.traits | kNoGradient;
    register_operator(definition, place);
  }
}

Value call_operator(std::string_view name, std::vector<Value> arguments) {
  return find_operator(name).call({arguments});
}

bool less(const Value& a, const Value& b) {
  if (a.is_int() && b.is_int()) return a.as_int() < b.as_int();
  static const Operator& op = find_operator("aten::lt");
  Value operands[] = {a, b};
  return truth(op.call({operands}));
}

// A merge sort of our own, since the library's may run out of bounds when a program's ordering is inconsistent.
std::vector<Value> sorted(std::vector<Value> items, const Value& key, bool reverse) {
  std::vector<Value> keys;
  keys.reserve(items.size());
  for (const Value& item : items) keys.push_back(key.is_none() ? item : call(key, std::vector{item}));
  const size_t count = items.size();
  std::vector<size_t> order(count);
  std::vector<size_t> merged(count);
  std::iota(order.begin(), order.end(), 0);
  const auto before = [&](size_t a, size_t b) { return reverse ? less(keys[b], keys[a]) : less(keys[a], keys[b]); };
  for (size_t run = 1; run < count; run *= 2, order.swap(merged)) {
    for (size_t first = 0; first < count; first += 2 * run) {
      const size_t* middle = order.data() + std::min(first + run, count);
      const size_t* last = order.data() + std::min(first + 2 * run, count);
      std::merge(std::as_const(order).data() + first, middle, middle, last, merged.data() + first, before);
    }
  }
  for (size_t i = 0; i < count; ++i) keys[i] = std::move(items[order[i]]);
  return keys;
}

int64_t checked_add(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) overflow(a, '+', b);
  return result;
}

int64_t checked_subtract(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_sub_overflow(a, b, &result)) overflow(a, '-', b);
  return result;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) overflow(a, '*', b);
  return result;
}

int64_t checked_int(double value) {
  if (std::isnan(value)) fail_as(kValueError, "cannot convert float NaN to integer");
  if (std::isinf(value)) fail_as(kOverflowError, "cannot convert float infinity to integer");
  if (value < -kIntBound || value >= kIntBound) fail_int_overflow("{}", value);
  return static_cast<int64_t>(value);
}

int64_t length_of(const Range& range) {
  if (range.size() > INT64_MAX) fail_as(kOverflowError, "a range of {} items is too long", range.size());
  return static_cast<int64_t>(range.size());
}

int64_t as_index(const Value& value) {
  if (value.is_integral()) return value.as_int();
  if (accepts(Type::Kind::Int, value, true)) return value.as_tensor().item().to_int();
  if (const std::optional<Value> index = call_special("__index__", {value})) return index->as_int();
  fail_as(kTypeError, "'{}' object cannot be interpreted as an integer", type_name(value));
}

int64_t wrap_index(int64_t index, size_t size, std::string_view container) {
  const auto length = static_cast<int64_t>(size);
  if (index < -length || index >= length) {
    fail_as(kIndexError, "{} index out of range: {} in a length of {}", container, index, size);
  }
  return index < 0 ? index + length : index;
}

size_t repeated_size(size_t size, int64_t times) {
  if (times <= 0 || size == 0) return 0;
  if (static_cast<size_t>(times) > kLongestSequence / size) {
    fail_as(kMemoryError, "{} copies of {} items are too many", times, size);
  }
  return size * times;
}

Selection::Selection(const Value& start, const Value& stop, const Value& step, size_t size)
    : step(step.is_none() ? 1 : std::max(as_index(step), -INT64_MAX)) {
  if (this->step == 0) fail_as(kValueError, "slice step cannot be zero");
  const auto length = static_cast<int64_t>(size);
  const bool forward = this->step > 0;
  const int64_t lowest = forward ? 0 : -1;
  const auto bound = [&](const Value& given, bool low_by_default) {
    if (given.is_none()) return low_by_default ? lowest : lowest + length;
    const int64_t index = as_index(given);
    return std::clamp(index < 0 ? index + length : index, lowest, lowest + length);
  };
  this->start = bound(start, forward);
  this->stop = bound(stop, !forward);
  const int64_t distance = forward ? this->stop - this->start : this->start - this->stop;
  count = distance > 0 ? (distance - 1) / std::abs(this->step) + 1 : 0;
}

}  // namespace rl
