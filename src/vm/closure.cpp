#include "vm/closure.h"

#include <unordered_set>

#include "runtime/references.h"

namespace rl {

Value Closure::call(Arguments arguments) {
  const Function& function = code_->function();
  std::vector<Value> parameters(function.parameters.size());
  bind_arguments(function.name, function.parameters, std::span(captures_).subspan(cells().size()), arguments,
                 parameters);
  parameters.insert(parameters.end(), cells().begin(), cells().end());
  return code_->run(std::move(parameters));
}

void Closure::list_references(References& references) const {
  references.add_all(captures_);
  references.add(code_);
}

void break_cycles(std::span<const Value> cells) {
  const auto held_by = [](const RefCounted* object) {
    const auto* cell = dynamic_cast<const Cell*>(object);
    if (!cell) return static_cast<const Closure*>(object)->cells();
    return std::span(&cell->value, cell->value.object_as<Closure>() ? 1 : 0);
  };
  // An object with more references than these objects account for is reachable from outside.
  std::unordered_map<const RefCounted*, int> inner_references;
  for (const Value& cell : cells) {
    ++inner_references[cell.identity()];
    for (const Value& closure : held_by(cell.identity())) {
      if (inner_references[closure.identity()]++ > 0) continue;
      for (const Value& captured : held_by(closure.identity())) ++inner_references[captured.identity()];
    }
  }
  std::vector<const RefCounted*> pending;
  for (const auto& [object, count] : inner_references) {
    if (object->use_count() > count) pending.push_back(object);
  }
  std::unordered_set<const RefCounted*> reached;
  while (!pending.empty()) {
    const RefCounted* object = pending.back();
    pending.pop_back();
    if (!reached.insert(object).second) continue;
    for (const Value& next : held_by(object)) pending.push_back(next.identity());
  }
  for (const Value& cell : cells) {
    if (!reached.contains(cell.identity())) cell.object_as<Cell>()->value = Value::unbound();
  }
}

}  // namespace rl
