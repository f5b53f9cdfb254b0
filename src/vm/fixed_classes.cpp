#include "vm/fixed_classes.h"

#include "runtime/references.h"
#include "runtime/watcher.h"
#include "vm/script_function.h"

namespace rl {
namespace {

thread_local const FixedClasses* running = nullptr;

}  // namespace

FixedClasses::Scope::Scope(const FixedClasses* classes) : outer_(std::exchange(running, classes)) {}

FixedClasses::Scope::~Scope() { running = outer_; }

const FixedClasses* FixedClasses::of(const Value& program) {
  if (const auto* bound = program.object_as<BoundMethod>()) return of(bound->method);
  if (const auto* function = program.object_as<ScriptFunction>()) return function->fixed_classes.get();
  const auto* instance = program.object_as<Instance>();
  if (!instance) return nullptr;
  for (const auto& [name, method] : instance->own_class().methods) {
    if (const FixedClasses* classes = of(method)) return classes;
  }
  return nullptr;
}

const FixedClasses::Members* FixedClasses::members_of(const Object& original) {
  if (!running) return nullptr;
  const auto entry = running->table.find(&original);
  return entry == running->table.end() ? nullptr : &entry->second;
}

void FixedClasses::list_references(References& references) const {
  for (const auto& [address, members] : table) {
    references.add(members.original);
    references.add(members.own);
    references.add(members.of_instances);
  }
}

std::optional<Value> fixed_constant(const Class& members, Symbol name) {
  const auto constant = members.constants.find(name);
  if (constant == members.constants.end()) return std::nullopt;
  return admit_to_watcher(constant->second);
}

}  // namespace rl
