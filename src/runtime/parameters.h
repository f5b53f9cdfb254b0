#pragma once

#include "runtime/type.h"

namespace rl {

struct Parameter {
  enum class Kind : uint8_t { PositionalOnly, Normal, Rest, KeywordOnly, Keywords };

  Symbol name;
  Kind kind = Kind::Normal;
  Type type = {};  // as annotated
  bool has_default = false;
};

// Fills one slot for each parameter, by Python's rules. `defaults` has a value for each parameter that has one.
void bind_arguments(Symbol function, std::span<const Parameter> parameters, std::span<const Value> defaults,
                    Arguments arguments, std::span<Value> slots);

}  // namespace rl
