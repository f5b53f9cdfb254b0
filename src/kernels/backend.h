#pragma once

#include <memory>
#include <span>

#include "kernels/kernel.h"

namespace rl {

// Runs the tasks from `begin` up to `end`.
using TaskFunction = void (*)(const int64_t* arguments, int64_t begin, int64_t end);

// Tasks that may run in any order.
struct Work {
  static constexpr int kMostPieces = 16;

  TaskFunction function;
  const int64_t* arguments;
  int64_t tasks;
  int threads;        // at most
  int pieces = 1;     // in each thread's share, so that another can take some of it
  double cycles = 0;  // roughly, for all its tasks
  int64_t first = 0;  // the number of its first task
};

// Of the thread within its team, while it runs a task.
inline int& worker_number() {
  thread_local int number = 0;
  return number;
}

// Its code is freed with it.
struct CompiledKernel {
  virtual ~CompiledKernel() = default;

  TaskFunction entry = nullptr;
};

class Nest;

class NestCompiler {
 public:
  virtual ~NestCompiler() = default;
  virtual std::shared_ptr<const CompiledKernel> compile(const Nest& nest) = 0;
};

class Backend : public NestCompiler {
 public:
  using NestCompiler::compile;

  virtual Target target() const = 0;
  virtual int thread_count() const = 0;
  // One result for each kernel. Equal kernels share their code for as long as anything holds it.
  virtual std::vector<std::shared_ptr<const CompiledKernel>> compile(std::span<const Kernel> kernels) = 0;
  // Each step ends before the next begins.
  virtual void run(std::span<const Work> steps) = 0;
};

}  // namespace rl
