#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/value.h"

namespace rl {

// A hash of a number, or of a tensor's sizes, strides and offset. Zero for anything else.
uint64_t outline_of(const Value& value);

// The items of a short list or tuple of the program's own, or else the value itself.
std::span<const Value> parts_of(const Value& result);

// The outline of what each operator gave in one call. The next call is compared with it, to tell which results change.
class Survey {
 public:
  // Null if the call did something that no record could repeat. It causes no flush.
  static std::shared_ptr<const Survey> of(const std::function<void()>& call);

  // Whether that part of the result of the call's nth operator had this outline.
  bool agrees(size_t operation, size_t part, const Value& value) const;

 private:
  class Surveyor;

  std::vector<std::vector<uint64_t>> outlines_;
};

}  // namespace rl
