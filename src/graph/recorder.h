#pragma once

#include <functional>
#include <span>
#include <unordered_map>

#include "base/error.h"
#include "graph/executor.h"
#include "graph/footprint.h"
#include "graph/tensor.h"

namespace rl {

class GpuHost;

// A check on data that a graph makes. See Recorder::check.
struct DataCheck {
  Tensor witness;
  std::string_view type;
  std::function<std::string(int64_t)> describe;
  CallStack stack;
  size_t storages_before;
};

// Sees each graph that a thread runs, and each look at a tensor's data.
class FlushObserver {
 public:
  virtual ~FlushObserver() = default;
  // A flush runs a job on each device that it has work for. The checks come with the last.
  virtual void on_run(const Job& job, Device device, std::span<Storage* const> slots, std::span<Storage* const> outputs,
                      std::span<const DataCheck> checks) = 0;
  virtual void on_data(const Storage& storage) = 0;
  // Whether it has a reference to the storage, and yet no use for its data.
  virtual bool holds_idly(const Storage& /*storage*/) const { return false; }
};

// torch.autocast for one kind of device. See runtime/autocast.h.
struct Autocast {
  bool operator==(const Autocast&) const = default;

  bool is_enabled = false;
  DType dtype = DType::BFloat16;
};

struct Autocasts {
  bool operator==(const Autocasts&) const = default;

  bool is_any_enabled() const { return cpu.is_enabled || gpu.is_enabled; }
  // Null unless it is "cpu" or "cuda".
  Autocast* of(std::string_view device_type) {
    return device_type == "cpu" ? &cpu : device_type == "cuda" ? &gpu : nullptr;
  }

  Autocast cpu = {};
  Autocast gpu = {false, DType::Float16};
};

// How the calls on one thread are run.
struct RunMode {
  void run_unlocked(const std::function<void()>& work) const;
  void run(Job& job, Device device) const;

  Executor* executor = nullptr;  // for the CPU; the plain evaluator if absent
  DType default_dtype = DType::Float32;
  Autocasts autocast = {};
  std::vector<LaunchRecord>* report = nullptr;
  // Runs work during which other threads of the embedding language may go on.
  void (*unlocked)(const std::function<void()>& work) = nullptr;
  FlushObserver* observer = nullptr;
  GpuHost* gpu_host = nullptr;
};

// A thread's pending graph. It is the only place that knows about aliases: reads and writes of tensors come in,
// and a graph of immutable arrays goes out.
class Recorder {
 public:
  static Recorder& current();

  // Flushes if the storage cannot join the pending graph as it is. A flush ends all NodeIds, so every storage is
  // admitted before the first is read.
  void admit(Storage& storage);
  // Also raises a pending check whose failure would have kept the storage from being changed.
  void admit_for_writing(Storage& storage);
  // Only that.
  void flush_checks_before_writing(const Storage& storage);

  // The tensor's elements, broadcast to `shape` and with its axes in `order`, where these are given.
  NodeId read(const Tensor& tensor);
  NodeId read(const Tensor& tensor, const Dims& shape, const Dims& order);
  NodeId read(Storage& storage, Dims shape, IndexMap map);
  // The same as the base of an Update or a Scatter that is to leave the tensor as it is.
  NodeId read_to_update(const Tensor& tensor);
  // A new contiguous tensor that holds the node.
  Tensor wrap(NodeId node, Device place);
  // The same, where axis i of the node is axis order[i] of the tensor.
  Tensor wrap(NodeId node, Device place, const Dims& order);
  // The same as wrap, for a node that only the CPU should compute, such as a sort or a product.
  Tensor wrap_cpu_step(NodeId node);
  // `source` has the target's dtype, and broadcasts to its shape.
  void write(const Tensor& target, const Tensor& source);

  // `witness` is an int64 tensor with one element. Unless it turns out to be kCheckPassed, the next flush raises
  // an error of `type` with describe(witness), from the present call stack.
  static constexpr int64_t kCheckPassed = INT64_MIN;
  void check(Tensor witness, std::string_view type, std::function<std::string(int64_t)> describe);

  // Computes every pending tensor that is still alive, makes every pending write, then raises the first failed check.
  // If memory runs out or the call is cancelled, it gives up only tensors that the caller cannot have seen.
  void flush();
  // To be called before an effect that the caller could see, which must not happen if an earlier check fails,
  // or if there is no memory for what is pending.
  void before_effect() {
    if (!checks_.empty() || (sized_ < builder.graph.size() && !has_memory_for_graph())) flush();
    exposed_ = pending_.size();
    ++epoch_;
  }
  // The same for an effect that only the program's own handlers could see.
  void before_local_effect() {
    if (handlers > 0) before_effect();
  }
  // No two threads have the same. It ends with each effect and each flush.
  uint64_t epoch() const { return epoch_; }
  // The same for a change to an object that was made in that epoch. Without an effect, the caller cannot have seen it.
  void before_change(uint64_t birth) { birth == epoch_ ? before_local_effect() : before_effect(); }
  // To be called at a loop's back edge. Cutting there makes the pieces of a long loop alike, and lets it be stopped.
  void flush_if_long(bool may_be_endless = false);
  // Unless the storage is in memory, or as good as that: a fill, a count or a copy.
  void flush_if_computed(const Storage& storage);
  bool has_pending_writes() const { return !written_slots_.empty(); }
  // Makes the storage's memory hold its current value.
  void settle(Storage& storage);
  // The value of all of a storage's elements, where that is known with no flush.
  std::optional<Scalar> known_fill(const Storage& storage) const;
  bool is_iota(const Storage& storage) const {
    return storage.pending_in == this && builder[storage.node].prim == Prim::Iota;
  }

  // Credits the nodes added since the last call to the running line. Only reports need it.
  void note_site();

  GraphBuilder builder;
  RunMode mode;
  Device device = Device::Cpu;  // of a tensor that is made from nothing; see DeviceScope
  int handlers = 0;             // how many `try` and `with` blocks are running

 private:
  // A storage in memory that the pending graph touches.
  struct Slot {
    Ref<Storage> storage;
    int64_t constant_id;
    NodeId chain = kNoNode;    // the last Update or Scatter of its memory
    NodeId overlay = kNoNode;  // all of its value, once wholly overwritten; stored at the flush
  };
  // Of the pending storages. It takes the blame if memory runs out.
  struct Largest {
    int64_t bytes = 0;
    size_t place = 0;
    CallStack stack = {};
  };

  static uint64_t first_epoch();
  size_t slot_of(Storage& storage);
  NodeId input(size_t slot, Dims shape, int64_t first);
  NodeId owned(NodeId node);
  NodeId updated(NodeId base, Node update);
  std::optional<Node> as_scatter(const Tensor& target, const Tensor& source);
  bool has_memory_for_graph();
  void collect_roots(std::vector<Storage*>& results);
  NodeId pending_value(const Storage& storage) const;
  Job job_for(const Graph& graph, std::span<const NodeId> former, bool& has_written) const;
  std::vector<Storage*> slot_storages() const;
  void launch(std::span<Storage* const> results, std::span<const DataCheck> checks, bool& has_written,
              const RunMode& how);
  void launch_by_device(std::span<Storage* const> results, std::span<const DataCheck> checks, bool& has_written);
  std::optional<Error> execute(std::span<const DataCheck> checks);
  void reset();

  std::vector<Ref<Storage>> pending_;
  std::vector<Slot> slots_;
  std::unordered_map<const Storage*, size_t> slot_index_;
  std::vector<size_t> written_slots_;
  Footprint written_;
  Footprint touched_;  // by the first `traced_` slots; it is brought up to date only for a write
  size_t traced_ = 0;
  std::vector<DataCheck> checks_;
  std::vector<Ref<const Site>> sites_;
  size_t exposed_ = 0;  // how many of the pending storages were made before the last effect
  uint64_t epoch_ = first_epoch();
  NodeId last_write_ = kNoNode;
  Largest largest_;
  bool uses_gpu_ = false;
  bool has_cpu_steps_ = false;
  NodeId weighed_ = 0;  // how many nodes effort_ covers
  double effort_ = 0;
  NodeId sized_ = 0;  // how many nodes bytes_ covers
  double bytes_ = 0;
  double bytes_assured_ = 0;  // up to which the system has said that it has the memory
};

}  // namespace rl
