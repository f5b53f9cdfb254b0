#pragma once

#include "backends/cpu/launch.h"
#include "plan/backend.h"

namespace rl {

class CpuBackend;

// The launches of a plan, with their machine code. They run in one parallel region.
class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const Job& job, const Draft& draft, const Fusion& fusion, CpuBackend& backend, const Target& target,
                int threads, std::string* listing);

  size_t launch_count() const override { return steps_.size(); }
  bool is_current(const Job& job) const override;
  bool has_fixed_memory() const override { return std::ranges::all_of(work_, &Work::function); }
  void run(const Job& job, std::span<std::byte* const> constants) const override;

 private:
  struct Step {
    bool is_interpreted() const;

    std::shared_ptr<const CompiledKernel> code = nullptr;
    std::shared_ptr<const Pipeline> pipeline = nullptr;
    // With neither, a library computes the last node of this graph on the addresses among the arguments.
    std::unique_ptr<const Graph> library = nullptr;
  };

  void compile(std::span<Launch> launches, CpuBackend& backend, const Options& options);
  void join_arguments(std::span<const Launch> launches, const CostModel& costs);
  void run_step(size_t index, const Work& work, const Job& job) const;

  const CpuBackend& backend_;
  const KernelStock* stock_;
  int threads_;
  std::vector<Step> steps_;
  std::vector<std::pair<LaunchRecord, NodeId>> summaries_;  // of the steps, with the recorded node of each
  std::vector<Work> work_;                                  // with no addresses of buffers in the arguments yet
  std::vector<int64_t> arguments_;
  std::vector<Launch::Patch> patches_;  // they name sources
  Sources sources_;
  int64_t scratch_bytes_ = 0;  // for each thread; its address is one more source
};

}  // namespace rl
