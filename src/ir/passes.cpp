#include "ir/passes.h"

#include <mutex>
#include <unordered_map>

#include "base/options.h"
#include "runtime/operator.h"

namespace rl {
namespace {

constexpr struct {
  const char* name;
  bool (*run)(Function&);
} kPipeline[] = {
    {"inline", inline_calls},
    {"fold_constants", fold_constants},
    {"common_subexpressions", merge_common_subexpressions},
    {"dead_code", remove_dead_code},
};

// Counts by name, so that one module's `forward` does not overwrite another's dumps.
int next_step(Symbol name) {
  static std::mutex mutex;
  static std::unordered_map<Symbol, int> steps;
  const std::lock_guard lock(mutex);
  return steps[name]++;
}

}  // namespace

void optimize(Function& function) {
  const Options& options = Options::current();
  const auto dump_step = [&](const char* when, const char* pass) {
    if (options.dumps()) {
      options.dump(format("{}_{:02}_{}{}.ir", function.name, next_step(function.name), when, pass), to_text(function));
    }
  };
  for (const auto& [name, run] : kPipeline) {
    dump_step("before_", name);
    if (run(function)) infer_types(function);
    verify(function, name);
    dump_step("after_", name);
  }
}

Effects effects_of(const Function& function, const Instruction& instruction) {
  if (instruction.op == Op::Constant) return {Type::of(instruction.constant), true, true};
  if (instruction.op == Op::Closure) return {{}, false, true};
  if (!instruction.target || !instruction.keywords.empty()) return {};
  std::vector<Type> types;
  types.reserve(instruction.inputs.size());
  for (const Var input : instruction.inputs) types.push_back(function.types[input]);
  // A method call or an attribute is known to resolve to `target` only if the receiver is a tensor or a string.
  if (instruction.op != Op::Operator && types[0].kind != Type::Kind::Tensor && types[0].kind != Type::Kind::Str) {
    return {};
  }
  Operator::Summary summary = instruction.target->summarize(types);
  const bool is_pure = summary.pure && std::ranges::all_of(types, &Type::is_immutable);
  if (instruction.target->name() == "prim::TupleConstruct") summary.result = Type(Type::Kind::Tuple, std::move(types));
  return {std::move(summary.result), is_pure, summary.total};
}

void Substitution::replace(Var from, Var to) {
  while (replacements_.size() <= static_cast<size_t>(from)) {
    replacements_.push_back(static_cast<Var>(replacements_.size()));
  }
  replacements_[from] = to;
}

void Substitution::apply(Instruction& instruction) const {
  for (Var& input : instruction.inputs) {
    if (static_cast<size_t>(input) < replacements_.size()) input = replacements_[input];
  }
}

}  // namespace rl
