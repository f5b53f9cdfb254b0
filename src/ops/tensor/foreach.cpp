// Operators over lists of tensors, as hand-written updates and averages of weights use them.
#include "ops/python/python.h"
#include "runtime/operator.h"

namespace rl {
namespace {

using Any = const Value&;

// Each other operand is a list with an item for each tensor, or one value for all. `keyword` names the last.
Value for_each(std::string_view name, Any self, const std::vector<Value>& operands, Symbol keyword = {}) {
  const std::vector<Value>& tensors = self.items();
  for (const Value& operand : operands) {
    if (operand.is_sequence() && operand.items().size() != tensors.size()) {
      fail("the lists must have the same length, but have {} and {}", tensors.size(), operand.items().size());
    }
  }
  const Operator& op = find_operator(format("aten::{}", name), {.method = true});
  const std::vector<Symbol> keywords(keyword ? 1 : 0, keyword);
  std::vector<Value> results;
  for (size_t i = 0; i < tensors.size(); ++i) {
    std::vector<Value> values{tensors[i]};
    for (const Value& operand : operands) values.push_back(operand.is_sequence() ? operand.items()[i] : operand);
    results.push_back(op.call({values, keywords}));
  }
  return op.is_in_place() ? self : Value::tuple(std::move(results));
}

#define RL_EACH(name, parameters, declared, ...)                                                                \
  {"_foreach_" name "(Any self" parameters ") -> Any", +[] declared { return for_each(name, x, __VA_ARGS__); }, \
   kImpure | kRepeatable}
#define RL_BOTH_FORMS(name, ...) RL_EACH(name, __VA_ARGS__), RL_EACH(name "_", __VA_ARGS__)

const PythonOperators operators{
    RL_BOTH_FORMS("add", ", Any other, *, Any alpha=1", (Any x, Any y, Any k), {y, k}, Symbol("alpha")),
    RL_BOTH_FORMS("sub", ", Any other, *, Any alpha=1", (Any x, Any y, Any k), {y, k}, Symbol("alpha")),
    RL_BOTH_FORMS("mul", ", Any other", (Any x, Any y), {y}),
    RL_BOTH_FORMS("div", ", Any other", (Any x, Any y), {y}),
    RL_BOTH_FORMS("lerp", ", Any tensors1, Any weight", (Any x, Any y, Any k), {y, k}),
    RL_BOTH_FORMS("sqrt", "", (Any x), {}),
    RL_EACH("copy_", ", Any src, bool non_blocking=False", (Any x, Any y, bool), {y}),
    RL_EACH("zero_", "", (Any x), {}),
};

}  // namespace
}  // namespace rl
