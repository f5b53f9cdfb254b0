#include "vm/pinned_replay.h"

#include <cstring>

#include "base/cancellation.h"
#include "graph/devices.h"
#include "graph/recorder.h"

namespace rl {
namespace {

using Form = Replay::Form;

void copy_rows(std::span<const int64_t> sizes, int64_t size, const std::byte* from, const int64_t* from_strides,
               std::byte* to, const int64_t* to_strides) {
  if (sizes.empty()) return void(std::memcpy(to, from, size));
  if (sizes.size() == 1 && *from_strides == 1 && *to_strides == 1) return void(std::memcpy(to, from, sizes[0] * size));
  for (int64_t i = 0; i < sizes[0]; ++i) {
    copy_rows(sizes.subspan(1), size, from + i * *from_strides * size, from_strides + 1, to + i * *to_strides * size,
              to_strides + 1);
  }
}

// In the order of a result's items.
void list_tensors(const Form& form, std::vector<const Form*>& found) {
  const bool is_dict = form.kind == Form::Kind::Dict;
  if (form.kind < Form::Kind::Tuple && !(form.kind == Form::Kind::Same && form.value.is_none())) found.push_back(&form);
  for (size_t i = is_dict ? 1 : 0; i < form.items.size(); i += is_dict ? 2 : 1) list_tensors(form.items[i], found);
}

void list_containers(const Value& value, std::vector<Replay::Contents>& found) {
  std::vector<Value> items;
  if (value.is_tuple()) items = value.items();
  if (value.is_list() || value.is_dict()) items = found.emplace_back(value).items;
  for (const Value& item : items) list_containers(item, found);
}

bool can_be_written(const Storage& storage) { return !storage.read_only && !storage.saved_storage; }

const Runnable& plan_of(const Replay::Launch& launch) { return *static_cast<const Runnable*>(launch.plan.get()); }

}  // namespace

void PinnedReplay::Copy::run() const {
  const int64_t size = size_of(from->dtype);
  copy_rows(to.sizes, size, from->buffer->data() + from_map.offset * size, from_map.strides.data(),
            to.storage->buffer->data() + to.map.offset * size, to.map.strides.data());
  ++to.storage->writes;
}

std::unique_ptr<PinnedReplay> PinnedReplay::make(std::shared_ptr<const Replay> replay, Arguments arguments,
                                                 std::span<const Value> outputs, std::string& obstacle) {
  std::optional<Replay::Match> match = replay->match(arguments);
  if (!match) return nullptr;
  const char* found = !replay->seeds.empty()          ? "draws random numbers"
                      : !replay->calculations.empty() ? "reads a number from a tensor"
                      : !replay->answers.empty() || !replay->stores.empty() || !replay->live_calls.empty()
                          ? "uses Python's objects"
                          : nullptr;
  std::unique_ptr<PinnedReplay> pinned(new PinnedReplay(std::move(replay)));
  if (!found) found = pinned->pin_memory(std::move(*match));
  if (!found) found = pinned->pin_outputs(outputs);
  if (!found) found = pinned->pin_state();
  if (found) return obstacle = found, nullptr;
  for (const Value& argument : arguments.values) list_containers(argument, pinned->containers_);
  return pinned->holds() ? std::move(pinned) : nullptr;
}

const char* PinnedReplay::pin_memory(Replay::Match match) {
  storages_ = std::move(match.storages);
  for (size_t index = 0; index < storages_.size(); ++index) {
    const Replay::Memory& memory = replay_->memories[index];
    if (memory.device != Device::Cpu) return "uses a GPU";
    is_made_.push_back(!storages_[index]);
    if (storages_[index]) continue;
    storages_[index] = Tensor::storage_over(Buffer::allocate(memory.count * size_of(memory.dtype)), memory.dtype);
  }
  for (const Tensor& tensor : match.tensors) {
    if (tensor) given_.emplace_back(tensor);
  }
  for (const Replay::Launch& launch : replay_->launches) {
    if (!plan_of(launch).has_fixed_memory()) return "sorts, decomposes a matrix, takes an FFT or changes its sizes";
    Job job{.graph = launch.graph, .options = Options::current(), .arena = &arena_};
    for (const int memory : launch.slots) {
      job.slots.push_back(storages_[memory]->buffer->data());
      job.constant_lives.push_back(&storages_[memory]->constant_life);
    }
    for (const int memory : launch.outputs) job.outputs.push_back(storages_[memory]->buffer->data());
    launches_.push_back({&launch, std::move(job)});
  }
  return nullptr;
}

const char* PinnedReplay::pin_outputs(std::span<const Value> outputs) {
  std::vector<const Form*> results;
  list_tensors(replay_->result, results);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i]->kind != Form::Kind::Tensor || results.size() != outputs.size()) {
      return "returns a tensor that it keeps";
    }
    const Replay::View& view = replay_->views[results[i]->view];
    const Replay::Weight output(outputs[i]);
    Storage& source = *storages_[view.memory];
    if (view.sizes != output.sizes || source.dtype != output.storage->dtype || view.domain != output.domain ||
        view.quantizer || output.storage->device != Device::Cpu) {
      return "returns a tensor that has to be converted";
    }
    if (!is_made_[view.memory]) return "returns an argument, or a tensor that it keeps";
    copies_.push_back({&source, view.map, output});
  }
  return nullptr;
}

const char* PinnedReplay::pin_state() {
  const size_t outputs = copies_.size();
  for (const Replay::Holder& holder : replay_->holders) {
    versions_.push_back(holder.instance->version());
    for (const auto& [name, form] : holder.stores) {
      const Value old = holder.instance->held(name);
      if (form.kind == Form::Kind::Same && is_same(old, form.value)) continue;
      if (form.kind != Form::Kind::Tensor || !old.is_tensor()) return "changes an attribute that is no tensor";
      const Replay::View& view = replay_->views[form.view];
      const Replay::Weight state(old);
      if (!is_made_[view.memory] && storages_[view.memory].get() == state.storage.get() && view.map == state.map &&
          view.sizes == state.sizes) {
        continue;
      }
      if (!is_made_[view.memory]) return "keeps an argument, or moves a tensor from one attribute to another";
      if (view.sizes != state.sizes || view.map != state.map || storages_[view.memory]->dtype != state.storage->dtype ||
          view.domain != state.domain || view.quantizer || state.quantizer || state.constant_id != 0) {
        return "changes the sizes of its state";
      }
      copies_.push_back({storages_[view.memory].get(), view.map, state});
    }
  }
  for (const Copy& copy : std::span(copies_).subspan(outputs)) {
    const Replay::Weight& state = copy.to;
    const auto is_it = [&](const Replay::Weight& tensor) { return tensor.impl.get() == state.impl.get(); };
    const int64_t ours = 1 + std::ranges::count_if(given_, is_it);
    const int64_t in_memories = std::ranges::count(storages_, state.storage.get(), &Ref<Storage>::get);
    // The module has the one other reference to the tensor, and the tensor the one to its storage.
    if (state.impl->use_count() != ours + 1 || state.storage->use_count() != ours + in_memories + 1 ||
        state.storage->buffer->use_count() != 1 || !state.storage->buffer->is_ours()) {
      return "has state that something else holds too";
    }
    counts_.emplace_back(state.impl.get(), state.impl->use_count());
    counts_.emplace_back(state.storage.get(), state.storage->use_count());
  }
  return nullptr;
}

bool PinnedReplay::holds() const {
  for (size_t i = 0; i < versions_.size(); ++i) {
    if (replay_->holders[i].instance->version() != versions_[i]) return false;
  }
  for (size_t i = 0; i < storages_.size(); ++i) {
    if (replay_->memories[i].is_written && !can_be_written(*storages_[i])) return false;
  }
  using std::ranges::all_of;
  return all_of(replay_->weights, &Replay::Weight::is_unchanged) && all_of(given_, &Replay::Weight::is_unchanged) &&
         all_of(replay_->containers, &Replay::Contents::is_unchanged) &&
         all_of(containers_, &Replay::Contents::is_unchanged) &&
         all_of(copies_, [](const Copy& copy) { return copy.to.is_unchanged() && can_be_written(*copy.to.storage); }) &&
         all_of(counts_, [](const auto& count) { return count.first->use_count() == count.second; }) &&
         all_of(launches_, [](const Launch& launch) { return plan_of(*launch.recorded).is_current(launch.job); });
}

bool PinnedReplay::run() {
  if (!holds()) return false;
  stop_if_cancelled();
  std::optional<CancellationScope> shield;
  for (const auto& [launch, job] : launches_) {
    if (!shield && !launch->graph.writes.empty()) shield.emplace(nullptr);
    plan_of(*launch).run(job);
    for (const NodeId write : launch->graph.writes) {
      ++storages_[launch->slots[launch->graph[launch->graph.start_of_chain(write)].input().slot]]->writes;
    }
    for (const Replay::Check& check : launch->checks) {
      const int64_t witness = read_element(*storages_[check.memory]->buffer, 0, DType::Int64).to_int();
      if (witness == Recorder::kCheckPassed) continue;
      if (!shield) return false;
      throw Error(check.type, check.describe(witness), check.stack);
    }
    for (const auto& [memory, outcome] : launch->decisions) {
      if (read_element(*storages_[memory]->buffer, 0, DType::Bool).to_bool() != outcome) return false;
    }
  }
  for (const Copy& copy : copies_) copy.run();
  return true;
}

}  // namespace rl
