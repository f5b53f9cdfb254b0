#include "vm/state_backup.h"

#include <unordered_set>

#include "autograd/tape.h"
#include "graph/views.h"
#include "runtime/host_containers.h"
#include "runtime/references.h"
#include "vm/instance.h"

namespace rl {
namespace {

bool is_module(const Value& value) {
  const auto* instance = value.object_as<Instance>();
  return instance && instance->own_class().declared.is_module;
}

void restore_attributes(Instance& instance, const std::vector<std::pair<Symbol, Value>>& before) {
  for (const auto& [name, value] : instance.attributes()) {
    if (std::ranges::count(before, name, &std::pair<Symbol, Value>::first) == 0) instance.delete_attribute(name);
  }
  for (const auto& [name, value] : before) {
    if (!instance.held(name).is(value)) instance.store(name, value);
  }
}

}  // namespace

StateBackup::StateBackup(const Value& module) {
  References references;
  references.add(module);
  std::unordered_set<const void*> seen;
  while (!references.targets.empty()) {
    const References::Target target = std::move(references.targets.back());
    references.targets.pop_back();
    const bool is_root = target.address == module.identity();
    if (!seen.insert(target.address).second || (!is_root && is_module(target.value))) continue;
    if (!is_root) keep(target.value);
    rl::list_references(target, references);
  }
}

void StateBackup::keep(const Value& holder) {
  if (host_container(holder) || DictView::of(holder)) return;
  if (holder.is_sequence()) {
    for (const Value& item : holder.items()) keep_tensor(item);
    if (!holder.is_list()) return;
    restorers_.emplace_back([holder, items = holder.items()] {
      if (!std::ranges::equal(holder.items(), items, &Value::is)) holder.as_list().edit() = items;
    });
  } else if (holder.is_dict() || holder.is_set()) {
    for (const auto& [key, item] : holder.as_dict().entries()) keep_tensor(item);
    restorers_.emplace_back([holder, entries = holder.as_dict().entries(), version = holder.as_dict().version()] {
      if (holder.as_dict().version() == version) return;
      holder.as_dict().clear();
      for (const auto& [key, item] : entries) holder.as_dict().set(key, item);
    });
  } else if (const auto* instance = holder.object_as<Instance>()) {
    for (const auto& [name, value] : instance->attributes()) keep_tensor(value);
    restorers_.emplace_back(
        [holder, before = instance->attributes()] { restore_attributes(*holder.object_as<Instance>(), before); });
  } else if (const auto* cell = holder.object_as<Cell>()) {
    keep_tensor(cell->value);
    restorers_.emplace_back([holder, value = cell->value] { holder.object_as<Cell>()->value = value; });
  }
}

void StateBackup::keep_tensor(const Value& value) {
  if (!value.is_tensor()) return;
  const Tensor tensor = detached(value.as_stored_tensor());
  const uint64_t writes = tensor.storage().writes;
  const Tensor whole = as_strided(tensor, {tensor.storage().count}, {1}, 0);
  restorers_.emplace_back([whole, writes, before = contiguous_copy(whole)] {
    if (whole.storage().writes != writes) assign(whole, before);
  });
}

void StateBackup::restore() const {
  for (const std::function<void()>& restorer : restorers_) restorer();
}

}  // namespace rl
