#include <unordered_map>

#include "ir/lifetimes.h"
#include "ir/passes.h"
#include "runtime/object.h"
#include "runtime/operator.h"

namespace rl {
namespace {

constexpr size_t kLargestCallee = 200;
constexpr size_t kGrowthBudget = 4000;

// The callee's number of instructions, or nothing if it cannot be inlined.
std::optional<size_t> inlined_size(const Function& callee) {
  size_t size = 0;
  size_t returns = 0;
  bool suspends = false;
  for_each_instruction(callee.body, [&](const Instruction& instruction) {
    ++size;
    returns += instruction.op == Op::Return;
    // The callee may leave a generator suspended. Returning closes it, and inlining would lose that (see lifetimes.h).
    suspends |= instruction.op == Op::Break || instruction.name == "send" ||
                (instruction.target && instruction.target->name() == "prim::next");
  });
  const bool collects = std::ranges::any_of(callee.parameters, [](const Parameter& parameter) {
    return parameter.kind == Parameter::Kind::Rest || parameter.kind == Parameter::Kind::Keywords;
  });
  if (collects || suspends || size > kLargestCallee || returns != 1 ||
      callee.body.instructions.back().op != Op::Return) {
    return std::nullopt;
  }
  return size;
}

// Terminates because a function is never inlined into itself, and each call spends some of the budget.
class Inliner {
 public:
  explicit Inliner(Function& function) : function_(function), active_{function.site.get()} {}

  void visit(Block& block) {
    std::vector<Instruction> instructions = std::exchange(block.instructions, {});
    for (Instruction& instruction : instructions) add(std::move(instruction), block);
  }

  bool changed() const { return budget_ < kGrowthBudget; }

 private:
  void add(Instruction instruction, Block& block) {
    substitution_.apply(instruction);
    if (instruction.op == Op::Constant) constants_[instruction.outputs[0]] = instruction.constant;
    if (instruction.op == Op::CallFunction && expand(instruction, block)) return;
    for (Block& inner : instruction.blocks) visit(inner);
    block.instructions.push_back(std::move(instruction));
  }

  bool expand(const Instruction& call, Block& block) {
    const auto known = constants_.find(call.inputs[0]);
    auto* callable = known == constants_.end() ? nullptr : known->second.object_as<Callable>();
    const Function* callee = callable ? callable->definition() : nullptr;
    if (!callee || std::ranges::find(active_, callee->site.get()) != active_.end()) return false;
    const std::optional<size_t> size = inlined_size(*callee);
    if (!size || *size > budget_) return false;

    // Bind indices in place of values, to learn which input (>= 0) or default (< 0) each parameter gets. If binding
    // fails, the call is left to raise at run time.
    std::vector<Value> inputs(call.inputs.begin() + 1, call.inputs.end());
    std::vector<Value> defaults;
    for (size_t i = 0; i < callable->default_values().size(); ++i) defaults.emplace_back(-1 - static_cast<int64_t>(i));
    std::vector<Value> slots(callee->parameters.size());
    try {
      bind_arguments(callee->name, callee->parameters, defaults, {inputs, call.keywords}, slots);
    } catch (const Error&) {
      return false;
    }

    budget_ -= *size;
    const auto first = static_cast<Var>(function_.types.size());
    function_.types.resize(function_.types.size() + callee->types.size());
    Block body = callee->body;
    for_each_instruction(body, [&](Instruction& instruction) {
      if (variable_of(instruction) >= 0) instruction.constant = {};
      for (Var& var : instruction.inputs) var += first;
      for (Var& var : instruction.outputs) var += first;
      for (Block& inner : instruction.blocks) {
        for (Var& var : inner.parameters) var += first;
      }
      instruction.site =
          make_ref<Site>(instruction.site->source, instruction.site->span, instruction.site->function, call.site);
    });
    for (size_t i = 0; i < slots.size(); ++i) {
      const Var parameter = first + body.parameters[i];
      if (slots[i].as_int() >= 0) {
        substitution_.replace(parameter, static_cast<Var>(slots[i].as_int()));
      } else {
        const Value& fallback = callable->default_values()[-1 - slots[i].as_int()];
        add({.op = Op::Constant, .outputs = {parameter}, .site = call.site, .constant = fallback}, block);
      }
    }
    active_.push_back(callee->site.get());
    Instruction result = std::move(body.instructions.back());
    body.instructions.pop_back();
    for (Instruction& instruction : body.instructions) add(std::move(instruction), block);
    active_.pop_back();
    substitution_.apply(result);
    substitution_.replace(call.outputs[0], result.inputs[0]);
    Instruction* last = block.instructions.empty() ? nullptr : &block.instructions.back();
    if (last && last->outputs == result.inputs && can_name_variable(*last) && last->constant.is_none()) {
      last->constant = call.constant;
    }
    return true;
  }

  Function& function_;
  // the functions being inlined, identified by site since copies of a function share it
  std::vector<const Site*> active_;
  std::unordered_map<Var, Value> constants_;
  Substitution substitution_;
  size_t budget_ = kGrowthBudget;
};

}  // namespace

bool inline_calls(Function& function) {
  Inliner inliner(function);
  inliner.visit(function.body);
  return inliner.changed();
}

}  // namespace rl
