#include "export/host_calls.h"

#include "ir/operator.h"

namespace rl {
namespace {

// Empty if it needs no host.
std::string host_reason_of(const Value& callee) {
  const auto* bound = callee.object_as<BoundMethod>();
  const Value function = bound ? Value(bound->method) : callee;
  if (const auto* type = function.object_as<Class>()) return type->constructor ? "" : type->refusal;
  const auto* refusal = function.object_as<HostRefusal>();
  return refusal ? refusal->cause : "";
}

void add_members(const Class& type, Symbol name, std::vector<Value>& members) {
  if (const Ref<Callable> method = type.method(name)) members.emplace_back(method);
  if (const auto constant = type.constants.find(name); constant != type.constants.end()) {
    members.push_back(constant->second);
  }
}

// Whatever a call of a method might reach.
std::vector<Value> candidates(const SnapshotParts& parts, const Value& receiver, Symbol name) {
  std::vector<Value> members;
  if (receiver.object_as<HostRefusal>()) return {receiver};
  if (const auto* known = receiver.object_as<Instance>()) add_members(known->own_class(), name, members);
  if (!members.empty()) return members;
  for (const Ref<Instance>& instance : parts.instances) {
    add_members(instance->own_class(), name, members);
    for (const auto& [key, value] : instance->attributes()) {
      if (key == name) members.push_back(value);
    }
  }
  for (const Class* type : parts.classes) add_members(*type, name, members);
  return members;
}

std::string host_reason_of(const SnapshotParts& parts, const Instruction& instruction, const Value& first) {
  if (instruction.op == Op::CallFunction) return host_reason_of(first);
  if (!instruction.target || instruction.target->exists()) return "";
  if (instruction.op == Op::Operator && !instruction.target->dialect().is_sealed()) {
    return format("the operator {} is not supported", instruction.target->name());
  }
  if (instruction.op != Op::CallMethod) return "";
  // The receiver is seldom known, so the name must be one that only Python answers to.
  std::string reason;
  for (const Value& member : candidates(parts, first, instruction.name)) {
    if (member.is_none()) continue;
    reason = host_reason_of(member);
    if (reason.empty()) break;
  }
  return reason;
}

std::optional<Obstacle> host_call_in(const SnapshotParts& parts, const Function& function) {
  std::optional<Obstacle> found;
  std::unordered_map<Var, Value> constants;
  for_each_instruction(function.body, [&](const Instruction& instruction) {
    if (instruction.op == Op::Constant) constants[instruction.outputs[0]] = instruction.constant;
    if (!found && instruction.function) found = host_call_in(parts, *instruction.function);
    if (found) return;
    const Value first = instruction.inputs.empty() ? Value() : constants[instruction.inputs[0]];
    if (const std::string reason = host_reason_of(parts, instruction, first); !reason.empty()) {
      found = Obstacle{reason, instruction.site, true};
    }
  });
  return found;
}

}  // namespace

std::optional<Obstacle> find_host_call(const SnapshotParts& parts) {
  for (const Ref<ScriptFunction>& function : parts.functions) {
    const Function& definition = *function->definition();
    if (is_installed(*definition.site->source)) continue;
    if (std::optional<Obstacle> found = host_call_in(parts, definition)) return found;
  }
  return std::nullopt;
}

}  // namespace rl
