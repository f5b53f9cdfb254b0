// Keeps the thread's pending graph, and runs it when data is needed. A storage is either memory or a node of that
// graph. Reading a tensor makes a View of its storage's node, and writing makes an Update, which becomes the new node:
//
//   y = x * 2      %1 = Mul(%0, 2)         y's storage is %1
//   y[0] = 1       %2 = Update(%1, 1)      y's storage is %2
//   y.sum().item() %3 = ReduceSum(%2)      the flush runs the graph, and stores what the program still holds
#include "graph/recorder.h"

#include <thread>

#include "base/cancellation.h"
#include "base/os/headroom.h"
#include "base/safepoint.h"
#include "graph/devices.h"
#include "graph/effort.h"
#include "graph/partition.h"

namespace rl {
namespace {

constexpr NodeId kLongGraph = 8192;
// In cycles. A cut costs fusion, so a loop that is sure to end soon gets far more.
constexpr double kEffortOfEndlessLoop = 1 << 27;
constexpr double kEffortOfShortLoop = 16 * kEffortOfEndlessLoop;
// How much more a GPU does in that time.
constexpr double kGpuSpeedup = 100;
// Less is not worth noting a stack for.
constexpr int64_t kLargeBytes = 16 << 20;
// The arrays of a small graph are not worth a question to the system, and the plain evaluator can stand in for it.
constexpr double kSmallGraphBytes = 1 << 20;
// What a plan may need for each byte of its graph, with packed and transformed copies.
constexpr double kPlanBytesPerByte = 4;

// Such as an activation that was saved for the backward pass that is about to run.
bool is_spare(const Storage& storage, const FlushObserver* observer) {
  constexpr int64_t kLeastBytes = 256 << 10;
  const Buffer& buffer = *storage.buffer;
  if (buffer.size() < kLeastBytes || buffer.use_count() > 1 || !buffer.is_ours()) return false;
  return observer ? storage.use_count() == 2 && observer->holds_idly(storage) : storage.use_count() == 1;
}

// Whether it is a small part of its storage, such as cache[:, :, i]. The next call may write another such part, so its
// start is made an argument of the plan.
bool is_one_of_many(const Tensor& part) {
  constexpr int64_t kMostElements = 1 << 16;
  constexpr int64_t kFewestParts = 8;
  return part.numel() <= kMostElements && kFewestParts * part.numel() <= part.storage().count &&
         std::ranges::all_of(part.strides(), [](int64_t stride) { return stride >= 0; });
}

void allocate_outputs(Job& job, std::span<Storage* const> results, std::vector<Ref<Buffer>>& buffers,
                      std::span<const DataCheck> checks = {}) {
  for (const Storage* storage : results) {
    const bool is_witness = storage->count == 1 && std::ranges::any_of(checks, [&](const DataCheck& check) {
                              return &check.witness.storage() == storage;
                            });
    buffers.push_back(allocate_on(storage->device, storage->count * size_of(storage->dtype), is_witness));
    job.outputs.push_back(buffers.back()->data());
  }
}

bool is_quick_to_evaluate(const Graph& graph) {
  double effort = 0;
  for (NodeId id = 0; id < graph.size(); ++id) effort += effort_of(graph, id, /*is_compiled=*/false);
  return effort <= kEffortOfShortLoop;
}

}  // namespace

void RunMode::run_unlocked(const std::function<void()>& work) const {
  // A plan that folds a GPU's weights waits for them while it is unlocked already.
  thread_local bool is_unlocked = false;
  if (is_unlocked) return work();
  const SafeRegion safe_region;
  const std::unique_ptr<bool, void (*)(bool*)> scope(&(is_unlocked = true), [](bool* flag) { *flag = false; });
  unlocked ? unlocked(work) : work();
}

void RunMode::run(Job& job, Device device) const {
  if (is_gpu(device)) job.queue = GpuHost::current().queue(device);
  Executor& chosen = is_gpu(device) ? gpu_at(device) : executor ? *executor : plain_evaluator();
  run_unlocked([&] { chosen.run(job); });
}

Recorder& Recorder::current() {
  thread_local Recorder recorder;
  return recorder;
}

uint64_t Recorder::first_epoch() {
  static std::atomic<uint64_t> threads{0};
  return ++threads << 40;
}

void Recorder::admit(Storage& storage) {
  if (has_cpu_steps_ && is_gpu(device) && !is_gpu(storage.device)) flush_if_computed(storage);
  Recorder* owner = storage.pending_in.load(std::memory_order_acquire);
  if (owner == this) return;
  if (owner) {
    if (mode.observer) mode.observer->on_data(storage);
    // Flushing first means that no thread waits while others wait for it.
    flush();
    mode.run_unlocked([&] {
      while (storage.pending_in.load(std::memory_order_acquire)) std::this_thread::yield();
    });
  }
  if (!storage.buffer) fail("this tensor has no data: the call that computed it failed, or its memory was resized");
  if (written_.overlaps_another(storage)) flush();
}

void Recorder::flush_checks_before_writing(const Storage& storage) {
  if (checks_.empty()) return;
  // If a check fails, only a handler can hold a tensor that was made since the last effect, and none a later one.
  const size_t visible = handlers > 0 ? checks_.back().storages_before : exposed_;
  if (storage.pending_in != this || storage.place < visible) flush();
}

void Recorder::admit_for_writing(Storage& storage) {
  admit(storage);
  flush_checks_before_writing(storage);
  if (storage.pending_in == this) return;
  if (storage.read_only) fail("cannot write to this tensor: it is read-only, or had to be copied on its way in");
  before_effect();
  const auto known = slot_index_.find(&storage);
  const bool was_constant = known != slot_index_.end() && slots_[known->second].constant_id != 0;
  for (; traced_ < slots_.size(); ++traced_) touched_.add(*slots_[traced_].storage);
  if (was_constant || touched_.overlaps_another(storage)) flush();
  storage.unmark_constant();
}

size_t Recorder::slot_of(Storage& storage) {
  const auto [entry, added] = slot_index_.try_emplace(&storage, slots_.size());
  if (added) slots_.push_back({Ref<Storage>(&storage), storage.constant_id});
  uses_gpu_ |= is_gpu(storage.device);
  return entry->second;
}

NodeId Recorder::input(size_t slot, Dims shape, int64_t first) {
  const Storage& storage = *slots_[slot].storage;
  const InputRange range{slot, first, product(shape) == storage.count, slots_[slot].constant_id};
  return builder.add({Prim::Input, storage.dtype, std::move(shape), {}, range});
}

NodeId Recorder::read(Storage& storage, Dims shape, IndexMap map) {
  if (shape.contains(0)) return builder.fill(Prim::Scalar, storage.dtype, std::move(shape), 0);
  if (storage.pending_in.load(std::memory_order_relaxed) == this) {
    return builder.view(storage.node, std::move(shape), std::move(map));
  }
  const size_t index = slot_of(storage);
  const Slot& slot = slots_[index];
  if (const NodeId version = slot.overlay != kNoNode ? slot.overlay : slot.chain; version != kNoNode) {
    return builder.view(version, std::move(shape), std::move(map));
  }
  // Only the range that is read becomes an Input. Its start is no part of a plan's key, so x[i] has one plan.
  if (is_row_major(shape, map.strides)) return input(index, std::move(shape), map.offset);
  const auto [low, high] = reach_of(shape, map);
  map.offset -= low;
  return builder.view(input(index, {high - low + 1}, low), std::move(shape), std::move(map));
}

NodeId Recorder::read(const Tensor& tensor) { return read(tensor.storage(), tensor.sizes(), tensor.impl()->map); }

NodeId Recorder::read(const Tensor& tensor, const Dims& shape, const Dims& order) {
  const auto lead = static_cast<int64_t>(shape.size()) - tensor.rank();
  IndexMap map{Dims(shape.size()), tensor.offset()};
  for (size_t i = 0; i < order.size(); ++i) {
    const int64_t axis = order[i] - lead;
    if (axis >= 0 && tensor.sizes()[axis] != 1) map.strides[i] = tensor.strides()[axis];
  }
  return read(tensor.storage(), permuted(shape, order), std::move(map));
}

// A storage's value must not be a window on memory that a later Update may change.
NodeId Recorder::owned(NodeId node) {
  const Prim prim = builder[node].prim;
  const auto ends_chain = [&](size_t slot) { return slots_[slot].chain == node; };
  const bool is_window = prim == Prim::Input || prim == Prim::View || prim == Prim::Update ||
                         (prim == Prim::Scatter && std::ranges::any_of(written_slots_, ends_chain));
  return is_window ? builder.copy(node) : node;
}

NodeId Recorder::read_to_update(const Tensor& tensor) {
  const NodeId node = read(tensor);
  return tensor.storage().pending_in == this && node == tensor.storage().node ? node : owned(node);
}

Tensor Recorder::wrap(NodeId node, Device place) { return wrap(node, place, all_axes(builder[node].shape.size())); }

Tensor Recorder::wrap_cpu_step(NodeId node) {
  has_cpu_steps_ = true;
  return wrap(node, Device::Cpu);
}

Tensor Recorder::wrap(NodeId node, Device place, const Dims& order) {
  // A storage's node may have any shape, so what no kernel would compute in passing needs no copy to be reshaped.
  const NodeId base = builder.graph.base_of(node);
  const Prim maker = builder[base].prim;
  const bool is_reshape = base != node && (maker == Prim::Pad || maker == Prim::Concat || maker == Prim::Routine) &&
                          builder[base].count() == builder[node].count() &&
                          is_row_major(builder[node].shape, builder[node].map().strides);
  if (!is_reshape) node = owned(node);
  const Node& value = builder[node];
  auto storage = make_ref<Storage>(value.dtype, check_shape(value.shape), place);
  storage->is_private.store(true, std::memory_order_relaxed);
  if (storage->count == 0) {
    storage->buffer = allocate_on(place, 0);
  } else {
    uses_gpu_ |= is_gpu(place);
    storage->node = is_reshape ? base : node;
    storage->place = pending_.size();
    storage->pending_in.store(this, std::memory_order_relaxed);
    pending_.push_back(storage);
    if (const int64_t bytes = value.bytes(); bytes >= kLargeBytes && bytes > largest_.bytes) {
      largest_ = {bytes, storage->place, CallFrame::stack()};
    }
  }
  const Dims inverse = inverse_permutation(order);
  IndexMap map{permuted(contiguous_strides(value.shape), inverse)};
  return Tensor(make_ref<TensorImpl>(std::move(storage), permuted(value.shape, inverse), std::move(map)));
}

NodeId Recorder::updated(NodeId base, Node update) {
  update.shape = builder[base].shape;
  update.operands[0] = base;
  return last_write_ = builder.add_unshared(std::move(update));
}

// If the source is the target with some elements scattered into it, the same Scatter into the target's storage.
std::optional<Node> Recorder::as_scatter(const Tensor& target, const Tensor& source) {
  const Storage& made = source.storage();
  if (made.pending_in != this || made.node <= last_write_ || builder[made.node].prim != Prim::Scatter ||
      source.sizes() != target.sizes() || source.numel() != made.count || !source.is_contiguous() ||
      !target.is_contiguous()) {
    return std::nullopt;
  }
  Node scatter = builder[made.node];
  const NodeId present = read(target.storage(), scatter.shape, {contiguous_strides(scatter.shape), target.offset()});
  if (scatter.operands[0] != present && scatter.operands[0] != owned(present)) return std::nullopt;
  for (NodeId& operand : std::span(scatter.operands).subspan(1)) {
    const Prim base = builder[builder.graph.base_of(operand)].prim;
    if (base == Prim::Input || is_update(base)) operand = builder.copy(operand);
  }
  Scattering scattering = scatter.get<Scattering>();
  scattering.map.offset += target.offset();
  scatter.attributes = std::move(scattering);
  return scatter;
}

void Recorder::write(const Tensor& target, const Tensor& source) {
  if (target.numel() == 0) return;
  Storage& storage = target.storage();
  admit(source.storage());
  admit_for_writing(storage);
  ++storage.writes;

  const Dims order = axes_by_stride(target.sizes(), target.strides());
  const NodeId value = owned(read(source, target.sizes(), order));
  const IndexMap region{permuted(target.strides(), order), target.offset()};
  const bool whole = target.numel() == storage.count && is_row_major(builder[value].shape, region.strides);
  std::optional<Node> scatter = whole && storage.pending_in == this ? std::nullopt : as_scatter(target, source);
  Node update = scatter.value_or(Node{Prim::Update, storage.dtype, {}, {kNoNode, value}, region});
  if (storage.pending_in == this) {
    storage.node = whole ? value : updated(storage.node, std::move(update));
    return;
  }

  if (source.storage().pending_in != this && &source.storage() != &storage &&
      source.storage().buffer->overlaps(*storage.buffer)) {
    // The source is another name for the target's memory, so it is read in a graph of its own.
    const Tensor snapshot = wrap(value, storage.device, order);
    flush();
    write(target, snapshot);
    return;
  }
  const size_t index = slot_of(storage);
  Slot& slot = slots_[index];
  if (slot.chain == kNoNode && slot.overlay == kNoNode) {
    written_slots_.push_back(index);
    written_.add(storage);
  }
  if (whole && (!scatter || slot.overlay != kNoNode)) {
    slot.overlay = value;
    return;
  }
  if (slot.overlay != kNoNode) {
    slot.overlay = updated(slot.overlay, std::move(update));
    return;
  }
  if (!scatter && is_one_of_many(target)) {
    const NodeId start = builder.fill(Prim::Scalar, DType::Int64, builder[value].shape, region.offset);
    update = {Prim::Scatter, storage.dtype, {}, {kNoNode, start, value}, Scattering{{region.strides}, Prim::Copy}};
  }
  slot.chain = updated(slot.chain != kNoNode ? slot.chain : input(index, {storage.count}, 0), std::move(update));
}

void Recorder::check(Tensor witness, std::string_view type, std::function<std::string(int64_t)> describe) {
  // A check that was made before would fail first.
  constexpr size_t kRecentChecks = 32;
  const auto is_same = [&](const DataCheck& earlier) {
    return earlier.witness.storage().node == witness.storage().node;
  };
  if (std::ranges::any_of(std::span(checks_).last(std::min(checks_.size(), kRecentChecks)), is_same)) return;
  checks_.push_back({std::move(witness), type, std::move(describe), CallFrame::stack(), pending_.size()});
}

void Recorder::flush_if_long(bool may_be_endless) {
  const Graph& graph = builder.graph;
  for (; weighed_ < graph.size(); ++weighed_) {
    effort_ += uses_gpu_ ? effort_of(graph, weighed_, true) / kGpuSpeedup
                         : effort_of(graph, weighed_, mode.executor != nullptr);
  }
  if (graph.size() > kLongGraph || std::ssize(pending_) > 4 * int64_t{kLongGraph} ||
      effort_ > (may_be_endless ? kEffortOfEndlessLoop : kEffortOfShortLoop)) {
    flush();
    stop_if_cancelled();
  }
}

// Asking is far cheaper than a flush at each effect would be, which costs fusion.
bool Recorder::has_memory_for_graph() {
  // The system knows nothing of a GPU's memory.
  if (uses_gpu_) return true;
  for (const Graph& graph = builder.graph; sized_ < graph.size(); ++sized_) {
    bytes_ += static_cast<double>(graph[sized_].count()) * static_cast<double>(size_of(graph[sized_].dtype));
  }
  if (bytes_ <= std::max(bytes_assured_, kSmallGraphBytes)) return true;
  // Twice as much, so that a growing graph seldom asks.
  bytes_assured_ = 2 * bytes_;
  return has_headroom(static_cast<int64_t>(std::min(kPlanBytesPerByte * bytes_assured_, 0x1p62)) + kBytesToCompile);
}

// kNoNode if its memory has its value.
NodeId Recorder::pending_value(const Storage& storage) const {
  if (storage.pending_in == this) return storage.node;
  const auto index = slot_index_.find(&storage);
  if (index == slot_index_.end()) return kNoNode;
  const Slot& slot = slots_[index->second];
  return slot.overlay != kNoNode ? slot.overlay : slot.chain;
}

void Recorder::flush_if_computed(const Storage& storage) {
  NodeId node = pending_value(storage);
  if (node == kNoNode) return;
  const auto is_exact = [](Prim prim) { return prim == Prim::Copy || prim == Prim::View || prim == Prim::Cast; };
  while (is_exact(builder[node].prim)) node = builder[node].operands[0];
  if (kind_of(builder[node].prim) != PrimKind::Leaf) flush();
}

void Recorder::settle(Storage& storage) {
  if (mode.observer) mode.observer->on_data(storage);
  admit(storage);
  if (pending_value(storage) != kNoNode) flush();
}

std::optional<Scalar> Recorder::known_fill(const Storage& storage) const {
  if (storage.pending_in != this || !builder[storage.node].is_fill()) return std::nullopt;
  return builder[storage.node].fill_value();
}

void Recorder::note_site() {
  if (sites_.size() < builder.graph.nodes.size()) sites_.resize(builder.graph.nodes.size(), CallFrame::user_site());
}

void Recorder::collect_roots(std::vector<Storage*>& results) {
  Graph& graph = builder.graph;
  const auto inherit_site = [&](NodeId from) {
    if (mode.report) sites_.resize(graph.nodes.size(), Ref<const Site>(sites_[from]));
  };
  if (mode.report) note_site();
  std::vector<bool> is_output(graph.nodes.size());
  for (const Ref<Storage>& storage : pending_) {
    if (storage->use_count() == 1) continue;
    NodeId node = storage->node;
    if (is_output[node] || kind_of(graph[node].prim) == PrimKind::Leaf) {
      node = builder.add_unshared({Prim::Copy, storage->dtype, graph[node].shape, {node}});
      inherit_site(storage->node);
    }
    is_output[storage->node] = true;
    graph.outputs.push_back(node);
    results.push_back(storage.get());
  }
  for (const size_t index : written_slots_) {
    Slot& slot = slots_[index];
    if (slot.overlay != kNoNode) {
      const NodeId base = slot.chain != kNoNode ? slot.chain : input(index, {slot.storage->count}, 0);
      slot.chain = updated(base, {Prim::Update,
                                  slot.storage->dtype,
                                  {},
                                  {base, slot.overlay},
                                  IndexMap{contiguous_strides(graph[slot.overlay].shape)}});
      inherit_site(slot.overlay);
    }
    graph.writes.push_back(slot.chain);
  }
}

Job Recorder::job_for(const Graph& graph, std::span<const NodeId> former, bool& has_written) const {
  Job job{.graph = graph, .options = Options::current(), .report = mode.report, .has_written = &has_written};
  if (mode.report) {
    for (const NodeId id : former) job.sites.push_back(sites_[id]);
  }
  job.slots.reserve(slots_.size());
  job.constant_lives.reserve(slots_.size());
  for (const Slot& slot : slots_) {
    job.slots.push_back(slot.storage->buffer->data());
    job.constant_lives.push_back(&slot.storage->constant_life);
  }
  return job;
}

std::vector<Storage*> Recorder::slot_storages() const {
  std::vector<Storage*> storages;
  storages.reserve(slots_.size());
  for (const Slot& slot : slots_) storages.push_back(slot.storage.get());
  return storages;
}

void Recorder::launch(std::span<Storage* const> results, std::span<const DataCheck> checks, bool& has_written,
                      const RunMode& how) {
  Graph& graph = builder.graph;
  if (results.empty() && graph.writes.empty()) return;
  if (uses_gpu_) return launch_by_device(results, checks, has_written);
  Job job = job_for(graph, graph.remove_dead_nodes(), has_written);
  if (mode.report) sites_ = job.sites;
  graph.spare_slots.clear();
  for (int64_t index = 0; index < std::ssize(slots_); ++index) {
    const Slot& slot = slots_[index];
    if (is_spare(*slot.storage, mode.observer) && slot.chain == kNoNode) graph.spare_slots.push_back(index);
  }
  std::vector<Ref<Buffer>> buffers;
  allocate_outputs(job, results, buffers);
  std::shared_ptr<const void> plan;
  job.plan = &plan;
  how.run(job, Device::Cpu);
  for (size_t i = 0; i < results.size(); ++i) results[i]->buffer = std::move(buffers[i]);
  if (mode.observer) mode.observer->on_run(job, Device::Cpu, slot_storages(), results, checks);
}

void Recorder::launch_by_device(std::span<Storage* const> results, std::span<const DataCheck> checks,
                                bool& has_written) {
  const std::vector<Storage*> slots = slot_storages();
  const std::vector<DevicePart> parts = partition(builder.graph, slots, results);
  std::vector<Job> jobs;
  std::vector<Ref<Buffer>> buffers;
  std::vector<std::shared_ptr<const void>> plans(parts.size());
  for (const DevicePart& part : parts) {
    allocate_outputs(jobs.emplace_back(job_for(part.graph, part.former, has_written)), part.results, buffers, checks);
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    jobs[i].plan = &plans[i];
    if (has_written) jobs[i].has_written = nullptr;
    mode.run(jobs[i], parts[i].device);
  }
  auto buffer = buffers.begin();
  for (const DevicePart& part : parts) {
    for (Storage* result : part.results) result->buffer = std::move(*buffer++);
  }
  for (size_t i = 0; i < parts.size() && mode.observer; ++i) {
    mode.observer->on_run(jobs[i], parts[i].device, slots, parts[i].results,
                          i + 1 == parts.size() ? checks : std::span<const DataCheck>());
  }
}

// Gives the error that made it give up the later storages, if one did.
std::optional<Error> Recorder::execute(std::span<const DataCheck> checks) {
  std::vector<Storage*> results;
  collect_roots(results);
  // What the caller can see must get its data, so stopping would save no time.
  std::optional<CancellationScope> shield;
  if (!builder.graph.writes.empty() || (!results.empty() && results[0]->place < exposed_)) shield.emplace(nullptr);
  std::optional<Error> failure;
  RunMode how = mode;
  for (bool has_written = false;;) {
    try {
      with_memory_errors([&] { launch(results, failure ? std::span<const DataCheck>() : checks, has_written, how); });
      return failure;
    } catch (const Error& error) {
      const bool blames_largest = !failure && error.type == kMemoryError && largest_.bytes > 0;
      if (!failure) failure = blames_largest ? Error(error.type, error.message, largest_.stack) : error;
      const auto made_before = [&](size_t place) {
        return std::ranges::count_if(results, [&](const Storage* result) { return result->place < place; });
      };
      auto kept = made_before(blames_largest ? std::max(exposed_, largest_.place) : exposed_);
      if (kept == std::ssize(results)) kept = made_before(exposed_);
      if (!error.is_external() || has_written) return failure;
      // The evaluator needs no memory to compile in, so it can still give the caller's tensors their data.
      if (shield && kept == std::ssize(results) && how.executor && !uses_gpu_ && is_quick_to_evaluate(builder.graph)) {
        how.executor = nullptr;
        continue;
      }
      if (kept == std::ssize(results)) return failure;
      results.resize(kept);
      builder.graph.outputs.resize(kept);
    }
  }
}

void Recorder::reset() {
  for (const Ref<Storage>& storage : pending_) storage->pending_in.store(nullptr, std::memory_order_release);
  builder.clear();
  pending_.clear();
  slot_index_.clear();
  written_slots_.clear();
  written_.clear();
  touched_.clear();
  traced_ = 0;
  sites_.clear();
  exposed_ = weighed_ = sized_ = 0;
  effort_ = bytes_ = bytes_assured_ = 0;
  last_write_ = kNoNode;
  largest_ = {};
  uses_gpu_ = has_cpu_steps_ = false;
  // Releasing a caller's tensor may run the caller's code, so nothing is left half done by then.
  std::exchange(slots_, {}).clear();
}

void Recorder::flush() {
  ++epoch_;
  if (builder.graph.nodes.empty()) return;
  const std::vector<DataCheck> checks = std::exchange(checks_, {});
  std::optional<Error> failure;
  try {
    failure = execute(checks);
  } catch (...) {
    reset();
    throw;
  }
  reset();
  for (const DataCheck& check : checks) {
    const Ref<Buffer>& buffer = check.witness.storage().buffer;
    const int64_t witness = buffer ? read_element(*buffer, 0, DType::Int64).to_int() : kCheckPassed;
    if (witness != kCheckPassed) throw Error(check.type, check.describe(witness), check.stack);
  }
  if (failure) throw std::move(*failure);
}

}  // namespace rl
