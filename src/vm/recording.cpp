// Watches one interpreted call, to make a Replay of it. For `return x * self.gain`, the record holds the shape and
// strides of x, the version of `self`, the plan that ran, and that the result is the plan's first output. Anything that
// a Replay could not check or repeat, such as printing, spoils the record.
#include "vm/recording.h"

#include <array>
#include <map>
#include <unordered_set>

#include "autograd/tape.h"
#include "graph/devices.h"
#include "runtime/host_containers.h"
#include "runtime/protocol.h"
#include "vm/interpreter.h"
#include "vm/live_calls.h"

namespace rl {
namespace {

constexpr size_t kMostLaunches = 1024;
constexpr int64_t kMostNodes = 1 << 17;
constexpr size_t kItemsPerRead = 4;

class Recording final : public LiveCalls {
 public:
  Recording(const Value& callee, Arguments arguments, bool follows_decisions) : follows_decisions_(follows_decisions) {
    replay_.keywords.assign(arguments.keywords.begin(), arguments.keywords.end());
    is_from_caller_ = true;
    for (const Value& argument : arguments.values) replay_.arguments.push_back(incoming(argument, 0));
    begin(callee);
  }
  Recording(const Value& callee, std::span<Value> parameters, const std::vector<bool>& is_live, const Survey& survey) {
    survey_ = &survey;
    is_inner_ = is_from_caller_ = true;
    take_arguments(parameters, is_live);
    begin(callee);
  }
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() override { stop(); }

  std::shared_ptr<const Replay> finish(const Value& result) {
    // It remains the observer, since the comparisons below may look at a marked number.
    if (current() == this) current() = nullptr;
    if (awaited_) note_obstacle(kReadsData);
    if (is_spoiled_) return nullptr;
    for (const Value& container : hosts_) {
      const HostContainer* host = host_container(container);
      if (!host || length_of(container) > kMostUnreadItems + kItemsPerRead * host->reads) return nullptr;
    }
    for (Replay::Holder& holder : replay_.holders) find_state(holder);
    is_spoiled_ |= !are_unchanged(own_containers_) || !are_unchanged(replay_.containers);
    for (const auto& [object, state] : old_states_) {
      is_spoiled_ |= !is_same(state_of(object, {}).value_or(Value()), state);
    }
    for (const Replay::Weight& tensor : own_tensors_) is_spoiled_ |= !tensor.is_unchanged() || is_used_leaf(tensor);
    for (const auto& [identity, tensor] : old_tensors_) {
      is_spoiled_ |= !tensor.is_unchanged() || is_used_leaf(tensor) || varying_.contains(tensor.storage.get());
      replay_.weights.push_back(tensor);
      old_storages_.insert(tensor.storage.get());
    }
    for (Replay::Holder& holder : replay_.holders) {
      for (auto& [name, form] : holder.stores) form = outgoing(holder.instance->held(name), 0);
    }
    for (size_t i = 0; i < stored_values_.size(); ++i) replay_.stores[i].form = outgoing(stored_values_[i], 0);
    replay_.result = outgoing(result, 0);
    // A backward pass could still lead from one to another.
    if (has_history_to_spend_ && spent_count_ > 1) note_obstacle(kRecordsGradients);
    hold_memories();
    if (survey_) finish_live_calls();
    return is_spoiled_ || replay_.launches.empty() ? nullptr : made_;
  }

  // The first obstacle, once the call has ended with no replay.
  ReplayObstacle obstacle() const {
    if (!obstacle_.reason.empty()) return obstacle_;
    if (replay_.launches.empty()) return {"launches no kernel", nullptr};
    return {"changes or returns an object that a record cannot hold, or reads little of a large container", nullptr};
  }

  void spoil() override { spoil("calls Python, changes Python's objects or catches an error"); }

  void spoil(std::string_view reason) {
    note_obstacle(reason);
    const bool is_under_way = current() == this;
    stop();
    if (!is_under_way) return;
    // The host looks again at each tensor that is still held, whenever its own code has run.
    own_containers_.clear();
    own_tensors_.clear();
    stored_values_.clear();
    matched_.clear();
    identified_.clear();
    lent_.clear();
    for (Replay::Memory& memory : replay_.memories) memory.held = nullptr;
  }

  void admit(const Value& value) override { note_old(value, 0); }

  std::optional<Value> ask(const Value& owner, Symbol name, Question question) override {
    return answer(owner, name, question, /*may_be_live=*/false);
  }

  std::optional<Value> read(const Value& owner, Symbol name, Question question) override {
    return answer(owner, name, question, /*may_be_live=*/true);
  }

  void store(const Value& owner, Symbol name, const Value& value, Store store) override {
    // It may hand tensors to the host, which is no look at their values.
    is_storing_ = true;
    try {
      Pause(), store(owner, name, is_live(value) && owner.is_object() ? value.unmarked() : value);
    } catch (...) {
      spoil();
      throw;
    }
    is_storing_ = false;
    if (is_made_here(owner)) spoil();
    if (is_spoiled_) return;
    // One that no launch has followed is overwritten, so that its tensor need never be computed.
    size_t& place = last_stores_.try_emplace({owner.identity(), &name.text()}, SIZE_MAX).first->second;
    if (place == SIZE_MAX || (!replay_.launches.empty() && place < replay_.launches.back().stores_before)) {
      place = replay_.stores.size();
      replay_.stores.push_back({owner_form(owner), name, store});
      stored_values_.emplace_back();
    }
    if (!is_spoiled_) stored_values_[place] = value;
  }

  void on_leaf(const AutogradNode& leaf) override { used_leaves_.insert(&leaf); }

  void on_impure(Symbol op, Traits traits, Arguments arguments) override {
    const Value first = arguments.values.empty() ? Value() : arguments.values[0];
    const bool edits_container = (first.is_list() || first.is_dict() || first.is_set()) &&
                                 op.text().starts_with("aten::") && !traits.has(kUnrepeatable);
    if (!edits_container && !traits.has(kRepeatable)) spoil(format("calls {}", op));
  }

  // Whether it comes in a replay too must follow from the guards, which a failed check on data does not.
  void on_caught(const Error& error) override {
    const auto is_it = [&](const Replay::Answer& answer) {
      return answer.error && answer.error->host_exception.get() == error.host_exception.get();
    };
    const bool follows =
        error.host_exception
            ? dynamic_cast<Exception*>(error.host_exception.get()) || std::ranges::any_of(replay_.answers, is_it)
            : error.type == kAttributeError || error.type == kKeyError || error.type == "StopIteration";
    if (!follows || error.is_external()) spoil();
  }

  // Any address is as good as another for what lasts no longer than the call. A tuple is a new one at each read.
  void on_identity(const Value& value, Question question) override {
    if (!value.identity()) return;
    const bool is_hosts = value.object_as<Asker>() ? !is_made_here(value) : host_container(value) != nullptr;
    if (value.is_tensor() || value.is_str() || lent_.contains(value.identity())) return spoil();
    if (!value.is_tuple() && (is_hosts || is_noted(value))) return void(ask(value, {}, question));
    identified_.try_emplace(value.identity(), value);
  }

  void on_lent(const Value& container) override { lent_.try_emplace(container.identity(), container); }

  void on_items_read(const Value& container, const Value* only_key) override {
    if (!unread_.contains(container.identity())) return;
    if (only_key && (only_key->is_str() || (only_key->is_object() && is_noted(*only_key)))) {
      ask(Value::tuple({container, *only_key}), {}, [](const Value& pair, Symbol /*name*/) {
        return std::optional(pair.items()[0].as_dict().get(pair.items()[1]).value_or(Value::unbound()));
      });
      return;
    }
    unread_.erase(container.identity());
    const auto itself = [](const Value& owner, Symbol /*name*/) { return std::optional(owner); };
    is_from_caller_ = true;
    Form form = items_form(container, 0);
    is_from_caller_ = false;
    replay_.answers.push_back({owner_form(container), {}, itself, std::move(form)});
  }

  void on_items_changed(const Value& container) override {
    if (!lent_.contains(container.identity())) spoil();
  }

  void on_seed(Storage& seed, Device device) override {
    replay_.seeds.emplace_back(memory_of(seed), device);
    varying_.insert(&seed);
    if (replay_.has_decisions) spoil(kReadsData);
  }

  void on_made(const Object& instance) override { fresh_.insert(&instance); }

  void on_read(const Object& instance, Symbol name, Value& value) override {
    Replay::Holder* holder = holder_of(instance);
    if (!holder || has(holder->stores, name)) return;
    if (const auto first = std::ranges::find(holder->reads, name, &Replay::Attribute::name);
        first != holder->reads.end()) {
      if (first->form.kind == Form::Kind::Live) {
        value = read_again(live_reads_[first->form.slot], value);
      } else if (!is_same(first->form.value, value)) {
        spoil();
      }
      return;
    }
    if (has_changed(name, value)) {
      const int slot = holder->reads.emplace_back(name, make_live(value)).form.slot;
      live_reads_[slot] = value;
      // No instance has that version, so each replay reads it.
      holder->version = UINT64_MAX;
      return;
    }
    holder->reads.push_back({name, {.value = value}});
    admit(value);
  }

  void on_stored(const Object& instance, Symbol name) override {
    Replay::Holder* holder = holder_of(instance);
    if (holder && !has(holder->stores, name)) holder->stores.push_back({name, {}});
  }

  void on_run(const Job& job, Device device, std::span<Storage* const> slots, std::span<Storage* const> outputs,
              std::span<const DataCheck> checks) override {
    if (is_in_live_call_) return note_live_run(job, device, slots, !checks.empty());
    Replay::Launch launch{device, job.graph, *job.plan, {}, {}, {}, replay_.stores.size()};
    for (Storage* storage : slots) launch.slots.push_back(memory_of(*storage));
    for (Storage* storage : outputs) {
      launch.outputs.push_back(memory_of(*storage));
      varying_.insert(storage);
      results_.insert(storage);
    }
    for (const DataCheck& check : checks) {
      launch.checks.push_back({memory_of(check.witness.storage()), check.type, check.describe, check.stack});
    }
    // What only the record and this launch hold will not be read again.
    for (Storage* storage : slots) {
      if (storage->use_count() == 2 && holds_idly(*storage)) storage->buffer = nullptr;
    }
    for (const NodeId id : job.graph.writes) {
      const size_t slot = job.graph[job.graph.start_of_chain(id)].input().slot;
      replay_.memories[launch.slots[slot]].is_written = has_written_ = true;
    }
    replay_.node_count += job.graph.size();
    if (!launch.plan || replay_.launches.size() == kMostLaunches || replay_.node_count > kMostNodes) {
      spoil("is too small to be planned, or runs in too many parts");
    }
    if (has_written_ && !checks.empty() && !can_end_here()) {
      spoil("checks an index after a write, inside `try` or `with`, or after setting an attribute of a module");
    }
    replay_.launches.push_back(std::move(launch));
    if (awaited_) note_decision(*std::exchange(awaited_, nullptr));
  }

  bool holds_idly(const Storage& storage) const override { return results_.contains(&storage); }

  // An operator may fill a table of its own, or read a constant.
  void on_data(const Storage& storage) override {
    if (is_storing_ || is_calculating_) return;
    const bool is_bool = follows_decisions_ && storage.dtype == DType::Bool && storage.count == 1;
    if (is_bool && storage.pending_in == &Recorder::current()) {
      awaited_ = &storage;
      return;
    }
    if (is_bool && !storage.pending_in && varying_.contains(&storage)) return note_decision(storage);
    if (storage.pending_in || varying_.contains(&storage)) return spoil(kReadsData);
    const bool is_old = is_under_old_tensor(storage);
    if (is_old ? storage.constant_id == 0 : !storage.buffer || !storage.buffer->is_ours()) spoil(kReadsData);
    if (is_old) inspected_.insert(&storage);
  }

 private:
  std::optional<Value> answer(const Value& owner, Symbol name, Question question, bool may_be_live) {
    if (owner.object_as<Instance>()) return question(owner, name);
    std::optional<Value> value;
    try {
      value = (Pause(), question(owner, name));
    } catch (const Error& error) {
      // The program may catch it.
      const bool can_ask_again = !is_spoiled_ && error.host_exception && !owner.is_tuple() && !is_made_here(owner);
      can_ask_again ? replay_.answers.push_back({owner_form(owner), name, question, {}, error}) : spoil();
      throw;
    }
    if (!value) spoil();
    const Value& subject = owner.is_tuple() ? owner.items()[0] : owner;
    if (!value || is_spoiled_ || is_made_here(subject)) return value;
    if (const auto place = last_stores_.find({subject.identity(), &name.text()}); place != last_stores_.end()) {
      const Value& stored = stored_values_[place->second];
      return may_be_live && is_live(stored) ? read_again(stored, *value) : value;
    }
    const void* const other = owner.is_tuple() ? static_cast<const void*>(owner.items()[1].identity()) : &name.text();
    const auto [first, is_new] =
        answers_.try_emplace({subject.identity(), other, reinterpret_cast<const void*>(question)}, *value);
    if (is_new) {
      Form form = owner_form(owner);
      is_from_caller_ = form.kind != Form::Kind::Same;
      const bool changes = may_be_live && has_changed(name, *value);
      replay_.answers.push_back(
          {std::move(form), name, question, changes ? make_live(first->second) : incoming(*value, 0)});
      is_from_caller_ = false;
    }
    if (is_live(first->second)) return read_again(first->second, *value);
    // Another thread may change it between two reads.
    if (is_same(first->second, *value)) return value;
    if (!is_same_method(first->second, *value)) spoil();
    return is_spoiled_ ? value : first->second;
  }

  // A live value is read without its mark.
  Value read_again(const Value& live, const Value& found) {
    if (is_same(live.unmarked(), found.unmarked())) return live;
    spoil();
    return found;
  }

  void begin(const Value& callee) {
    replay_.callee = callee;
    replay_.mode = Replay::Mode::current();
    is_from_caller_ = false;
    note_old(callee, 0);
    current() = this;
    Recorder::current().mode.observer = this;
    if (is_spoiled_) spoil("has arguments that share memory or are too many");
  }

  bool may_vary(const Storage& storage) const override {
    return storage.pending_in == &Recorder::current() || varying_.contains(&storage) ||
           (storage.constant_id == 0 && is_under_old_tensor(storage));
  }

  bool can_decide() const override {
    return follows_decisions_ && !has_written_ && !Recorder::current().has_pending_writes() && replay_.seeds.empty();
  }

  bool can_fail() const override {
    return !has_written_ || (can_end_here() && !Recorder::current().has_pending_writes() &&
                             replay_.launches.back().stores_before == replay_.stores.size());
  }

  // Whether a replay that raised now would leave all as the interpreter would.
  bool can_end_here() const {
    const auto has_stores = [](const Replay::Holder& holder) { return !holder.stores.empty(); };
    return Recorder::current().handlers == 0 && Replay::Mode::current() == replay_.mode &&
           std::ranges::none_of(replay_.holders, has_stores);
  }

  bool is_used_leaf(const Replay::Weight& tensor) const {
    return tensor.impl->history && used_leaves_.contains(tensor.impl->history->leaf.get());
  }

  // Each read of a method from the host makes a new object.
  static bool is_same_method(const Value& a, const Value& b) {
    const auto* first = a.object_as<BoundMethod>();
    const auto* second = b.object_as<BoundMethod>();
    if (!first || !second) return is_same(a, b);
    return is_same(first->receiver, second->receiver) && is_same_method(first->method, second->method);
  }

  // A replay that finds the other outcome starts again in the interpreter, so it must have changed nothing by then.
  void note_decision(const Storage& storage) {
    const auto place = memory_places_.find(&storage);
    if (!can_decide() || replay_.launches.empty() || place == memory_places_.end() || !storage.buffer) {
      return spoil(kReadsData);
    }
    replay_.launches.back().decisions.push_back(
        {static_cast<int>(place->second), read_element(*storage.buffer, 0, DType::Bool).to_bool()});
    replay_.has_decisions = true;
  }

  void stop() {
    if (current() == this) current() = nullptr;
    if (RunMode& mode = Recorder::current().mode; mode.observer == this) mode.observer = nullptr;
  }

  static bool are_unchanged(const std::vector<Replay::Contents>& containers) try {
    return std::ranges::all_of(containers, &Replay::Contents::is_unchanged);
  } catch (const Error&) {
    return false;
  }

  static bool has(const std::vector<Replay::Attribute>& attributes, Symbol name) {
    return std::ranges::count(attributes, name, &Replay::Attribute::name) > 0;
  }

  Replay::Holder* holder_of(const Object& object) {
    if (fresh_.contains(&object)) return nullptr;
    auto& instance = static_cast<Instance&>(const_cast<Object&>(object));
    const auto [place, is_new] = holder_places_.try_emplace(&object, replay_.holders.size());
    if (is_new) replay_.holders.push_back({Ref<Instance>(&instance), instance.version()});
    return &replay_.holders[place->second];
  }

  // What the call read from an attribute and then replaced is like an argument.
  void find_state(Replay::Holder& holder) {
    for (auto& [name, form] : holder.reads) {
      if (has(holder.stores, name) && form.value.is_tensor()) form = state_form(form.value);
    }
  }

  void hold_memories() {
    for (int index = 0; index < std::ssize(replay_.launches); ++index) {
      for (const int memory : replay_.launches[index].slots) replay_.memories[memory].last_launch = index;
      for (const Replay::Decision& decision : replay_.launches[index].decisions) {
        replay_.memories[decision.memory].last_launch = index;
      }
    }
    for (const Replay::Calculation& calculation : replay_.calculations) {
      for (const Form& form : calculation.arguments) {
        if (form.kind != Form::Kind::Operand) continue;
        int& last = replay_.memories[replay_.operands[form.view].memory].last_launch;
        last = std::max(last, static_cast<int>(calculation.launches_before));
      }
    }
    for (const Replay::View& view : replay_.views) replay_.memories[view.memory].last_launch = -1;
    for (Replay::Memory& memory : replay_.memories) {
      if (varying_.contains(memory.held.get())) {
        memory.held = nullptr;
      } else if (!old_storages_.contains(memory.held.get())) {
        is_spoiled_ |= memory.is_written || !memory.held->buffer || !memory.held->buffer->is_ours();
      }
    }
  }

  bool follows_decisions_ = false;
  const Storage* awaited_ = nullptr;  // the bool that the next launch is for
  bool is_storing_ = false;
  std::unordered_set<const Storage*> results_;
  std::unordered_set<const AutogradNode*> used_leaves_;
  std::vector<Value> stored_values_;
  std::map<std::array<const void*, 2>, size_t> last_stores_;
  std::unordered_set<const Object*> fresh_;
  std::unordered_map<const void*, Value> lent_;
  std::map<std::array<const void*, 3>, Value> answers_;
  std::unordered_map<const void*, size_t> holder_places_;
  std::unordered_map<int, Value> live_reads_;  // by slot
};

}  // namespace

Value call_and_record(const Value& callee, Arguments arguments, bool follows_decisions,
                      std::shared_ptr<const Replay>& replay, ReplayObstacle& obstacle) {
  Recording recording(callee, arguments, follows_decisions);
  Value result = call(callee, arguments);
  Recorder::current().flush();
  replay = recording.finish(result);
  if (!replay) obstacle = recording.obstacle();
  return result;
}

Value run_and_record(const Value& callee, const Code& code, std::vector<Value> parameters,
                     const std::vector<bool>& is_live, const Survey& survey, std::shared_ptr<const Replay>& replay) {
  Recording recording(callee, parameters, is_live, survey);
  Value result = code.run(std::move(parameters));
  Recorder::current().flush();
  replay = recording.finish(result);
  return result;
}

}  // namespace rl
