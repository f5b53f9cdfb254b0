#include "operator_names.h"

#include <set>

#include "archive/loaded_source.h"
#include "border.h"
#include "runtime/custom_operators.h"
#include "runtime/protocol.h"
#include "vm/instance.h"
#include "vm/script_function.h"

namespace rl {
namespace {

// Follows the calls whose targets are known before the code runs.
class Search {
 public:
  void visit(const Value& value, const Value& self = {}) {
    if (!value.is_object() || !seen_.emplace(value.identity(), self.identity()).second) return;
    const RecursionGuard guard;
    kept_.push_back(value);
    if (const auto* bound = value.object_as<BoundMethod>()) {
      visit(bound->method, bound->receiver);
    } else if (auto* function = value.object_as<ScriptFunction>()) {
      visit(function->optimized(), self);
    } else if (const Callable* callable = value.as_object().as_callable()) {
      if (const Operator* op = callable->as_operator()) add(*op);
    } else if (const std::optional<Outline> outline = value.as_object().outline(); outline && outline->is_module) {
      for (const Symbol& name : outline->methods) visit(member(value, name));
      for (const Outline::Member& part : outline->members) {
        if (part.role == Outline::Role::Submodule) visit(member(value, part.name));
      }
    }
  }

  std::set<std::string> names;
  std::set<std::string> trusted;  // the custom ones that their callers are trusted with

 private:
  void add(const Operator& op) {
    const std::string& name = op.name().text();
    if ((op.works_on_tensors() || !op.exists()) && !name.starts_with("prim::")) names.insert(name);
    if (is_custom(op) && (!op.dialect().is_sealed() || (site_ && is_trusted_with(*site_, name)))) trusted.insert(name);
  }

  // A property gives its code, and is not run.
  static Value member(const Value& owner, Symbol name) {
    if (!owner.is_object()) return {};
    try {
      if (const Ref<Callable> getter = owner.as_object().find_getter(name)) return make_ref<BoundMethod>(owner, getter);
      std::optional<Value> member = find_attribute(owner, name);
      return member ? std::move(*member) : Value();
    } catch (const Error&) {
      return {};  // it raises when it is reached
    }
  }

  void visit(const Function& function, const Value& self) {
    std::unordered_map<Var, Value> known;
    if (self.is_object() && !function.body.parameters.empty()) known[function.body.parameters[0]] = self;
    for_each_instruction(function.body, [&](const Instruction& instruction) {
      const Value receiver = instruction.inputs.empty() ? Value() : known[instruction.inputs[0]];
      Value found;
      site_ = instruction.site;
      switch (instruction.op) {
        case Op::Operator: add(*instruction.target); return;
        case Op::Closure: visit(*instruction.function, {}); return;
        case Op::Constant: found = instruction.constant; break;
        case Op::GetGlobal: found = member(instruction.constant, instruction.name); break;
        case Op::GetAttr: found = member(receiver, instruction.name); break;
        case Op::CallMethod:
          if (!receiver.is_object() && instruction.target->works_on_tensors()) add(*instruction.target);
          visit(member(receiver, instruction.name));
          return;
        default: return;
      }
      visit(known[instruction.outputs[0]] = found);
    });
  }

  Ref<const Site> site_;
  std::set<std::pair<const void*, const void*>> seen_;
  std::vector<Value> kept_;  // so that no address in seen_ is used again
};

}  // namespace

void bind_operator_names(nb::module_& module) {
  module.def("tensor_operators", [] {
    nb::list names;
    for (const std::string& name : registered_operators()) {
      if (find_operator(name).works_on_tensors()) names.append(to_python_str(name));
    }
    return names;
  });
  module.def("operator_names", [](const Handle& handle) {
    return Border::call(handle.optimize, [&](Border& /*border*/) {
      Search search;
      search.visit(handle.value);
      return Value::list({search.names.begin(), search.names.end()});
    });
  });
  module.def("trusted_operators", [](const Handle& handle) {
    return Border::call(handle.optimize, [&](Border& /*border*/) {
      Search search;
      search.visit(handle.value);
      return Value::list({search.trusted.begin(), search.trusted.end()});
    });
  });
}

}  // namespace rl
