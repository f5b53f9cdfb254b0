#include "vm/replay.h"

#include <cstring>
#include <ranges>

#include "autograd/weights.h"
#include "base/cancellation.h"
#include "graph/devices.h"
#include "graph/recorder.h"
#include "runtime/cycles.h"
#include "runtime/host.h"
#include "runtime/host_containers.h"
#include "runtime/operator.h"
#include "runtime/protocol.h"
#include "runtime/quantized.h"
#include "runtime/typed_number.h"
#include "vm/rehearsal.h"

namespace rl {
namespace {

using Form = Replay::Form;

// The TensorImpl in the Value itself. Value::as_tensor would redirect a shared weight to the host's current tensor.
TensorImpl& impl_of(const Value& tensor) {
  return *const_cast<TensorImpl*>(static_cast<const TensorImpl*>(tensor.identity()));
}

bool is_at_rest(const Storage& storage) {
  return !storage.pending_in.load(std::memory_order_acquire) && storage.buffer;
}

template <class T>
void prefetch(const T* object) {
  for (size_t offset = 0; offset < sizeof(T); offset += Buffer::kAlignment) {
    __builtin_prefetch(reinterpret_cast<const char*>(object) + offset);
  }
}

class Run {
 public:
  explicit Run(const Replay& replay)
      : replay_(replay), storages_(replay.memories.size()), tensors_(replay.views.size()), slots_(replay.slot_count) {}

  // Checks all guards. An error counts as a mismatch, since this call may never need the value that failed to be read.
  bool holds(Arguments arguments) try {
    if (!std::ranges::equal(arguments.keywords, replay_.keywords) || !match_all(replay_.arguments, arguments.values)) {
      return false;
    }
    // Another thread's `self.calls += 1` would be lost.
    if (replay_.may_count && Context::current().host->has_other_threads()) return false;
    // A large model's kernels have evicted these from the cache. Prefetch them so that the misses overlap.
    for (const Replay::Weight& weight : replay_.weights) {
      prefetch(weight.impl.get());
      prefetch(weight.storage.get());
    }
    for (const Replay::Contents& contents : replay_.containers) {
      __builtin_prefetch(contents.container.identity());
      __builtin_prefetch(contents.items.data());
    }
    // Pretend that code is running: that is how the host tells a module's tensors from arguments.
    const CallFrame frame;
    return std::ranges::all_of(replay_.holders, [&](const Replay::Holder& holder) { return match_reads(holder); }) &&
           std::ranges::all_of(replay_.weights, &Replay::Weight::is_unchanged) &&
           std::ranges::all_of(replay_.containers, &Replay::Contents::is_unchanged) && answers_hold() &&
           containers_are_apart() && storages_are_distinct() && memories_are_apart();
  } catch (const Error&) {
    return false;
  }

  // Makes the live calls, on memory that is not yet filled, and checks their results. That has no effect.
  bool rehearse() try {
    if (replay_.live_calls.empty()) return true;
    Recorder& recorder = Recorder::current();
    Rehearsal rehearsal([&](const Storage& data) {
      const auto is_it = [&](int memory) { return exists(memory) && &storage(memory) == &data; };
      return std::ranges::any_of(std::views::iota(0, static_cast<int>(storages_.size())), is_it);
    });
    auto call = replay_.live_calls.begin();
    for (size_t index = 0; index <= replay_.launches.size(); ++index) {
      for (; call != replay_.live_calls.end() && call->launches_before == index; ++call) {
        if (!make_live_call(*call)) return false;
      }
      recorder.flush();
      postponed_before_.push_back(rehearsal.jobs.size());
      if (index == replay_.launches.size()) break;
      for (const int memory : replay_.launches[index].outputs) allocate(memory);
    }
    postponed_ = std::move(rehearsal.jobs);
    for (int memory = 0; memory < std::ssize(storages_); ++memory) {
      if (exists(memory) && storage(memory).constant_id != replay_.memories[memory].constant_id) return false;
    }
    return memories_are_apart();
  } catch (const Error&) {
    return false;
  }

  // Returns false if a check fails or memory runs out before the first write, so that the interpreter can run the call.
  bool launch() {
    try {
      return launch_all();
    } catch (const Error& error) {
      if (error.type != kMemoryError || has_written_) throw;
      return false;
    }
  }

  Replay::Match take_match() {
    for (int memory = 0; memory < std::ssize(storages_); ++memory) {
      if (!storages_[memory]) storages_[memory] = replay_.memories[memory].held;
    }
    return {std::move(storages_), std::move(tensors_)};
  }

  bool has_strayed() const { return has_strayed_; }

  Value finish() {
    for (const Replay::Holder& holder : replay_.holders) {
      for (const auto& [name, form] : holder.stores) holder.instance->store(name, build(form));
    }
    store_first(replay_.stores.size());
    return build(replay_.result);
  }

 private:
  bool make_live_call(const Replay::LiveCall& call) {
    for (const Form& form : call.arguments) operands_.push_back(build(form));
    const bool agrees = match(call.result, call.op->call({operands_, call.keywords}));
    operands_.clear();
    for (const int slot : call.released) slots_[slot] = {};
    return agrees;
  }

  // Runs the graphs of the live calls that come before that launch.
  void run_postponed(size_t launch, std::optional<CancellationScope>& shield) {
    if (postponed_.empty()) return;
    for (size_t i = launch == 0 ? 0 : postponed_before_[launch - 1]; i < postponed_before_[launch]; ++i) {
      const PostponedJob& work = postponed_[i];
      if (!shield && !work.graph.writes.empty()) shield.emplace(nullptr);
      Job job{
          .graph = work.graph, .options = Options::current(), .has_written = has_written_ ? nullptr : &has_written_};
      for (const Ref<Storage>& slot : work.slots) {
        job.slots.push_back(slot->buffer->data());
        job.constant_lives.push_back(&slot->constant_life);
      }
      for (const Ref<Storage>& output : work.outputs) job.outputs.push_back(output->buffer->data());
      Recorder::current().mode.run(job, Device::Cpu);
    }
  }

  void store_first(size_t count) {
    for (const Replay::Store& store : std::span(replay_.stores).first(count)) {
      store.store(build(store.owner), store.name, build(store.form));
    }
  }

  // With a write behind it, the call cannot start again, so a failed check ends it as the interpreter would have.
  bool passes_checks(const Replay::Launch& launch, bool can_start_again) {
    for (const Replay::Check& check : launch.checks) {
      const int64_t witness = read_element(*storage(check.memory).buffer, 0, DType::Int64).to_int();
      if (witness == Recorder::kCheckPassed) continue;
      if (can_start_again) return false;
      store_first(launch.stores_before);
      throw Error(check.type, check.describe(witness), check.stack);
    }
    return true;
  }

  // A flush has its checks with its last launch, which may be the CPU's part of it.
  std::span<const Replay::Check> checks_of(size_t launch) const {
    const bool is_last = launch + 1 == replay_.launches.size() || !replay_.launches[launch].checks.empty();
    return replay_.launches[is_last ? launch : launch + 1].checks;
  }

  Storage& allocate(int memory, std::span<const Replay::Check> checks = {}) {
    const Replay::Memory& made = replay_.memories[memory];
    const bool is_witness = std::ranges::count(checks, memory, &Replay::Check::memory) > 0;
    storages_[memory] =
        Tensor::storage_over(allocate_on(made.device, made.count * size_of(made.dtype), is_witness), made.dtype);
    storages_[memory]->is_inference = made.is_inference;
    storages_[memory]->is_private.store(true, std::memory_order_relaxed);
    return *storages_[memory];
  }

  void calculate(const Replay::Calculation& calculation) {
    operands_.clear();
    for (const Form& form : calculation.arguments) {
      // A view is read once, and then lets go of its memory.
      const bool is_view = form.kind == Form::Kind::Again && slots_[form.slot].is_tensor();
      operands_.push_back(is_view ? std::move(slots_[form.slot]) : build(form));
    }
    if (calculation.op) {
      slots_[calculation.slot] = calculation.op->call({operands_});
    } else {
      const Storage& made = allocate(calculation.memory);
      for (size_t i = 0; i < operands_.size(); ++i) {
        operands_[i].as_scalar().store(made.buffer->data() + i * size_of(made.dtype), made.dtype);
      }
    }
    operands_.clear();
  }

  // Makes the calculations that follow so many launches. One that fails is like a check that does.
  bool calculate_after(size_t launches, bool can_start_again) {
    for (; calculated_ < replay_.calculations.size(); ++calculated_) {
      const Replay::Calculation& calculation = replay_.calculations[calculated_];
      if (calculation.launches_before > launches) break;
      try {
        calculate(calculation);
      } catch (const Error& error) {
        if (can_start_again) return false;
        store_first(replay_.launches[launches - 1].stores_before);
        throw Error(error.type, error.message, calculation.stack);
      }
      has_strayed_ = !calculation.outcome.is_none() && !calculation.outcome.is(slots_[calculation.slot]);
      if (has_strayed_) return false;
    }
    return true;
  }

  bool launch_all() {
    const RunMode& mode = Recorder::current().mode;
    // Attribute stores come last, so a call that has begun to write to tensors must not be cancelled.
    std::optional<CancellationScope> shield;
    for (const auto& [memory, device] : replay_.seeds) storages_[memory] = draw_seed(device).impl()->storage;
    for (int index = 0; index < std::ssize(replay_.launches); ++index) {
      const Replay::Launch& launch = replay_.launches[index];
      if (!calculate_after(index, !shield)) return false;
      run_postponed(index, shield);
      std::shared_ptr<const void> plan = launch.plan;
      if (!shield && index > 0) checkpoint();
      if (!shield && !launch.graph.writes.empty()) shield.emplace(nullptr);
      Job job{.graph = launch.graph,
              .options = Options::current(),
              .plan = &plan,
              .has_written = has_written_ ? nullptr : &has_written_};
      job.slots.reserve(launch.slots.size());
      job.outputs.reserve(launch.outputs.size());
      job.constant_lives.reserve(launch.slots.size());
      for (const int memory : launch.slots) {
        job.slots.push_back(storage(memory).buffer->data());
        job.constant_lives.push_back(&storage(memory).constant_life);
      }
      for (const int memory : launch.outputs) {
        const Storage& output = replay_.live_calls.empty() ? allocate(memory, checks_of(index)) : storage(memory);
        job.outputs.push_back(output.buffer->data());
      }
      mode.run(job, launch.device);
      for (const NodeId write : launch.graph.writes) {
        ++storage(launch.slots[launch.graph[launch.graph.start_of_chain(write)].input().slot]).writes;
      }
      if (!passes_checks(launch, !shield)) return false;
      for (const auto& [memory, outcome] : launch.decisions) {
        has_strayed_ = read_element(*storage(memory).buffer, 0, DType::Bool).to_bool() != outcome;
        if (has_strayed_) return false;
      }
      for (const int memory : launch.slots) {
        if (replay_.memories[memory].last_launch == index) storages_[memory] = nullptr;
      }
    }
    run_postponed(replay_.launches.size(), shield);
    return calculate_after(replay_.launches.size(), !shield);
  }

  Storage& storage(int memory) const { return storages_[memory] ? *storages_[memory] : *replay_.memories[memory].held; }

  bool match_all(std::span<const Form> forms, std::span<const Value> values) {
    return std::ranges::equal(forms, values, [&](const Form& form, const Value& value) { return match(form, value); });
  }

  bool answers_hold() {
    return std::ranges::all_of(replay_.answers, [&](const Replay::Answer& answer) {
      try {
        const std::optional<Value> value = answer.owner.kind == Form::Kind::Same
                                               ? answer.question(answer.owner.value, answer.name)
                                               : answer.question(build(answer.owner), answer.name);
        return value && !answer.error && match(answer.form, *value);
      } catch (const Error& error) {
        return answer.error && error.type == answer.error->type && error.message == answer.error->message;
      }
    });
  }

  bool match_reads(const Replay::Holder& holder) {
    if (holder.stores.empty() && holder.instance->version() == holder.version) return true;
    return std::ranges::all_of(holder.reads, [&](const Replay::Attribute& read) {
      return match(read.form, holder.instance->held(read.name));
    });
  }

  bool match(const Form& form, const Value& value) {
    if (form.kind >= Form::Kind::List || form.kind == Form::Kind::Unread) containers_.push_back(value.identity());
    if (form.kind >= Form::Kind::Tuple && flavor_of(value) != form.flavor) return false;
    if (form.slot >= 0 && form.kind != Form::Kind::Again) slots_[form.slot] = value;
    switch (form.kind) {
      case Form::Kind::Same: return is_same(value, form.value);
      case Form::Kind::Tensor: return value.is_tensor() && match_tensor(form.view, impl_of(value));
      case Form::Kind::Operand:
        return can_be_live(value) && value.is_tensor() && match_operand(form.view, impl_of(value));
      case Form::Kind::Live:
        return value.kind() == (form.value.is_none() ? Value::Kind::Tensor : form.value.kind()) && can_be_live(value);
      case Form::Kind::Object: {
        const auto* object = value.object_as<Watcher::Asker>();
        return object && object->address() == form.address && value.as_object().type().is(form.value);
      }
      case Form::Kind::Again: return value.is(slots_[form.slot]);
      case Form::Kind::Unread: return host_container(value) && value.kind() == form.value.kind();
      case Form::Kind::Method: {
        const auto* bound = value.object_as<BoundMethod>();
        return bound && match(form.items[0], bound->receiver) && match(form.items[1], bound->method);
      }
      case Form::Kind::Tuple:
        return value.is_tuple() && Value(value.as_tuple().type).is(form.value) && match_all(form.items, value.items());
      case Form::Kind::List:
        return value.is_list() && !DictView::of(value) && value.as_list().size() == form.items.size() &&
               match_all(form.items, value.items());
      default:
        return (form.kind == Form::Kind::Set ? value.is_set() : value.is_dict()) &&
               2 * value.as_dict().size() == form.items.size() && value.as_dict().factory.is(form.value) &&
               (form.items.empty() || match_all(form.items, Replay::Contents(value).items));
    }
  }

  bool match_tensor(int index, TensorImpl& impl) {
    const Replay::View& view = replay_.views[index];
    const Replay::Memory& memory = replay_.memories[view.memory];
    const Storage& given = *impl.storage;
    if (tensors_[index]) return tensors_[index].impl() == &impl;
    if (impl.shared_weight || impl.requires_grad != view.requires_grad || (impl.history && impl.history->latest) ||
        impl.is_number != view.is_number || impl.domain != view.domain || !are_equal(impl.quantizer, view.quantizer) ||
        impl.sizes != view.sizes || impl.map != view.map || given.dtype != memory.dtype ||
        given.device != memory.device || given.count != memory.count || given.constant_id != memory.constant_id ||
        !is_at_rest(given)) {
      return false;
    }
    given_.push_back(&given);
    storages_[view.memory] = impl.storage;
    tensors_[index] = Tensor(Ref<TensorImpl>(&impl));
    return true;
  }

  bool match_operand(int index, const TensorImpl& impl) {
    const auto& [place, sizes, map] = replay_.operands[index];
    const Replay::Memory& memory = replay_.memories[place];
    if (!exists(place)) storages_[place] = impl.storage;
    const Storage& given = storage(place);
    return &given == impl.storage.get() && impl.sizes == sizes && impl.map == map && given.dtype == memory.dtype &&
           given.count == memory.count;
  }

  // The containers were all distinct objects in the recorded call, and must be now.
  bool containers_are_apart() {
    if (containers_.empty()) return true;
    for (const Replay::Contents& old : replay_.containers) containers_.push_back(old.container.identity());
    std::ranges::sort(containers_);
    return std::ranges::adjacent_find(containers_) == containers_.end();
  }

  // Tensors that had distinct storages in the recorded call must have them now.
  bool storages_are_distinct() {
    std::ranges::sort(given_);
    const auto is_given = [&](const Replay::Weight& weight) {
      return std::ranges::binary_search(given_, weight.storage.get());
    };
    return std::ranges::adjacent_find(given_) == given_.end() && std::ranges::none_of(replay_.weights, is_given);
  }

  bool memories_are_apart() const {
    constexpr int kFewWrites = 16;
    const auto writes = std::ranges::count(replay_.memories, true, &Replay::Memory::is_written);
    // For few, comparing each with all the others is quicker.
    Footprint many;
    for (int memory = 0; writes > 0 && memory < std::ssize(storages_); ++memory) {
      if (!replay_.memories[memory].is_written || !exists(memory)) continue;
      const Storage& written = storage(memory);
      if (written.read_only || written.saved_storage) return false;
      if (writes > kFewWrites) many.add(written);
      for (int other = 0; writes <= kFewWrites && other < std::ssize(storages_); ++other) {
        if (other != memory && exists(other) && storage(other).buffer->overlaps(*written.buffer)) return false;
      }
    }
    for (int memory = 0; writes > kFewWrites && memory < std::ssize(storages_); ++memory) {
      if (exists(memory) && many.overlaps_another(storage(memory))) return false;
    }
    return true;
  }

  bool exists(int memory) const { return storages_[memory] || replay_.memories[memory].held; }

  Value build(const Form& form) {
    if (form.kind == Form::Kind::Same) return form.value;
    if (form.kind == Form::Kind::Tensor) return tensor(form.view);
    if (form.kind == Form::Kind::Operand) {
      const auto& [memory, sizes, map] = replay_.operands[form.view];
      return Tensor(make_ref<TensorImpl>(Ref<Storage>(&storage(memory)), sizes, map));
    }
    if (form.kind == Form::Kind::Again) return slots_[form.slot];
    if (form.kind == Form::Kind::Made) return object(form.view);
    std::vector<Value> items;
    items.reserve(form.items.size());
    for (const Form& item : form.items) items.push_back(build(item));
    return build_like(form, std::move(items));
  }

  // It is noted before it is filled in, since its state may lead back to it.
  const Value& object(int index) {
    objects_.resize(replay_.made.size());
    Value& made = objects_[index];
    if (!made.is_none()) return made;
    const auto& [mould, forms] = replay_.made[index];
    made = mould->allocate();
    const std::span<Value> state = made.object_as<Watcher::Asker>()->state();
    for (size_t i = 0; i < forms.size(); ++i) {
      Value part = build(forms[i]);
      note_store(made.as_object(), part);
      state[i] = std::move(part);
    }
    return made;
  }

  const Tensor& tensor(int index) {
    Tensor& made = tensors_[index];
    if (made) return made;
    const Replay::View& view = replay_.views[index];
    made = Tensor(make_ref<TensorImpl>(Ref<Storage>(&storage(view.memory)), view.sizes, view.map));
    made.impl()->is_number = view.is_number;
    made.impl()->is_cut_off = view.is_cut_off;
    made.impl()->domain = view.domain;
    made.impl()->quantizer = view.quantizer;
    if (view.history) give_history(made, *view.history);
    return made;
  }

  void give_history(const Tensor& result, const Replay::SpentHistory& history) {
    std::vector<Tensor> leaves;
    for (const int view : history.leaves) leaves.push_back(tensors_[view]);
    if (history.has_other_leaves) {
      leaves.emplace_back(Tensor::allocate(result.dtype(), {})).impl()->requires_grad = true;
    }
    record(result, leaves, nullptr);
  }

  const Replay& replay_;
  std::vector<Ref<Storage>> storages_;  // of the memories that are not held
  std::vector<Tensor> tensors_;         // of the views
  std::vector<Value> objects_;          // that the call makes
  std::vector<Value> slots_;
  std::vector<Value> operands_;  // of the calculation or the live call under way
  std::vector<PostponedJob> postponed_;
  std::vector<size_t> postponed_before_;  // how many come before each launch, and before the end
  size_t calculated_ = 0;
  std::vector<const void*> containers_;
  SmallVector<const Storage*, 8> given_;
  bool has_written_ = false;
  bool has_strayed_ = false;
};

}  // namespace

bool is_same(const Value& a, const Value& b) {
  if (a.is(b)) return true;
  if (!number_type(a).empty()) return number_type(a) == number_type(b) && Value(a.as_scalar()).is(b.as_scalar());
  if (a.is_str() && b.is_str()) return a.member() == b.member() && a.as_str() == b.as_str();
  return a.is_tuple() && b.is_tuple() && a.as_tuple().type.get() == b.as_tuple().type.get() &&
         flavor_of(a) == flavor_of(b) && std::ranges::equal(a.items(), b.items(), is_same);
}

bool can_be_live(const Value& value) {
  if (!value.is_tensor()) return value.is_number() && !value.member();
  const TensorImpl& impl = impl_of(value);
  const Storage& storage = *impl.storage;
  const Recorder* owner = storage.pending_in.load(std::memory_order_acquire);
  return value.is_plain_tensor() && !impl.shared_weight && !impl.is_number && !impl.requires_grad &&
         !(impl.history && impl.history->latest) && storage.device == Device::Cpu && !storage.saved_storage &&
         (owner ? owner == &Recorder::current() : static_cast<bool>(storage.buffer));
}

Value build_like(const Form& form, std::vector<Value> items) {
  if (form.kind == Form::Kind::Slice) return Value::slice(items[0], items[1], items[2]);
  if (form.kind == Form::Kind::List) return Value::list(std::move(items));
  if (form.flavor == Flavor::Size) return torch_size(std::move(items));
  if (form.kind == Form::Kind::Tuple) {
    return Value::tuple(std::move(items), Ref<Object>(form.value.object_as<Object>()));
  }
  Value dict = Value::dict();
  dict.as_dict().flavor = form.flavor;
  for (size_t i = 0; i < items.size(); i += 2) dict.as_dict().set(items[i], items[i + 1]);
  return dict;
}

Replay::Mode Replay::Mode::current() {
  const RunMode& mode = Recorder::current().mode;
  return {mode.executor, mode.default_dtype, mode.autocast, GradMode::current(), WeightScope::current().tracks};
}

Replay::Weight::Weight(const Value& tensor)
    : impl(&impl_of(tensor)),
      storage(impl->storage),
      sizes(impl->sizes),
      map(impl->map),
      constant_id(storage->constant_id),
      requires_grad(impl->requires_grad),
      domain(impl->domain),
      quantizer(impl->quantizer) {}

bool Replay::Weight::is_unchanged() const {
  const History* history = impl->history.get();
  return impl->storage.get() == storage.get() && storage->constant_id == constant_id && is_at_rest(*storage) &&
         !impl->shared_weight && impl->requires_grad == requires_grad &&
         (!history || history->latest.get() == history->leaf.get()) && impl->sizes == sizes && impl->map == map &&
         impl->domain == domain && impl->quantizer == quantizer;
}

Replay::Contents::Contents(const Value& container) : container(container) {
  if (container.is_list()) {
    items = container.items();
    return;
  }
  for (const auto& [key, value] : container.as_dict().entries()) items.insert(items.end(), {key, value});
}

bool Replay::Contents::is_unchanged() const {
  if (container.is_list()) {
    return container.as_list().size() == items.size() && std::ranges::equal(container.items(), items, is_same);
  }
  if (2 * container.as_dict().size() != items.size()) return false;
  auto next = items.begin();
  const auto holds = [&](const Dict::Entry& entry) {
    const auto key = std::exchange(next, next + 2);
    return is_same(entry.first, key[0]) && is_same(entry.second, key[1]);
  };
  const std::vector<Dict::Entry>& entries = container.as_dict().entries();
  return 2 * entries.size() == items.size() && std::ranges::all_of(entries, holds);
}

std::optional<Replay::Match> Replay::match(Arguments arguments) const {
  Run run(*this);
  return run.holds(arguments) ? std::optional(run.take_match()) : std::nullopt;
}

std::optional<Value> Replay::run(Arguments arguments, bool& has_strayed) const {
  Run run(*this);
  if (run.holds(arguments) && run.rehearse() && run.launch()) return run.finish();
  has_strayed = run.has_strayed();
  return std::nullopt;
}

}  // namespace rl
