#pragma once

#include <cstdint>
#include <memory>

#include "base/options.h"

namespace rl {

// Runs the tasks from `begin` up to `end`.
using TaskFunction = void (*)(const int64_t* arguments, int64_t begin, int64_t end);

// A kernel's machine code, which is freed with this object.
struct CompiledKernel {
  virtual ~CompiledKernel() = default;

  TaskFunction entry = nullptr;
  // If `entry` interprets a nest, it is given this in place of the address of library_math.
  const void* interpreter = nullptr;
};

class Nest;

// Turns a loop nest into code for the processor that runs the program.
class NestCompiler {
 public:
  virtual ~NestCompiler() = default;
  // Null if it can make no code.
  virtual std::shared_ptr<const CompiledKernel> compile(const Nest& nest, const Options& options) = 0;
};

}  // namespace rl
