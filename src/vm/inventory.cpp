#include "vm/inventory.h"

#include "autograd/backward.h"
#include "runtime/host_containers.h"
#include "runtime/packed_weights.h"
#include "runtime/protocol.h"
#include "vm/closure.h"

namespace rl {
namespace {

using Form = Replay::Form;

constexpr size_t kMostItems = 4096;
constexpr size_t kMostForms = 1 << 16;
constexpr size_t kMostOldValues = 1 << 16;
constexpr int kMostDepth = 32;

}  // namespace

size_t Inventory::length_of(const Value& container) {
  return container.is_list() ? container.as_list().size() : container.as_dict().size();
}

std::optional<Value> Inventory::state_of(const Value& object, Symbol /*name*/) {
  auto& asker = *object.object_as<Asker>();
  if (!asker.is_fresh()) return std::nullopt;
  return Value::tuple({asker.state().begin(), asker.state().end()});
}

void Inventory::note_obstacle(std::string_view reason) {
  is_spoiled_ = true;
  if (obstacle_.reason.empty()) obstacle_ = {std::string(reason), CallFrame::user_site()};
}

bool Inventory::is_made_here(const Value& value) const {
  if (const auto* object = value.object_as<Asker>()) return object->is_fresh();
  if (!value.is_tensor()) return false;
  return !view_places_.contains(value.identity()) && !old_tensors_.contains(value.identity());
}

bool Inventory::is_noted(const Value& value) const {
  return old_values_.contains(value.identity()) || matched_.contains(value.identity());
}

bool Inventory::is_under_old_tensor(const Storage& storage) const {
  return std::ranges::any_of(old_tensors_, [&](const auto& entry) { return entry.second.storage.get() == &storage; });
}

std::vector<Value> Inventory::note_contents(const Value& container, std::vector<Replay::Contents>& notes) try {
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

void Inventory::note_old(const Value& value, int depth) {
  if (value.mark()) on_look(value);
  if (!value.identity() || value.is_str() || is_spoiled_) return;
  if (depth > kMostDepth || old_values_.size() > kMostOldValues) return spoil();
  if (value.is_tensor()) {
    ++admissions_[value.identity()];
    const Replay::Weight& tensor = old_tensors_.try_emplace(value.identity(), value).first->second;
    if (!tensor.is_unchanged()) spoil();
    return;
  }
  if (!old_values_.try_emplace(value.identity(), value).second) return;
  if (value.is_object()) return note_old_object(value, depth);
  std::vector<Value> parts;
  if (value.is_tuple()) parts = value.items();
  if (value.kind() == Value::Kind::Slice) {
    parts = {value.as_slice().start, value.as_slice().stop, value.as_slice().step};
  }
  if (value.is_list() || value.is_dict() || value.is_set()) parts = note_contents(value, replay_.containers);
  if (value.is_dict()) parts.push_back(value.as_dict().factory);
  for (const Value& part : parts) note_old(part, depth + 1);
}

void Inventory::note_old_object(const Value& value, int depth) {
  Object& object = value.as_object();
  // The caller or an earlier call has made it, and it would not tell of its reads. So all its state is guarded.
  if (is_made_here(value)) {
    is_spoiled_ |= is_inner_;
    const Value state = *state_of(value, {});
    replay_.answers.push_back({{.value = value}, {}, state_of, {.value = state}});
    old_states_.emplace_back(value, state);
    return note_old(state, depth + 1);
  }
  if (value.object_as<Instance>() || value.object_as<Watcher::Asker>() || is_packed(value)) return;
  if (const auto* bound = value.object_as<BoundMethod>()) {
    note_old(bound->receiver, depth + 1);
    return note_old(bound->method, depth + 1);
  }
  if (value.object_as<Closure>() || value.object_as<Exception>()) return spoil();
  if (!object.as_callable() && !object.has_instance({}).has_value() && object.type().is_none()) spoil();
}

int Inventory::memory_of(Storage& storage) {
  const auto [place, is_new] = memory_places_.try_emplace(&storage, replay_.memories.size());
  if (is_new) {
    replay_.memories.push_back({storage.dtype, storage.device, storage.count, storage.constant_id,
                                Ref<Storage>(&storage), storage.is_inference});
  }
  return static_cast<int>(place->second);
}

Form Inventory::view_form(const Value& value) {
  const auto [place, is_new] = view_places_.try_emplace(value.identity(), replay_.views.size());
  const Replay::Weight tensor(value);
  const TensorImpl& impl = *tensor.impl;
  is_spoiled_ |= static_cast<bool>(impl.shared_weight);
  if (is_new) {
    replay_.views.push_back({memory_of(*impl.storage), impl.sizes, impl.map, impl.is_number, impl.is_cut_off,
                             impl.requires_grad, impl.domain, impl.quantizer});
  }
  return {.kind = Form::Kind::Tensor, .view = static_cast<int>(place->second)};
}

Form Inventory::container_form(const Value& value, const std::vector<Value>& items, int depth,
                               Form (Inventory::*form_of)(const Value&, int)) {
  Form form{value.is_tuple()  ? Form::Kind::Tuple
            : value.is_list() ? Form::Kind::List
            : value.is_set()  ? Form::Kind::Set
                              : Form::Kind::Dict};
  is_spoiled_ |= depth > kMostDepth || (form_count_ += 1) > kMostForms || DictView::of(value) ||
                 items.size() > kMostItems || (!value.is_tuple() && !formed_.insert(value.identity()).second);
  if (value.is_tuple()) form.value = value.as_tuple().type;
  if (value.is_dict()) note_old(form.value = value.as_dict().factory, depth);
  form.flavor = flavor_of(value);
  for (const Value& item : items) {
    if (is_spoiled_ |= ++form_count_ > kMostForms; is_spoiled_) break;
    form.items.push_back((this->*form_of)(item, depth + 1));
  }
  return form;
}

Form Inventory::with_slot(Form form, const Value& value) {
  form.slot = replay_.slot_count++;
  matched_.try_emplace(value.identity(), form.slot, value);
  return form;
}

std::optional<Form> Inventory::matched_form(const Value& value) const {
  const auto known = matched_.find(value.identity());
  return known == matched_.end() ? std::nullopt
                                 : std::optional(Form{.kind = Form::Kind::Again, .slot = known->second.first});
}

Form Inventory::incoming(const Value& value, int depth) {
  if (value.mark()) on_look(value);
  if (value.is_tensor()) {
    if (view_places_.contains(value.identity())) return view_form(value);
    const Replay::Weight& tensor = own_tensors_.emplace_back(value);
    if (tensor.impl->history && tensor.impl->history->latest) note_obstacle(kRecordsGradients);
    is_spoiled_ |= !varying_.insert(tensor.storage.get()).second || !tensor.is_unchanged();
    return view_form(value);
  }
  if (std::optional<Form> known = matched_form(value)) return std::move(*known);
  if (value.is_tuple()) return container_form(value, value.items(), depth, &Inventory::incoming);
  if (host_container(value) && length_of(value) > kMostUnreadItems) {
    unread_.insert(value.identity());
    return with_slot({.kind = Form::Kind::Unread,
                      .value = value.is_list()  ? Value::list()
                               : value.is_set() ? Value::set()
                                                : Value::dict()},
                     value);
  }
  if (value.is_list() || value.is_dict() || value.is_set()) return with_slot(items_form(value, depth), value);
  if (const auto* bound = value.object_as<BoundMethod>(); bound && depth < kMostDepth) {
    Form form{Form::Kind::Method};
    form.items = {incoming(bound->receiver, depth + 1), incoming(bound->method, depth + 1)};
    return with_slot(std::move(form), value);
  }
  if (const auto* object = value.object_as<Asker>(); object && object->address() && is_from_caller_) {
    is_spoiled_ |= object->is_fresh();
    // Another object may come to have its address, so its class is compared too.
    const Value type = (Pause(), value.as_object().type());
    return with_slot({.kind = Form::Kind::Object, .value = type, .address = object->address()}, value);
  }
  note_old(value, depth);
  return {.value = value};
}

Form Inventory::items_form(const Value& container, int depth) {
  return container_form(container, note_contents(container, own_containers_), depth, &Inventory::incoming);
}

Form Inventory::owner_form(const Value& owner) {
  if (owner.is_tuple()) {
    return {.kind = Form::Kind::Tuple, .items = {owner_form(owner.items()[0]), owner_form(owner.items()[1])}};
  }
  if (!owner.is_tensor()) return matched_form(owner).value_or(Form{.value = owner});
  is_spoiled_ |= old_tensors_.contains(owner.identity());
  return view_form(owner);
}

std::optional<Replay::SpentHistory> Inventory::spent_history(const TensorImpl& impl) {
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

Form Inventory::made_form(const Value& value, int depth) {
  auto* object = value.object_as<Asker>();
  const auto [place, is_new] = made_places_.try_emplace(value.identity(), replay_.made.size());
  const size_t index = place->second;
  if (is_new) {
    replay_.made.push_back({object && object->is_fresh() && depth < kMostDepth ? object->mould() : nullptr});
    if (!replay_.made[index].mould) return is_spoiled_ = true, Form();
    for (const Value& part : object->state()) {
      Form form = outgoing(part, depth + 1);
      replay_.made[index].state.push_back(std::move(form));
    }
  }
  return {.kind = Form::Kind::Made, .view = static_cast<int>(index)};
}

Form Inventory::outgoing(const Value& value, int depth) {
  const void* identity = value.identity();
  if (const auto mark = marks_.find(value.mark()); mark != marks_.end()) {
    return {.kind = Form::Kind::Again, .slot = mark->second};
  }
  if (std::optional<Form> known = matched_form(value)) return std::move(*known);
  if (!identity || value.is_str() || old_values_.contains(identity) || old_tensors_.contains(identity)) {
    is_spoiled_ |= value.kind() == Value::Kind::Unbound;
    return {.value = value};
  }
  // A replay would make it at another address.
  is_spoiled_ |= identified_.contains(identity);
  if (value.is_tuple()) return container_form(value, value.items(), depth, &Inventory::outgoing);
  if ((value.is_list() || value.is_dict()) && !host_container(value)) {
    is_spoiled_ |= flavor_of(value) == Flavor::Default;
    return container_form(value, Replay::Contents(value).items, depth, &Inventory::outgoing);
  }
  if (!value.is_tensor()) return made_form(value, depth);
  const bool is_new = !view_places_.contains(identity);
  Form form = view_form(value);
  const int memory = replay_.views[form.view].memory;
  const Storage* storage = replay_.memories[memory].held.get();
  is_spoiled_ |= storage->count > 0 && !varying_.contains(storage) && !old_storages_.contains(storage);
  if (const TensorImpl& impl = *Replay::Weight(value).impl; is_new && impl.history && impl.history->latest) {
    replay_.views[form.view].history = spent_history(impl);
    if (!replay_.views[form.view].history) note_obstacle(kRecordsGradients);
  }
  // Views that may yet be given a history must share it.
  const auto is_over_it = [&](const Replay::View& view) { return view.memory == memory; };
  is_spoiled_ |= is_new && replay_.views[form.view].requires_grad;
  is_spoiled_ |= is_new && replay_.mode.grad_mode.is_enabled &&
                 (old_storages_.contains(storage) || std::ranges::count_if(replay_.views, is_over_it) > 1);
  return form;
}

Form Inventory::state_form(const Value& tensor) {
  const auto before = old_tensors_.extract(tensor.identity());
  is_spoiled_ |= !before || !before.mapped().is_unchanged() || admissions_[tensor.identity()] > 1 ||
                 inspected_.contains(before.mapped().storage.get());
  return incoming(tensor, 0);
}

}  // namespace rl
