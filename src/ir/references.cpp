#include "ir/references.h"

#include "ir/containers.h"
#include "ir/function.h"
#include "ir/host_containers.h"

namespace rl {

void References::add(const Value& value) {
  ++seen;
  if (may_hold_values(value)) targets.push_back({value.identity(), value});
  if (Object* membership = value.membership()) add(Ref<Object>(membership));
}

void list_references(const Function& function, References& references) {
  for_each_instruction(function.body, [&](const Instruction& instruction) {
    references.add(instruction.constant);
    references.add(instruction.function);
  });
}

void list_references(const References::Target& holder, References& references) {
  const Value& value = holder.value;
  if (holder.list) {
    holder.list(holder.address, references);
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
    for (const auto& [key, item] : value.as_dict().entries()) {
      references.add(key);
      references.add(item);
    }
  }
}

}  // namespace rl
