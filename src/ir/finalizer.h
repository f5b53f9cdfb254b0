#pragma once

namespace rl {

// An object that must run some of the program before it goes, as a generator does that is suspended inside `try`.
// The CycleCollector leaves it and all that it holds whole until then.
struct Finalizer {
  virtual ~Finalizer() = default;

  virtual bool is_due() const = 0;
  // As in Python, an error is lost. Afterwards it is no longer due.
  virtual void finalize() noexcept = 0;
};

}  // namespace rl
