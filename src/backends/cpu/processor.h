#pragma once

#include <string>

#include "backends/cpu/target.h"
#include "nest/machine.h"

namespace rl {

// A family of processors that kernels are built for ahead of time, with the tuning that they get. Its name is a level
// and any extensions, as in "x86-64-v4+vnni".
struct Processor {
  // Raises for a name that we do not know.
  static Processor named(const std::string& name);
  // The most capable family that this process's processor is of. `tuned` gives the tuning, or else it is the usual one.
  static Processor own(const Target* tuned = nullptr);

  bool operator==(const Processor&) const = default;

  std::string architecture() const { return name.starts_with("x86-64") ? "x86-64" : "aarch64"; }
  Machine machine() const;
  Target target() const;
  // What keeps its kernels from running here, such as "avx512f". Empty if nothing does.
  std::string missing_feature() const;
  // The greater, the faster.
  int rank() const;

  std::string name;
  int64_t cache_bytes = 0;
  int memory_streams = 0;
};

}  // namespace rl
