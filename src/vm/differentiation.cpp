#include "vm/differentiation.h"

#include <unordered_set>

#include "runtime/host_containers.h"
#include "runtime/operator.h"
#include "vm/instance.h"
#include "vm/script_function.h"

namespace rl {
namespace {

// A conservative search: each name that the code mentions is looked up in every class that the search has met.
class Search {
 public:
  bool run(const Value& function, const Value& self) {
    pending_ = {function, self};
    while (!pending_.empty() && !found_) {
      const Value value = std::move(pending_.back());
      pending_.pop_back();
      if (value.identity() && seen_.insert(value.identity()).second) visit(value);
    }
    return found_;
  }

 private:
  void visit(const Value& value) {
    if (host_container(value)) return;
    if (value.is_sequence()) {
      pending_.insert(pending_.end(), value.items().begin(), value.items().end());
    } else if (value.is_dict()) {
      for (const auto& [key, item] : value.as_dict().entries()) pending_.push_back(item);
    } else if (const auto* instance = value.object_as<Instance>()) {
      pending_.emplace_back(Ref<Class>(&instance->own_class()));
      for (const auto& [name, attribute] : instance->attributes()) pending_.push_back(attribute);
    } else if (const auto* type = value.object_as<Class>()) {
      classes_.push_back(type);
      for (const Symbol& name : names_) follow(*type, name);
    } else if (const auto* bound = value.object_as<BoundMethod>()) {
      pending_.insert(pending_.end(), {bound->receiver, bound->method});
    } else if (auto* callable = value.object_as<Callable>()) {
      note(callable->as_operator());
      if (const Function* definition = callable->definition()) read(*definition);
    }
  }

  void read(const Function& function) {
    for_each_instruction(function.body, [&](const Instruction& instruction) {
      note(instruction.target);
      if (instruction.function) read(*instruction.function);
      if (instruction.op == Op::Constant) pending_.push_back(instruction.constant);
      if (instruction.op == Op::CallFunction) mention(Symbol("__call__"));
      if (instruction.name) mention(instruction.name);
    });
  }

  void note(const Operator* op) { found_ |= op && (op->name() == "aten::backward" || op->name() == "aten::grad"); }

  void mention(Symbol name) {
    if (!names_.insert(name).second) return;
    for (const Class* type : classes_) follow(*type, name);
  }

  void follow(const Class& type, Symbol name) {
    const auto add_from = [&](const Class::Functions& functions) {
      if (const auto entry = functions.find(name); entry != functions.end() && entry->second) {
        pending_.emplace_back(entry->second);
      }
    };
    add_from(type.methods);
    add_from(type.getters);
    for (const auto& [base, functions] : type.ancestors) add_from(functions);
  }

  std::vector<Value> pending_;
  std::unordered_set<const RefCounted*> seen_;
  std::unordered_set<Symbol> names_;
  std::vector<const Class*> classes_;
  bool found_ = false;
};

}  // namespace

bool asks_for_gradients(const Value& callee, const Value& self) {
  if (const auto* bound = callee.object_as<BoundMethod>()) return asks_for_gradients(bound->method, bound->receiver);
  auto* function = callee.object_as<ScriptFunction>();
  if (const auto* module = function ? nullptr : self.object_as<Instance>()) {
    // The callee may be a wrapper that runs the module's hooks, so search from `forward`.
    function = dynamic_cast<ScriptFunction*>(module->own_class().method(Symbol("forward")).get());
  }
  if (!function) return false;
  if (const std::optional<bool> known = function->differentiates.load()) return *known;
  const bool found = Search().run(Ref<ScriptFunction>(function), self);
  function->differentiates = found;
  return found;
}

}  // namespace rl
