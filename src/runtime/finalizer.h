#pragma once

#include <atomic>
#include <cstdint>

namespace rl {

// While this is zero, a program cannot observe when a value is released. See ir/lifetimes.h.
inline std::atomic<int64_t> live_generators{0};

// An object that must run program code before it is freed, such as a generator that is suspended inside `try`. Until it
// has been finalized, the CycleCollector does not clear it or anything that it references.
struct Finalizer {
  virtual ~Finalizer() = default;

  virtual bool is_due() const = 0;
  // As in Python, errors are swallowed. Afterwards is_due() is false.
  virtual void finalize() noexcept = 0;
};

}  // namespace rl
