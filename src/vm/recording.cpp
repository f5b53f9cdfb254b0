// Watches one interpreted call, to make a Replay of it. For `return x * self.gain`, the record holds the shape and
// strides of x, the version of `self`, the plan that ran, and that the result is the plan's first output. Anything that
// a Replay could not check or repeat, such as reading a number from a tensor, spoils the record.
#include "vm/recording.h"

#include <array>
#include <map>
#include <unordered_set>

#include "autograd/backward.h"
#include "runtime/host_containers.h"
#include "runtime/protocol.h"
#include "runtime/watcher.h"
#include "vm/closure.h"

namespace rl {
namespace {

using Form = Replay::Form;

constexpr size_t kMostLaunches = 1024;
constexpr int64_t kMostNodes = 1 << 17;
constexpr size_t kMostItems = 4096;
constexpr size_t kMostForms = 1 << 16;
constexpr size_t kMostOldValues = 1 << 16;
constexpr int kMostDepth = 32;
// A replay compares all of a host's container, which is not worth it if the call reads only a little of a large one.
constexpr size_t kMostUnreadItems = 64;
constexpr size_t kItemsPerRead = 4;
constexpr std::string_view kReadsData = "reads a tensor's values";
constexpr std::string_view kRecordsGradients = "records gradients";

size_t length_of(const Value& container) {
  return container.is_list() ? container.as_list().size() : container.as_dict().size();
}

class Recording final : public Watcher {
 public:
  Recording(const Value& callee, Arguments arguments, bool follows_decisions) : follows_decisions_(follows_decisions) {
    replay_.callee = callee;
    replay_.mode = Replay::Mode::current();
    replay_.keywords.assign(arguments.keywords.begin(), arguments.keywords.end());
    is_from_caller_ = true;
    for (const Value& argument : arguments.values) replay_.arguments.push_back(incoming(argument, 0));
    is_from_caller_ = false;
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
    for (Replay::Memory& memory : replay_.memories) memory.held = nullptr;
  }

  void admit(const Value& value) override { admit(value, 0); }

  std::optional<Value> ask(const Value& owner, Symbol name, Question question) override {
    if (owner.object_as<Instance>()) return question(owner, name);
    std::optional<Value> value = (Pause(), question(owner, name));
    if (!value) spoil();
    const Value& subject = owner.is_tuple() ? owner.items()[0] : owner;
    if (!value || is_spoiled_ || is_made_here(subject) || last_stores_.contains({subject.identity(), &name.text()})) {
      return value;
    }
    const void* const other = owner.is_tuple() ? static_cast<const void*>(owner.items()[1].identity()) : &name.text();
    const auto [first, is_new] =
        answers_.try_emplace({subject.identity(), other, reinterpret_cast<const void*>(question)}, *value);
    if (is_new) {
      Form form = owner_form(owner);
      is_from_caller_ = form.kind != Form::Kind::Same;
      replay_.answers.push_back({std::move(form), name, question, incoming(*value, 0)});
      is_from_caller_ = false;
    }
    // Another thread may change it between two reads.
    if (is_same(first->second, *value)) return value;
    if (!is_same_method(first->second, *value)) spoil();
    return is_spoiled_ ? value : first->second;
  }

  void store(const Value& owner, Symbol name, const Value& value, Store store) override {
    // It may hand tensors to the host, which is no look at their values.
    is_storing_ = true;
    try {
      Pause(), store(owner, name, value);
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
              std::span<const DataCheck> checks) override {
    Replay::Launch launch{job.graph, *job.plan, {}, {}, {}, replay_.stores.size()};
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
    if (is_storing_) return;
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

  // Whether a replay that raised now would leave all as the interpreter would.
  bool can_end_here() const {
    const auto has_stores = [](const Replay::Holder& holder) { return !holder.stores.empty(); };
    return Recorder::current().handlers == 0 && Replay::Mode::current() == replay_.mode &&
           std::ranges::none_of(replay_.holders, has_stores);
  }

  bool is_made_here(const Value& value) const {
    if (const auto* object = value.object_as<Asker>()) return object->is_fresh();
    if (!value.is_tensor()) return false;
    return !view_places_.contains(value.identity()) && !old_tensors_.contains(value.identity());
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
    if (host && length_of(container) > kMostItems) return spoil(), std::vector<Value>();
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
                   items.size() > kMostItems || (!value.is_tuple() && !formed_.insert(value.identity()).second);
    if (value.is_tuple()) form.value = value.as_tuple().type;
    if (value.is_dict()) admit(form.value = value.as_dict().factory, depth);
    form.flavor = flavor_of(value);
    for (const Value& item : items) {
      if (is_spoiled_ |= ++form_count_ > kMostForms; is_spoiled_) break;
      form.items.push_back((this->*form_of)(item, depth + 1));
    }
    return form;
  }

  // Gives the form a slot, by which later ones can name what it matches.
  Form with_slot(Form form, const Value& value) {
    form.slot = replay_.slot_count++;
    matched_.try_emplace(value.identity(), form.slot, value);
    return form;
  }

  std::optional<Form> matched_form(const Value& value) const {
    const auto known = matched_.find(value.identity());
    return known == matched_.end() ? std::nullopt
                                   : std::optional(Form{.kind = Form::Kind::Again, .slot = known->second.first});
  }

  Form incoming(const Value& value, int depth) {
    if (value.is_tensor()) {
      if (view_places_.contains(value.identity())) return view_form(value);
      const Replay::Weight& tensor = own_tensors_.emplace_back(value);
      if (tensor.impl->history && tensor.impl->history->latest) note_obstacle(kRecordsGradients);
      is_spoiled_ |= !varying_.insert(tensor.storage.get()).second || !tensor.is_unchanged();
      return view_form(value);
    }
    if (std::optional<Form> known = matched_form(value)) return std::move(*known);
    if (value.is_tuple()) return container_form(value, value.items(), depth, &Recording::incoming);
    if (value.is_list() || value.is_dict()) {
      return with_slot(container_form(value, note_contents(value, own_containers_), depth, &Recording::incoming),
                       value);
    }
    if (const auto* bound = value.object_as<BoundMethod>(); bound && depth < kMostDepth) {
      Form form{Form::Kind::Method};
      form.items = {incoming(bound->receiver, depth + 1), incoming(bound->method, depth + 1)};
      return with_slot(std::move(form), value);
    }
    if (const auto* object = value.object_as<Asker>(); object && object->address() && is_from_caller_) {
      return with_slot({.kind = Form::Kind::Object, .address = object->address()}, value);
    }
    admit(value, depth);
    return {.value = value};
  }

  // How a replay finds what a question is about, or a store goes to.
  Form owner_form(const Value& owner) {
    if (owner.is_tuple()) {
      return {.kind = Form::Kind::Tuple, .items = {owner_form(owner.items()[0]), owner_form(owner.items()[1])}};
    }
    if (!owner.is_tensor()) return matched_form(owner).value_or(Form{.value = owner});
    is_spoiled_ |= old_tensors_.contains(owner.identity());
    return view_form(owner);
  }

  // Nothing if a backward pass could still go from the tensor to a leaf.
  std::optional<Replay::SpentHistory> spent_history(const TensorImpl& impl) {
    const Edge head{Ref<AutogradNode>(impl.history->latest.get())};
    if (can_reach_leaf(head)) return std::nullopt;
    ++spent_count_;
    has_history_to_spend_ |= static_cast<bool>(head.source->rule);
    std::unordered_map<const AutogradNode*, int> views;
    for (const Replay::Weight& own : own_tensors_) {
      if (own.impl->history) views[own.impl->history->leaf.get()] = static_cast<int>(view_places_[own.impl.get()]);
    }
    Replay::SpentHistory history;
    for (const Ref<AutogradNode>& leaf : leaves_behind(std::vector{Seed{head, {}}})) {
      const auto view = views.find(leaf.get());
      view == views.end() ? void(history.has_other_leaves = true) : history.leaves.push_back(view->second);
    }
    return history;
  }

  Form outgoing(const Value& value, int depth) {
    const void* identity = value.identity();
    if (std::optional<Form> known = matched_form(value)) return std::move(*known);
    if (!identity || value.is_str() || old_values_.contains(identity) || old_tensors_.contains(identity)) {
      is_spoiled_ |= value.kind() == Value::Kind::Unbound;
      return {.value = value};
    }
    if (value.is_tuple()) return container_form(value, value.items(), depth, &Recording::outgoing);
    if ((value.is_list() || value.is_dict()) && !host_container(value)) {
      is_spoiled_ |= flavor_of(value) == Flavor::Default;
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
    if (const TensorImpl& impl = *Replay::Weight(value).impl; is_new && impl.history && impl.history->latest) {
      if (!(replay_.views[form.view].history = spent_history(impl))) note_obstacle(kRecordsGradients);
    }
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
  bool is_spoiled_ = false;
  ReplayObstacle obstacle_;
  bool has_written_ = false;
  bool is_storing_ = false;
  bool is_from_caller_ = false;  // what is being given a form is an argument, or was reached through one
  int spent_count_ = 0;
  bool has_history_to_spend_ = false;  // a result's own node is intact, though all behind it is spent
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
  std::unordered_set<const Storage*> results_;
  std::unordered_set<const AutogradNode*> used_leaves_;
  std::vector<Value> stored_values_;
  std::map<std::array<const void*, 2>, size_t> last_stores_;
  std::unordered_map<const void*, std::pair<int, Value>> matched_;  // with their slots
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
