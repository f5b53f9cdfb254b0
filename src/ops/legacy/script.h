#pragma once

#include <algorithm>

#include "ops/python/python.h"
#include "runtime/script_versions.h"

// What the operators share that give torch.jit's meaning where it is not Python's. See runtime/script_versions.h.
namespace rl {

// An operator's name, as the argument of a template.
template <size_t size>
struct OperatorName {
  constexpr OperatorName(const char (&text)[size]) { std::copy_n(text, size, letters); }

  char letters[size] = {};
};

template <OperatorName name>
Value with_python_meaning(std::span<Value> arguments, std::span<const Symbol> keywords = {}) {
  static const Operator& op = find_operator(name.letters, {.archive_version = kOwnScriptVersion});
  return op.call({arguments, keywords});
}

// The largest int stands for a bound that is left out, since that is how None was once written.
inline Value slice_bound(const Value& bound) { return bound.is(INT64_MAX) ? Value() : bound; }

}  // namespace rl
