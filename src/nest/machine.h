#pragma once

#include <string>

namespace rl {

// A processor, as LLVM names it.
struct Machine {
  bool has_feature(const std::string& name) const {
    return (features + ",").find("+" + name + ",") != std::string::npos;
  }

  std::string triple;
  std::string cpu;
  std::string features;
};

}  // namespace rl
