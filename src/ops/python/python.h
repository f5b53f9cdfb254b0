#pragma once

#include "ops/define.h"
#include "runtime/protocol.h"

// What the operators on Python's own values share.
namespace rl {

// Registers operators that only move tensors about, so that whether those require grad stays as it is.
struct PythonOperators {
  PythonOperators(std::initializer_list<Definition> definitions,
                  std::source_location place = std::source_location::current());
};

// Goes through the registry, so that it serves tensors and objects too.
Value call_operator(std::string_view name, std::vector<Value> arguments);
// Python's `<` as a condition.
bool less(const Value& a, const Value& b);
// Stable in both directions. `key` may be None.
std::vector<Value> sorted(std::vector<Value> items, const Value& key, bool reverse);

// Each raises an OverflowError for a result beyond 64 bits.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_subtract(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);
// Truncates, and raises for what has no int.
int64_t checked_int(double value);
int64_t length_of(const Range& range);

// An int, or a tensor or an object that stands for one.
int64_t as_index(const Value& value);
// Counts a negative index from the end, and raises if it is out of range.
int64_t wrap_index(int64_t index, size_t size, std::string_view container);
// The length of `times` copies. Raises a MemoryError for one that is absurd.
size_t repeated_size(size_t size, int64_t times);

// The places that a slice picks from a sequence.
struct Selection {
  Selection(const Value& start, const Value& stop, const Value& step, size_t size);
  Selection(const Slice& slice, size_t size) : Selection(slice.start, slice.stop, slice.step, size) {}

  int64_t at(int64_t index) const { return start + index * step; }

  int64_t start;
  int64_t stop;
  int64_t step;
  int64_t count;
};

}  // namespace rl
