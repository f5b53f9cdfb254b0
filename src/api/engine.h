#pragma once

#include "backends/cpu/cpu_backend.h"
#include "plan/planner.h"

namespace rl {

// The planner, wired to the CPU back end. It must last as long as any call that has been recorded on it.
class Engine : public Executor, public NestCompiler {
 public:
  explicit Engine(const Target& target);

  void run(const Job& job) override;
  std::shared_ptr<const CompiledKernel> compile(const Nest& nest, const Options& options) override;

  CpuBackend backend;

 private:
  Planner planner_{backend};
};

// The one that serves the whole process.
Engine& main_engine();
// That, unless this thread is in an EngineScope.
Executor& engine();

class EngineScope {
 public:
  explicit EngineScope(Engine& engine);
  EngineScope(const EngineScope&) = delete;
  EngineScope& operator=(const EngineScope&) = delete;
  ~EngineScope();

 private:
  Engine* outer_;
};

// Gives the main engine a library's table of kernels (backends/cpu/kernel_stock.h).
void use_kernels(const void* table);
void load_kernels(const std::string& path);

}  // namespace rl
