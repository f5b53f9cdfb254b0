#pragma once

#include "backends/cuda/graphs.h"
#include "plan/backend.h"

namespace rl::cuda {

class CudaBackend;

// The launches of a plan on a GPU. A run puts them in the job's stream, and does not wait.
class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const Job& job, const Draft& draft, const Fusion& fusion, CudaBackend& backend, const CostModel& costs,
                 std::string* listing);
  ~CudaExecutable() override;

  size_t launch_count() const override { return steps_.size(); }
  bool is_current(const Job& job) const override { return settings_ == settings_of(job.queue); }
  void run(const Job& job, std::span<std::byte* const> constants) const override;

 private:
  // An aligned copy of a library's operand, which is made just before its step.
  struct Detour {
    size_t step;
    int64_t source;
    Ref<Buffer> copy;
  };

  Step vendor_step(const Graph& graph, const std::vector<Home>& homes, NodeId id, const Queue& queue);
  void compile(const Options& options);
  void join_arguments();
  std::string to_text() const;
  void run_and_time(const Job& job, const std::function<void(size_t step)>& enqueue) const;
  std::vector<Detour> align_operands(std::span<int64_t> arguments) const;

  CudaBackend& backend_;
  Context& context_;
  Dims settings_;
  Sources sources_;
  int64_t workspace_bytes_ = 0;  // the libraries share it; its address is one more source
  std::vector<int64_t> arguments_;
  std::vector<Launch::Patch> patches_;                      // they name sources
  std::vector<std::pair<LaunchRecord, NodeId>> summaries_;  // of the steps, with the recorded node of each
  mutable std::mutex mutex_;                                // for the rest
  mutable std::vector<Step> steps_;
  mutable std::optional<Graphs> graphs_;
  mutable bool has_used_constants_ = false;
};

}  // namespace rl::cuda
