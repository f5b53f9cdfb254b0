#pragma once

#include <string>

#include "base/options.h"
#include "nest/nest.h"

namespace rl {

// A processor, as LLVM names it.
struct Machine {
  static const Machine& host();
  // Every NVIDIA GPU from Turing on. Its assembly is PTX, which the driver compiles for the GPU at hand.
  static const Machine& nvidia();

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
// The same through the disk cache, in which `digest` names the nest and the machine.
std::string cached_code(const Nest& nest, const std::string& name, const Digest& digest, const Machine& machine,
                        Emit what, const Options& options);
// How many kernels this process has compiled, as opposed to found in a cache.
int64_t kernels_compiled();

}  // namespace rl
