#pragma once

#include <string>

#include "nest/nest.h"

namespace rl {

// A processor, as LLVM names it.
struct Machine {
  static const Machine& host();

  bool has_feature(std::string_view name) const;
  // Everything that decides which code a nest becomes.
  std::string fingerprint() const;

  std::string triple;
  std::string cpu;
  std::string features;
};

enum class Emit : uint8_t { Object, Assembly };

// Safe to call from several threads at once.
std::string compile_nest(const Nest& nest, const std::string& name, const Machine& machine, Emit what);

}  // namespace rl
