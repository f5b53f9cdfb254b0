#pragma once

#include "graph/recorder.h"
#include "runtime/host.h"

namespace rl {

// A graph that is ready to run, with its memory.
struct PostponedJob {
  Graph graph;
  std::vector<Ref<Storage>> slots;
  std::vector<Ref<Storage>> outputs;
};

// While it lives, operators have no effect. A flush gives results their memory and postpones the work, and whatever
// would need data or the host raises. So a replay can make its live calls, check them all, and still give up.
class Rehearsal final : Executor, FlushObserver, Host {
 public:
  // `is_unready` tells of the other storages that will have changed by the time that the work is done.
  explicit Rehearsal(std::function<bool(const Storage&)> is_unready);
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;
  ~Rehearsal() override;

  std::vector<PostponedJob> jobs;

 private:
  [[noreturn]] static void refuse();

  void run(const Job& /*job*/) override {}
  void on_run(const Job& job, Device device, std::span<Storage* const> slots, std::span<Storage* const> outputs,
              std::span<const DataCheck> checks) override;
  void on_data(const Storage& storage) override;
  void print(std::string_view /*text*/) override { refuse(); }
  void warn(std::string_view /*message*/) override { refuse(); }
  int64_t draw_seed(const Value& /*generator*/, Device /*device*/) override { refuse(); }

  std::function<bool(const Storage&)> is_unready_;
  Recorder& recorder_ = Recorder::current();
  RunMode outer_mode_ = recorder_.mode;
  Host* outer_host_ = Context::current().host;
};

}  // namespace rl
