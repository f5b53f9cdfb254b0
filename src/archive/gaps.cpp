#include "archive/gaps.h"

#include <unordered_set>

#include "ir/function.h"
#include "runtime/custom_operators.h"
#include "runtime/refusal.h"
#include "vm/instance.h"

namespace rl {
namespace {

class Search {
 public:
  explicit Search(const Value& root) {
    add(root);
    while (!waiting_.empty()) {
      const Value next = std::move(waiting_.back());
      waiting_.pop_back();
      visit(next);
    }
  }

  using Places = std::map<std::string, Ref<const Site>>;
  Places gaps;
  Places custom_operators;

 private:
  void add(const Value& value) {
    if (value.identity() && seen_.insert(value.identity()).second) waiting_.push_back(value);
  }

  void visit(const Value& value) {
    if (value.is_sequence()) {
      for (const Value& item : value.items()) add(item);
    } else if (value.is_dict()) {
      for (const auto& [key, item] : value.as_dict().entries()) add(item);
    } else if (const auto* instance = value.object_as<Instance>()) {
      add(Ref<Class>(&instance->own_class()));
      for (const auto& [name, attribute] : instance->attributes()) add(attribute);
    } else if (const Class* type = body_of(value)) {
      for (const Class::Functions* functions : {&type->methods, &type->getters, &type->setters}) {
        for (const auto& [name, function] : *functions) add(function);
      }
    } else if (const auto* bound = value.object_as<BoundMethod>()) {
      add(bound->receiver);
      add(bound->method);
    } else if (auto* callable = value.object_as<Callable>(); callable && callable->definition()) {
      visit(*callable->definition());
    }
  }

  void visit(const Function& function) {
    std::unordered_map<Var, std::string> texts;
    for_each_instruction(function.body, [&](const Instruction& instruction) {
      if (instruction.op == Op::Closure) visit(*instruction.function);
      if (instruction.op == Op::Constant) {
        visit_constant(instruction.constant, instruction.site);
        if (instruction.constant.is_str()) texts[instruction.outputs[0]] = instruction.constant.as_str();
      } else if (instruction.op == Op::Operator && !instruction.target->exists()) {
        note_absent(*instruction.target, instruction.site);
      } else if (instruction.op == Op::Operator && instruction.target->name() == "prim::Unsupported") {
        if (instruction.inputs.size() == 1) note(texts[instruction.inputs[0]], instruction.site);
      }
    });
  }

  void visit_constant(const Value& value, const Ref<const Site>& site) {
    add(value);
    const auto* callable = value.object_as<Callable>();
    if (const Operator* op = callable ? callable->as_operator() : nullptr; op && is_custom(*op)) note_absent(*op, site);
    if (const auto* refusal = value.object_as<Refusal>()) note(refusal->reason, site);
    const auto* raised = value.object_as<Exception>();
    if (raised && raised->error.type == kUnsupported) note(raised->error.message, site);
  }

  void note_absent(const Operator& op, const Ref<const Site>& site) {
    if (site && is_custom(op)) keep_first(custom_operators[op.name().text()], site);
    if (custom_overloads(op.name().text()).empty()) note(why_absent(op), site);
  }

  // Library code that was saved with our own program is full of branches that never run.
  void note(const std::string& reason, const Ref<const Site>& site) {
    if (site && !site->source->library) keep_first(gaps[reason], site);
  }

  static void keep_first(Ref<const Site>& first, const Ref<const Site>& site) {
    const auto place = [](const Site& of) { return std::tie(of.source->name, of.span.begin); };
    if (!first || place(*site) < place(*first)) first = site;
  }

  std::vector<Value> waiting_;
  std::unordered_set<const RefCounted*> seen_;
};

}  // namespace

std::map<std::string, Ref<const Site>> find_gaps(const Value& root) { return Search(root).gaps; }

std::map<std::string, Ref<const Site>> find_custom_operators(const Value& root) {
  return Search(root).custom_operators;
}

}  // namespace rl
