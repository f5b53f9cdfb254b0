// Watches one interpreted call, to make a Replay of it. For `return x * self.gain`, the record holds the shape and
// strides of x, the version of `self`, the plan that ran, and that the result is the plan's first output. Anything that
// a Replay could not check or repeat, such as reading a number from a tensor, spoils the record.
#include "vm/recording.h"

#include <array>
#include <map>
#include <unordered_set>

#include "runtime/host_containers.h"
#include "runtime/protocol.h"
#include "runtime/watcher.h"
#include "vm/closure.h"

namespace rl {
namespace {

using Form = Replay::Form;

constexpr size_t kMostLaunches = 1024;
constexpr int64_t kMostNodes = 1 << 17;
constexpr size_t kMostForms = 4096;
constexpr size_t kMostOldValues = 1 << 16;
constexpr int kMostDepth = 32;
// A replay compares all of a host's container, which is not worth it if the call reads only a little of a large one.
constexpr size_t kMostUnreadItems = 64;
constexpr size_t kItemsPerRead = 4;
constexpr std::string_view kReadsData = "reads a tensor's values";

size_t length_of(const Value& container) {
  return container.is_list() ? container.as_list().size() : container.as_dict().size();
}

class Recording final : public Watcher {
 public:
  Recording(const Value& callee, Arguments arguments, bool follows_decisions) : follows_decisions_(follows_decisions) {
    replay_.callee = callee;
    replay_.mode = Replay::Mode::current();
    replay_.keywords.assign(arguments.keywords.begin(), arguments.keywords.end());
    for (const Value& argument : arguments.values) replay_.arguments.push_back(incoming(argument, 0));
    // A record would keep the caller's objects alive.
    for (const auto& [identity, value] : old_values_) {
      if (value.object_as<Watcher::Asker>()) note_obstacle("is given an object of Python's");
    }
    admit(callee, 0);
    current() = this;
    Recorder::current().mode.observer = this;
    if (is_spoiled_) spoil("has arguments that share memory or are too many");
  }
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() override { stop(); }

  std::shared_ptr<const Replay> finish(const Value& result) {
    stop();
    if (awaited_) note_obstacle(kReadsData);
    if (is_spoiled_) return nullptr;
    for (const Value& container : hosts_) {
      const HostContainer* host = host_container(container);
      if (!host || length_of(container) > kMostUnreadItems + kItemsPerRead * host->reads) return nullptr;
    }
    for (Replay::Holder& holder : replay_.holders) find_state(holder);
    is_spoiled_ |= !are_unchanged(own_containers_) || !are_unchanged(replay_.containers);
    for (const Replay::Weight& tensor : own_tensors_) is_spoiled_ |= !tensor.is_unchanged();
    for (const auto& [identity, tensor] : old_tensors_) {
      is_spoiled_ |= !tensor.is_unchanged() || varying_.contains(tensor.storage.get());
      replay_.weights.push_back(tensor);
      old_storages_.insert(tensor.storage.get());
    }
    for (Replay::Holder& holder : replay_.holders) {
      for (auto& [name, form] : holder.stores) form = outgoing(holder.instance->held(name), 0);
    }
    replay_.result = outgoing(result, 0);
    hold_memories();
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
    for (Replay::Memory& memory : replay_.memories) memory.held = nullptr;
  }

  void admit(const Value& value) override { admit(value, 0); }

  std::optional<Value> ask(Object& owner, Symbol name, Question question) override {
    if (dynamic_cast<Instance*>(&owner)) return question(owner, name);
    std::optional<Value> value = (Pause(), question(owner, name));
    if (!value) spoil();
    if (!value || is_spoiled_) return value;
    const auto [first, is_new] =
        answers_.try_emplace({&owner, &name.text(), reinterpret_cast<const void*>(question)}, *value);
    if (is_new) replay_.answers.push_back({Ref<Object>(&owner), name, question, incoming(*value, 0)});
    // Another thread may change it between two reads.
    if (!is_same(first->second, *value)) spoil();
    return value;
  }

  void on_impure(Symbol op, Traits traits, Arguments arguments) override {
    const Value first = arguments.values.empty() ? Value() : arguments.values[0];
    const bool edits_container = (first.is_list() || first.is_dict() || first.is_set()) &&
                                 op.text().starts_with("aten::") && !traits.has(kUnrepeatable);
    if (!edits_container && !traits.has(kRepeatable)) spoil(format("calls {}", op));
  }

  void on_seed(Storage& seed) override {
    replay_.seeds.push_back(memory_of(seed));
    varying_.insert(&seed);
    if (replay_.has_decisions) spoil(kReadsData);
  }

  void on_made(const Object& instance) override { fresh_.insert(&instance); }

  void on_read(const Object& instance, Symbol name, const Value& value) override {
    Replay::Holder* holder = holder_of(instance);
    if (!holder || has(holder->stores, name)) return;
    if (const auto first = std::ranges::find(holder->reads, name, &Replay::Attribute::name);
        first != holder->reads.end()) {
      if (!is_same(first->form.value, value)) spoil();
      return;
    }
    holder->reads.push_back({name, {.value = value}});
    admit(value);
  }

  void on_stored(const Object& instance, Symbol name) override {
    Replay::Holder* holder = holder_of(instance);
    if (holder && !has(holder->stores, name)) holder->stores.push_back({name, {}});
  }

  void on_run(const Job& job, std::span<Storage* const> slots, std::span<Storage* const> outputs,
              std::span<Storage* const> witnesses) override {
    Replay::Launch launch{job.graph, *job.plan, {}, {}, {}};
    for (Storage* storage : slots) launch.slots.push_back(memory_of(*storage));
    for (Storage* storage : outputs) {
      launch.outputs.push_back(memory_of(*storage));
      varying_.insert(storage);
    }
    for (Storage* storage : witnesses) launch.witnesses.push_back(memory_of(*storage));
    for (const NodeId id : job.graph.writes) {
      const size_t slot = job.graph[job.graph.start_of_chain(id)].input().slot;
      replay_.memories[launch.slots[slot]].is_written = has_written_ = true;
    }
    node_count_ += job.graph.size();
    if (!launch.plan || (has_written_ && !witnesses.empty()) || replay_.launches.size() == kMostLaunches ||
        node_count_ > kMostNodes) {
      spoil("is too small to be planned, runs in too many parts, or checks an index after a write");
    }
    replay_.launches.push_back(std::move(launch));
    if (awaited_) note_decision(*std::exchange(awaited_, nullptr));
  }

  // An operator may fill a table of its own, or read a constant.
  void on_data(const Storage& storage) override {
    const bool is_bool = follows_decisions_ && storage.dtype == DType::Bool && storage.count == 1;
    if (is_bool && storage.pending_in == &Recorder::current()) {
      awaited_ = &storage;
      return;
    }
    if (is_bool && !storage.pending_in && varying_.contains(&storage)) return note_decision(storage);
    if (storage.pending_in || varying_.contains(&storage)) return spoil(kReadsData);
    const auto is_over_it = [&](const auto& entry) { return entry.second.storage.get() == &storage; };
    const bool is_old = std::ranges::any_of(old_tensors_, is_over_it);
    if (is_old ? storage.constant_id == 0 : !storage.buffer || !storage.buffer->is_ours()) spoil(kReadsData);
    if (is_old) inspected_.insert(&storage);
  }

 private:
  void note_obstacle(std::string_view reason) {
    is_spoiled_ = true;
    if (obstacle_.reason.empty()) obstacle_ = {std::string(reason), CallFrame::user_site()};
  }

  // A replay that finds the other outcome starts again in the interpreter, so it must have changed nothing by then.
  void note_decision(const Storage& storage) {
    const auto place = memory_places_.find(&storage);
    if (has_written_ || Recorder::current().has_pending_writes() || !replay_.seeds.empty() ||
        replay_.launches.empty() || place == memory_places_.end() || !storage.buffer) {
      return spoil(kReadsData);
    }
    replay_.launches.back().decisions.push_back(
        {static_cast<int>(place->second), *storage.buffer->data() != std::byte{0}});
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

  // Notes a container as it is now, and gives its items. With too many, or with one that cannot be read, there are
  // none.
  std::vector<Value> note_contents(const Value& container, std::vector<Replay::Contents>& notes) try {
    HostContainer* host = host_container(container);
    if (host && length_of(container) > kMostForms) return spoil(), std::vector<Value>();
    const size_t reads = host ? host->reads : 0;
    notes.emplace_back(container);
    if (host) {
      host->reads = reads;
      hosts_.push_back(container);
    }
    return notes.back().items;
  } catch (const Error&) {
    return spoil(), std::vector<Value>();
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

  void admit(const Value& value, int depth) {
    if (!value.identity() || value.is_str() || is_spoiled_) return;
    if (depth > kMostDepth || old_values_.size() > kMostOldValues) return spoil();
    if (value.is_tensor()) {
      ++admissions_[value.identity()];
      const Replay::Weight& tensor = old_tensors_.try_emplace(value.identity(), value).first->second;
      if (!tensor.is_unchanged()) spoil();
      return;
    }
    if (!old_values_.try_emplace(value.identity(), value).second) return;
    if (value.is_object()) return admit_object(value, depth);
    std::vector<Value> parts;
    if (value.is_tuple()) parts = value.items();
    if (value.kind() == Value::Kind::Slice) {
      parts = {value.as_slice().start, value.as_slice().stop, value.as_slice().step};
    }
    if (value.is_list() || value.is_dict() || value.is_set()) parts = note_contents(value, replay_.containers);
    if (value.is_dict()) parts.push_back(value.as_dict().factory);
    for (const Value& part : parts) admit(part, depth + 1);
  }

  // Instances report for themselves. Of the rest, only code, classes and the members of enums have no state.
  void admit_object(const Value& value, int depth) {
    Object& object = value.as_object();
    if (value.object_as<Instance>() || value.object_as<Watcher::Asker>()) return;
    if (const auto* bound = value.object_as<BoundMethod>()) {
      admit(bound->receiver, depth + 1);
      return admit(bound->method, depth + 1);
    }
    if (value.object_as<Closure>() || value.object_as<Exception>()) return spoil();
    if (!object.as_callable() && !object.has_instance({}).has_value() && object.type().is_none()) spoil();
  }

  int memory_of(Storage& storage) {
    const auto [place, is_new] = memory_places_.try_emplace(&storage, replay_.memories.size());
    if (is_new) {
      replay_.memories.push_back(
          {storage.dtype, storage.count, storage.constant_id, Ref<Storage>(&storage), storage.is_inference});
    }
    return static_cast<int>(place->second);
  }

  Form view_form(const Value& value) {
    const auto [place, is_new] = view_places_.try_emplace(value.identity(), replay_.views.size());
    const Replay::Weight tensor(value);
    const TensorImpl& impl = *tensor.impl;
    is_spoiled_ |= static_cast<bool>(impl.shared_weight);
    if ((impl.requires_grad && replay_.mode.grad_mode.is_enabled) || (impl.history && impl.history->latest)) {
      note_obstacle("records gradients");
    }
    if (is_new) {
      replay_.views.push_back({memory_of(*impl.storage), impl.sizes, impl.map, impl.is_number, impl.is_cut_off,
                               impl.requires_grad, impl.domain});
    }
    return {.kind = Form::Kind::Tensor, .view = static_cast<int>(place->second)};
  }

  Form container_form(const Value& value, const std::vector<Value>& items, int depth,
                      Form (Recording::*form_of)(const Value&, int)) {
    Form form{value.is_tuple() ? Form::Kind::Tuple : value.is_list() ? Form::Kind::List : Form::Kind::Dict};
    is_spoiled_ |= depth > kMostDepth || (form_count_ += 1) > kMostForms || DictView::of(value) ||
                   flavor_of(value) == Flavor::Default ||
                   (!value.is_tuple() && !formed_.insert(value.identity()).second);
    if (value.is_tuple()) form.value = value.as_tuple().type;
    form.flavor = flavor_of(value);
    for (const Value& item : items) {
      if (is_spoiled_ |= ++form_count_ > kMostForms; is_spoiled_) break;
      form.items.push_back((this->*form_of)(item, depth + 1));
    }
    return form;
  }

  Form incoming(const Value& value, int depth) {
    if (value.is_tensor()) {
      if (view_places_.contains(value.identity())) return view_form(value);
      const Replay::Weight& tensor = own_tensors_.emplace_back(value);
      is_spoiled_ |= !varying_.insert(tensor.storage.get()).second || !tensor.is_unchanged();
      return view_form(value);
    }
    if (value.is_tuple()) return container_form(value, value.items(), depth, &Recording::incoming);
    if (value.is_list() || value.is_dict()) {
      return container_form(value, note_contents(value, own_containers_), depth, &Recording::incoming);
    }
    admit(value, depth);
    return {.value = value};
  }

  Form outgoing(const Value& value, int depth) {
    const void* identity = value.identity();
    if (!identity || value.is_str() || old_values_.contains(identity) || old_tensors_.contains(identity)) {
      is_spoiled_ |= value.kind() == Value::Kind::Unbound;
      return {.value = value};
    }
    if (value.is_tuple()) return container_form(value, value.items(), depth, &Recording::outgoing);
    if ((value.is_list() || value.is_dict()) && !host_container(value)) {
      return container_form(value, Replay::Contents(value).items, depth, &Recording::outgoing);
    }
    if (!value.is_tensor()) {
      is_spoiled_ = true;
      return {};
    }
    const bool is_new = !view_places_.contains(identity);
    Form form = view_form(value);
    const int memory = replay_.views[form.view].memory;
    const Storage* storage = replay_.memories[memory].held.get();
    is_spoiled_ |= storage->count > 0 && !varying_.contains(storage) && !old_storages_.contains(storage);
    // Views that may yet be given a history must share it.
    const auto is_over_it = [&](const Replay::View& view) { return view.memory == memory; };
    is_spoiled_ |= is_new && replay_.views[form.view].requires_grad;
    is_spoiled_ |= is_new && replay_.mode.grad_mode.is_enabled &&
                   (old_storages_.contains(storage) || std::ranges::count_if(replay_.views, is_over_it) > 1);
    return form;
  }

  // What the call read from an attribute and then replaced is like an argument.
  void find_state(Replay::Holder& holder) {
    for (auto& [name, form] : holder.reads) {
      if (has(holder.stores, name) && form.value.is_tensor()) form = state_form(form.value);
    }
  }

  Form state_form(const Value& tensor) {
    const auto before = old_tensors_.extract(tensor.identity());
    is_spoiled_ |= !before || !before.mapped().is_unchanged() || admissions_[tensor.identity()] > 1 ||
                   inspected_.contains(before.mapped().storage.get());
    return incoming(tensor, 0);
  }

  void hold_memories() {
    for (int index = 0; index < std::ssize(replay_.launches); ++index) {
      for (const int memory : replay_.launches[index].slots) replay_.memories[memory].last_launch = index;
      for (const Replay::Decision& decision : replay_.launches[index].decisions) {
        replay_.memories[decision.memory].last_launch = index;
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

  std::shared_ptr<Replay> made_ = std::make_shared<Replay>();
  Replay& replay_ = *made_;
  bool follows_decisions_;
  const Storage* awaited_ = nullptr;  // the bool that the next launch is for
  int64_t node_count_ = 0;
  bool is_spoiled_ = false;
  ReplayObstacle obstacle_;
  bool has_written_ = false;
  size_t form_count_ = 0;
  // What was there before the call. They are held, so that no address means two things.
  std::unordered_map<const void*, Value> old_values_;
  std::unordered_map<const void*, Replay::Weight> old_tensors_;
  std::unordered_map<const void*, int> admissions_;
  std::unordered_set<const Storage*> old_storages_;
  std::unordered_set<const Storage*> inspected_;
  // What each call brings or makes.
  std::vector<Replay::Weight> own_tensors_;
  std::vector<Replay::Contents> own_containers_;
  std::vector<Value> hosts_;  // the containers of the host's, among all that are compared
  std::unordered_set<const Storage*> varying_;
  std::unordered_set<const Object*> fresh_;
  std::unordered_set<const void*> formed_;
  std::map<std::array<const void*, 3>, Value> answers_;
  std::unordered_map<const void*, size_t> holder_places_;
  std::unordered_map<const void*, size_t> memory_places_;
  std::unordered_map<const void*, size_t> view_places_;
};

}  // namespace

Value call_and_record(const Value& callee, Arguments arguments, bool follows_decisions,
                      std::shared_ptr<const Replay>& replay, ReplayObstacle& obstacle) {
  Recording recording(callee, arguments, follows_decisions);
  const Value result = call(callee, arguments);
  Recorder::current().flush();
  replay = recording.finish(result);
  if (!replay) obstacle = recording.obstacle();
  return result;
}

}  // namespace rl
