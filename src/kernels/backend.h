#pragma once

#include <memory>
#include <span>

#include "kernels/kernel.h"

namespace rl {

// Runs the tasks from `begin` up to `end`.
using TaskFunction = void (*)(const int64_t* arguments, int64_t begin, int64_t end);

// Its code is freed with it.
struct CompiledKernel {
  virtual ~CompiledKernel() = default;

  TaskFunction entry = nullptr;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual Target target() const = 0;
  virtual int thread_count() const = 0;
  // One result for each kernel. Equal kernels share their code for as long as anything holds it.
  virtual std::vector<std::shared_ptr<const CompiledKernel>> compile(std::span<const Kernel> kernels) = 0;
  // Gives each of at most `threads` threads one run of the tasks.
  virtual void parallel_for(TaskFunction function, const int64_t* arguments, int64_t tasks, int threads) = 0;
};

}  // namespace rl
