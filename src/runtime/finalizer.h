#pragma once

#include <atomic>
#include <cstdint>

namespace rl {

// While there are none, nothing can tell when a value is released. See ir/lifetimes.h.
inline std::atomic<int64_t> live_generators{0};

// An object that must run some of the program before it goes, as a generator does that is suspended inside `try`.
// The CycleCollector leaves it and all that it holds whole until then.
struct Finalizer {
  virtual ~Finalizer() = default;

  virtual bool is_due() const = 0;
  // As in Python, an error is lost. Afterwards it is no longer due.
  virtual void finalize() noexcept = 0;
};

}  // namespace rl
