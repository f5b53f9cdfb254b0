#include "export/snapshot.h"

#include <algorithm>

#include "ir/exceptions.h"
#include "ir/host.h"
#include "ir/operator.h"
#include "ir/protocol.h"
#include "ir/refusal.h"
#include "ir/type_test.h"
#include "vm/copier.h"

namespace rl {
namespace {

// A function that only the host can run.
class HostRefusal final : public Refusal {
 public:
  using Refusal::Refusal;
};

class Snapshotter final : public Copier {
 public:
  // Classes know their bases, and what super() finds after each.
  void link_classes() {
    for (size_t i = 0; i < classes_.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows
      const auto [original, type] = classes_[i];
      std::vector<Value> bases;
      for (const Value& base : lineage_of(original)) {
        if (base.is(original) || known_classes_.contains(base.identity())) bases.push_back(copy(base));
      }
      std::erase_if(bases, [&](const Value& base) { return base.is(type) || !base.object_as<Class>(); });
      for (const Value& base : bases) add_ancestor(*type, *base.object_as<Class>());
      type->constants[Symbol("__bases__")] = Value::tuple(std::move(bases));
    }
  }

  std::optional<Obstacle> find_host_call() const {
    std::optional<Obstacle> found;
    for (const Ref<ScriptFunction>& function : functions) {
      if (!found && !is_installed(*function->definition()->site->source)) found = host_call_in(*function->definition());
    }
    return found;
  }

  Value foreign_tensor;

 private:
  Ref<Class> class_for(Class& /*original*/) override { return nullptr; }

  std::optional<Value> in_place_of(const Error& error) override { return make_ref<Refusal>(error.message); }

  Value copy_opaque(const Value& value) override {
    if (is_foreign_tensor(value)) foreign_tensor = value;
    Object& object = value.as_object();
    auto* callable = object.as_callable();
    if ((callable && callable->as_operator()) || value.object_as<TupleType>() || value.object_as<ExceptionType>() ||
        value.object_as<TypeTest>() || value.object_as<Refusal>() || value.object_as<Exception>()) {
      return value;
    }
    if (object.has_instance({})) return copy_class(value);
    if (callable) return remember(value, refusal_for(*callable));
    // An enum's member, say, or a package. It gets the attributes that code asks for.
    const Value owner = object.type();
    if (owner.is_none()) return make_ref<Refusal>(format("a '{}' cannot be saved", object.type_name()));
    const auto type = make_ref<Class>(object.type_name());
    const Value instance = remember(value, make_ref<Instance>(type));
    type->origin = copy(owner);
    opaque_.insert(type.get());
    adopt(value, {}, type);
    return instance;
  }

  static Value refusal_for(Callable& function) {
    const std::string reason = function.host_reason();
    if (!reason.empty()) return make_ref<HostRefusal>(reason + ", so it was not saved");
    return make_ref<Refusal>(format("{} was not saved, since it is unused or has no source", function.name()));
  }

  Value copy_class(const Value& value) {
    std::string kind;
    for (const Value& base : lineage_of(value)) {
      const std::string name = base.as_object().as_callable() ? base.as_object().as_callable()->name() : "";
      kind.insert(0, kind.empty() ? name : name + ".");
      if (base.object_as<ExceptionType>()) return remember(value, make_ref<ExceptionType>(kind));
    }
    auto* callable = value.object_as<Callable>();
    const auto type = make_ref<Class>(callable ? callable->name() : repr(value));
    remember(value, type);
    classes_.emplace_back(value, type);
    known_classes_[value.identity()] = value;
    const Value sample = value.as_object().allocate();
    if (sample.is_none()) type->refusal = format("a {} can be made by Python only", type->name());
    adopt(sample, value, type);
    return type;
  }

  void add_member(const Value& sample, const Value& owner, Class& type, Symbol name) override {
    if (!opaque_.contains(&type)) {
      Copier::add_member(sample, owner, type, name);
      if (type.origin.is_none() && inherited_.contains(name)) add_inherited(owner, type, name);
      return;
    }
    if (const Ref<Callable> method = sample.as_object().find_method(name)) {
      type.methods[name] = copy(method);
    } else if (const auto member = name.text().starts_with("__") ? std::nullopt : find_attribute(sample, name)) {
      // Following a package's members would bring in all of it.
      const auto* function = member->object_as<Callable>();
      const bool is_small = !member->is_object() || (function && (function->as_operator() || is_text(name)));
      type.constants[name] =
          is_small ? copy(*member) : make_ref<Refusal>(format("{}.{} was not saved", repr(sample), name));
    }
  }

  void note_function(const Function& function) override {
    std::unordered_set<Var> supers;
    for_each_instruction(function.body, [&](const Instruction& instruction) {
      if (instruction.target && instruction.target->name() == "prim::super") supers.insert(instruction.outputs[0]);
      if (!instruction.name || instruction.inputs.empty() || !supers.contains(instruction.inputs[0])) return;
      if (!inherited_.insert(instruction.name).second) return;
      for (size_t i = 0; i < classes_.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows
        const auto [original, type] = classes_[i];
        add_inherited(original, *type, instruction.name);
      }
    });
  }

  static Class::Functions& add_ancestor(Class& type, const Class& base) {
    const auto known = std::ranges::find(type.ancestors, &base, [](const auto& entry) { return entry.first; });
    return known == type.ancestors.end() ? type.ancestors.emplace_back(&base, Class::Functions()).second
                                         : known->second;
  }

  void add_inherited(const Value& original, Class& type, Symbol name) {
    if (name == "__init__" && !type.refusal.empty()) return;
    for (const Value& base : lineage_of(original)) {
      inherit(original, base, type, name);
    }
  }

  void inherit(const Value& original, const Value& base, Class& type, Symbol name) {
    const Ref<Callable> method = original.as_object().find_inherited(base, name);
    if (!method) return;
    const Value own_base = copy(base);
    const Ref<Callable> own_method = copy(method);
    if (own_base.object_as<Class>()) add_ancestor(type, *own_base.object_as<Class>())[name] = own_method;
  }

  std::optional<Obstacle> host_call_in(const Function& function) const {
    std::optional<Obstacle> found;
    std::unordered_map<Var, Value> constants;
    for_each_instruction(function.body, [&](const Instruction& instruction) {
      if (instruction.op == Op::Constant) constants[instruction.outputs[0]] = instruction.constant;
      if (!found && instruction.function) found = host_call_in(*instruction.function);
      if (const std::string reason = found ? "" : host_reason_of(instruction, constants); !reason.empty()) {
        found = Obstacle{reason, instruction.site, true};
      }
    });
    return found;
  }

  std::string host_reason_of(const Instruction& instruction, std::unordered_map<Var, Value>& constants) const {
    const auto reason_of = [](const Value& callee) -> std::string {
      const auto* bound = callee.object_as<BoundMethod>();
      const Value function = bound ? Value(bound->method) : callee;
      if (const auto* type = function.object_as<Class>()) return type->refusal;
      const auto* refusal = function.object_as<HostRefusal>();
      return refusal ? refusal->reason.substr(0, refusal->reason.rfind(", so")) : "";
    };
    if (instruction.op == Op::CallFunction) return reason_of(constants[instruction.inputs[0]]);
    if (instruction.op == Op::Operator && !instruction.target->exists() && !instruction.target->dialect().is_sealed()) {
      return format("the operator {} is not supported", instruction.target->name());
    }
    // The receiver is not known, so the name must be one that only Python answers to.
    if (instruction.op != Op::CallMethod || instruction.target->exists()) return "";
    std::string reason = format("nothing that can be saved has a method {}", instruction.name);
    const auto* constant = constants[instruction.inputs[0]].object_as<Instance>();
    bool is_answered = false;
    const auto ask = [&](const Class& type, const Value& attribute) {
      for (const Value& member : {Value(type.method(instruction.name)), attribute}) {
        if (member.is_none()) continue;
        const std::string why = reason_of(member);
        is_answered |= why.empty();
        if (!why.empty()) reason = why;
      }
    };
    const auto constant_of = [&](const Class& type) {
      const auto member = type.constants.find(instruction.name);
      return member == type.constants.end() ? Value() : member->second;
    };
    if (constant) {
      ask(constant->own_class(), constant_of(constant->own_class()));
      if (opaque_.contains(&constant->own_class()) && constant_of(constant->own_class()).object_as<Refusal>()) {
        return reason;
      }
    }
    for (const Ref<Instance>& instance : instances) {
      ask(instance->own_class(), constant_of(instance->own_class()));
      for (const auto& [name, value] : instance->attributes()) {
        if (name == instruction.name) ask(instance->own_class(), value);
      }
    }
    for (const auto& [original, type] : classes_) ask(*type, constant_of(*type));
    return is_answered || reason.starts_with("nothing") ? "" : reason;
  }

  std::vector<std::pair<Value, Ref<Class>>> classes_;
  std::unordered_map<const RefCounted*, Value> known_classes_;
  std::unordered_set<const Class*> opaque_;
  std::unordered_set<Symbol> inherited_;  // the names that are asked of super()
};

}  // namespace

Snapshot take_snapshot(const Value& module) {
  Snapshotter snapshotter;
  Value root = snapshotter.run(module);
  if (!snapshotter.foreign_tensor.is_none()) refuse_foreign_tensor();
  snapshotter.link_classes();
  return {std::move(root), snapshotter.find_host_call()};
}

}  // namespace rl
