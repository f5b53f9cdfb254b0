#include "fresh_instances.h"

#include "border.h"
#include "ir/host_containers.h"
#include "vm/closure.h"

namespace rl {
namespace {

using Instances = std::unordered_set<HostInstance*>;

struct Call {
  const Border* border;
  std::shared_ptr<Instances> instances;
};

thread_local std::vector<Call> calls;

// Leaving some out only keeps more alive.
std::vector<const Value*> held_by(const Value& value) {
  std::vector<const Value*> held;
  const auto add = [&](const Value& part) {
    if (part.identity() && !part.is_str() && !part.is_tensor()) held.push_back(&part);
  };
  if (host_container(value)) return held;
  if (auto* instance = value.object_as<HostInstance>()) {
    std::ranges::for_each(instance->kept(), add);
  } else if (value.is_sequence() && !DictView::of(value)) {
    std::ranges::for_each(value.items(), add);
  } else if (value.is_dict() || value.is_set()) {
    for (const auto& [key, item] : value.as_dict().entries()) add(key), add(item);
  } else if (const auto* method = value.object_as<BoundMethod>()) {
    add(method->receiver);
  } else if (const auto* closure = value.object_as<Closure>()) {
    std::ranges::for_each(closure->cells(), add);
  } else if (const auto* cell = value.object_as<Cell>()) {
    add(cell->value);
  }
  return held;
}

// What has more references than these values give each other is reached from outside.
void empty_unreachable(const Instances& instances) {
  std::vector<Value> roots;
  roots.reserve(instances.size());
  std::unordered_map<const RefCounted*, int> inner_references;
  std::vector<const Value*> values;
  for (HostInstance* instance : instances) {
    values.push_back(&roots.emplace_back(Ref<HostInstance>(instance)));
    inner_references[instance] = 1;
  }
  for (size_t i = 0; i < values.size(); ++i) {
    for (const Value* next : held_by(*values[i])) {
      if (inner_references[next->identity()]++ == 0) values.push_back(next);
    }
  }
  std::erase_if(values, [&](const Value* value) {
    return value->identity()->use_count() <= inner_references[value->identity()];
  });
  std::unordered_set<const RefCounted*> reached;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!reached.insert(values[i]->identity()).second) continue;
    for (const Value* next : held_by(*values[i])) values.push_back(next);
  }
  for (const Value& root : roots) {
    if (!reached.contains(root.identity())) root.object_as<HostInstance>()->forget_kept();
  }
}

}  // namespace

std::shared_ptr<Instances> fresh_instances() {
  Border& border = Border::current();
  if (calls.empty() || calls.back().border != &border) {
    calls.push_back({&border, std::make_shared<Instances>()});
    border.keep_alive(nb::capsule(&border, [](void* /*border*/) noexcept {
      const std::shared_ptr<Instances> instances = std::move(calls.back().instances);
      calls.pop_back();
      empty_unreachable(*instances);
    }));
  }
  return calls.back().instances;
}

}  // namespace rl
