#include "vm/freeze.h"

#include <algorithm>
#include <unordered_set>

#include "graph/devices.h"
#include "runtime/arrays.h"
#include "runtime/operator.h"
#include "runtime/protocol.h"
#include "vm/copier.h"
#include "vm/fixed_classes.h"

namespace rl {
namespace {

using Names = std::unordered_set<Symbol>;
using Role = Outline::Role;

// Each instance gets a clone of its class, since Pruner edits the outline, which the class holds.
class Freezer final : public Copier {
 public:
  using Copier::Copier;

  void attach_classes() {
    if (classes_->table.empty()) return;
    made.add(classes_);
    for (const Ref<ScriptFunction>& function : functions) {
      if (!function->fixed_classes) function->fixed_classes = classes_;
    }
  }

 private:
  Ref<Class> class_for(Class& original) override { return original.clone(); }

  Value copy_opaque(const Value& value) override {
    const std::optional<Value> fixed = is_array(value) ? find_attribute(value, Symbol(kArrayCopy)) : std::nullopt;
    if (fixed) return remember(value, *fixed);
    const bool is_class = value.object_as<Callable>() && !body_of(value) && value.as_object().has_instance({});
    if (is_class || is_enum_member(value)) fix_members(value);
    return value;
  }

  Value copy_member(const Value& value) override {
    if (const Value member = Ref<Object>(value.member()); !member.object_as<Instance>()) fix_members(member);
    return value;
  }

  void fix_members(const Value& original) {
    if (!seen_.insert(original.identity()).second) return;
    defer([this, original] {
      const Reach::Use& own = reach().use_of(original);
      const Reach::Use& of_instances = reach().use_of_instances(original);
      if (own.members.empty() && own.inherited.empty() && of_instances.members.empty()) return;
      classes_->table[original.identity()] = {original, copy_members(own), copy_members(of_instances)};
    });
  }

  // A member that is not copied here is looked up in the host at run time.
  Ref<Class> copy_members(const Reach::Use& use) {
    auto members = make_ref<Class>("members");
    made.add(members);
    for (const Reach::Member& member : use.members) {
      const Symbol& name = member.name;
      if (member.failure || reach().assigned_in_classes.contains(name)) continue;
      if (member.method) members->methods[name] = copy(member.method);
      if (member.getter) members->getters[name] = copy(member.getter);
      if (member.setter) members->setters[name] = copy(member.setter);
      // Python's own tables, such as __mro__, are not the program's data.
      const bool is_data = member.data && (!name.text().starts_with("__") || member.data->object_as<Callable>());
      if (is_data && member.is_read) members->constants[name] = copy(*member.data);
    }
    for (const Reach::Inherited& found : use.inherited) add_inherited(*members, found);
    return members;
  }

  Ref<FixedClasses> classes_ = make_ref<FixedClasses>();
  std::unordered_set<const RefCounted*> seen_;
};

void give_own_memory(std::vector<Tensor> tensors, bool allows_winograd, std::optional<Device> device = std::nullopt) {
  for (const SharedMemory& memory : group_by_memory(std::move(tensors), /*separates_complex=*/false)) {
    const Device from = memory.tensors[0].device();
    const Ref<Storage> storage =
        Tensor::storage_over(copy_memory(memory.start, memory.size, from, device.value_or(from)), memory.dtype);
    storage->mark_constant(allows_winograd);
    for (const Tensor& tensor : memory.tensors) {
      tensor.impl()->map.offset = memory.offset_of(tensor);
      tensor.impl()->storage = storage;
    }
  }
}

bool changes_first_argument(const Operator& op) { return op.is_in_place() || op.has(kWritesFirst); }

// Adds the attributes that a function assigns, or changes in place, directly or through a view or an item of them.
void add_changed_names(const Function& function, Names& changed) {
  const std::string& file = function.site->source->name;
  if (function.site->source->library || file.starts_with("code/__torch__/torch/")) return;
  std::unordered_map<Var, Symbol> read_from;
  for_each_instruction(function.body, [&](const Instruction& instruction) {
    if (instruction.function) add_changed_names(*instruction.function, changed);
    if (instruction.op == Op::SetAttr) changed.insert(instruction.name);
    if (instruction.inputs.empty()) return;
    const auto source = read_from.find(instruction.inputs[0]);
    if (source != read_from.end() && (instruction.op == Op::Unpack || instruction.op == Op::For)) {
      const Symbol name = source->second;
      for (const Var part :
           instruction.op == Op::For ? Vars{instruction.blocks[0].parameters[0]} : instruction.outputs) {
        read_from[part] = name;
      }
      return;
    }
    if (!instruction.keywords.empty() && instruction.keywords.back() == "out" &&
        read_from.contains(instruction.inputs.back())) {
      changed.insert(read_from[instruction.inputs.back()]);
    }
    if (!instruction.target) return;
    if (instruction.op == Op::GetAttr && (source == read_from.end() || !instruction.target->exists())) {
      read_from[instruction.outputs[0]] = instruction.name;
    } else if (source != read_from.end() && changes_first_argument(*instruction.target)) {
      changed.insert(source->second);
    } else if (source != read_from.end() && (instruction.op == Op::GetAttr || instruction.target->has(kMayAlias))) {
      read_from[instruction.outputs[0]] = Symbol(source->second);
    }
  });
}

class Pruner {
 public:
  Pruner(Names preserved, Names changed) : preserved_(std::move(preserved)), changed_(std::move(changed)) {}

  // Marks the members that users no longer see as dropped. Returns whether any state or preserved member is left.
  bool prune(Instance& module, const std::string& prefix) {
    if (std::ranges::count(path_, &module) > 0) return false;
    path_.push_back(&module);
    Outline outline = *module.outline();
    bool matters = false;
    for (Outline::Member& member : outline.members) {
      const std::string name = prefix + member.name.text();
      // Reading a table such as _buffers would slow every later look at the module.
      const Value value = member.role == Role::Submodule ? attribute_or_none(module, member.name) : Value();
      auto* child = value.object_as<Instance>();
      const bool is_kept =
          preserved_.contains(Symbol(name)) || (child ? prune(*child, name + ".") : changed_.contains(member.name));
      matters |= is_kept;
      member.dropped = !is_kept && member.role != Role::Constant && member.name != "training";
    }
    for (const auto& [name, method] : module.own_class().methods) {
      if (!preserved_.contains(Symbol(prefix + name.text()))) continue;
      matters = true;
      if (std::ranges::count(outline.methods, name) == 0) outline.methods.push_back(name);
    }
    module.own_class().declared = std::move(outline);
    path_.pop_back();
    return matters;
  }

 private:
  Names preserved_;
  Names changed_;
  std::vector<const Instance*> path_;
};

}  // namespace

Value freeze(const Value& module, std::span<const Symbol> preserved, bool allows_winograd) {
  Freezer freezer(ReachOptions{.has_host = true, .preserved = preserved});
  Value frozen = freezer.run(module);
  freezer.attach_classes();
  auto* root = frozen.object_as<Instance>();
  if (!root) fail_as(kTypeError, "a '{}' cannot be frozen", type_name(module));
  for (const Tensor& tensor : freezer.tensors) tensor.impl()->requires_grad = false;
  give_own_memory(std::move(freezer.tensors), allows_winograd);

  Names changed;
  for (const Ref<ScriptFunction>& function : freezer.functions) add_changed_names(*function->definition(), changed);
  for (const Ref<Instance>& instance : freezer.instances) {
    for (const auto& [name, method] : instance->own_class().methods) {
      if (method && method->definition() && !name.text().starts_with("__")) {
        add_changed_names(*method->definition(), changed);
      }
    }
  }
  Pruner({preserved.begin(), preserved.end()}, std::move(changed)).prune(*root, "");
  return frozen;
}

Value copy_state(const Value& value, std::optional<Device> device) {
  Copier copier;
  Value copy = copier.run(value);
  give_own_memory(std::move(copier.tensors), /*allows_winograd=*/true, device);
  return copy;
}

}  // namespace rl
