#include "runtime/references.h"

#include "autograd/tape.h"
#include "runtime/containers.h"
#include "runtime/host_containers.h"

namespace rl {
namespace {

// A gradient hook may refer to the tensor that it is registered on. That cycle runs through these autograd structures.
void list_parts(const GradientObservers& observers, References& references);
void list_parts(const AutogradNode& point, References& references);
void list_parts(const ViewMark& view, References& references);
void list_parts(const History& history, References& references);

template <class Part>
void add_part(const Part* part, References& references) {
  const auto list = [](const void* held, References& all) { list_parts(*static_cast<const Part*>(held), all); };
  if (part) references.targets.push_back({part, {}, part->use_count(), list});
}

void list_parts(const GradientObservers& observers, References& references) {
  for (const Ref<RefCounted>& callee : observers.callees) {
    references.add(Ref<Object>(static_cast<Object*>(callee.get())));
  }
}

void list_parts(const AutogradNode& point, References& references) { add_part(point.observers.get(), references); }

void list_parts(const ViewMark& view, References& references) {
  for (const Ref<AutogradNode>& point : view.stand_ins) add_part(point.get(), references);
}

void list_parts(const History& history, References& references) {
  add_part(history.latest.get(), references);
  add_part(history.leaf.get(), references);
}

const TensorImpl& impl_of(const Value& tensor) { return *static_cast<const TensorImpl*>(tensor.identity()); }

bool has_hooks(const TensorImpl& tensor) {
  const auto is_hooked = [](const Ref<AutogradNode>& point) {
    return point && point->observers && !point->observers->callees.empty();
  };
  if (tensor.view_mark && std::ranges::any_of(tensor.view_mark->stand_ins, is_hooked)) return true;
  return tensor.history && (is_hooked(tensor.history->latest) || is_hooked(tensor.history->leaf));
}

}  // namespace

void References::add(const Value& value) {
  ++seen;
  if (may_hold_values(value) || (value.is_tensor() && has_hooks(impl_of(value)))) {
    targets.push_back({value.identity(), value});
  }
  if (Object* membership = value.membership()) add(Ref<Object>(membership));
}

void list_references(const References::Target& holder, References& references) {
  const Value& value = holder.value;
  if (holder.list) {
    holder.list(holder.address, references);
  } else if (value.is_tensor()) {
    add_part(impl_of(value).history.get(), references);
    add_part(impl_of(value).view_mark.get(), references);
  } else if (const Cell* cell = value.object_as<Cell>()) {
    references.add(cell->value);
  } else if (const auto* exception = value.object_as<Exception>()) {
    references.add_all(exception->arguments);
    references.add(exception->cause);
  } else if (value.is_object()) {
    value.as_object().list_references(references);
  } else if (const DictView* view = DictView::of(value)) {
    references.add(view->dict);
  } else if (host_container(value)) {
    // Its items are the host's.
  } else if (value.is_sequence()) {
    references.add_all(value.items());
    if (value.is_tuple()) references.add(value.as_tuple().type);
  } else {
    references.add(value.as_dict().factory);
    for (const std::span<const Dict::Entry> entries : value.as_dict().held_entries()) {
      for (const auto& [key, item] : entries) {
        references.add(key);
        references.add(item);
      }
    }
  }
}

}  // namespace rl
