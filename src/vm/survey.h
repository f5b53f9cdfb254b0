#pragma once

#include <functional>
#include <memory>
#include <unordered_set>
#include <vector>

#include "runtime/value.h"

namespace rl {

// A hash of a number, or of a tensor's sizes, strides and offset. Zero for anything else.
uint64_t outline_of(const Value& value);

// The items of a short list or tuple of the program's own, or else the value itself.
std::span<const Value> parts_of(const Value& result);

// The outline of what each operator gave in one call, and of the attributes that it read. The next call is compared
// with it, to tell which of those change.
class Survey {
 public:
  // Null if the call did something that no record could repeat. It causes no flush.
  static std::shared_ptr<const Survey> of(const std::function<void()>& call);

  // Whether that part of the result of the call's nth operator had this outline.
  bool agrees(size_t operation, size_t part, const Value& value) const;
  // The same for an attribute that was read after so many operators.
  bool agrees(size_t operations, Symbol name, const Value& value) const;
  bool has_reads_of(const Survey& other) const { return reads_ == other.reads_; }

 private:
  class Surveyor;

  std::vector<std::vector<uint64_t>> outlines_;
  std::unordered_set<uint64_t> reads_;
};

}  // namespace rl
