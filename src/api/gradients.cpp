// Gradients with respect to the tensors that a program passes in.

#include <unordered_set>

#include "api/access.h"
#include "autograd/backward.h"
#include "runtime/containers.h"
#include "runtime/operator.h"
#include "runtime/protocol.h"

namespace rushlight {
namespace {

using detail::Access;

Value call(std::string_view op, std::vector<rl::Value> arguments) {
  return Access::wrap<Value>(detail::run_on_engine([&] { return rl::find_operator(op).call({arguments}); }));
}

bool leads_to_leaf(const rl::Value& value, std::unordered_set<const rl::RefCounted*>& seen) {
  if (value.is_tensor()) {
    const rl::Tensor tensor = value.as_stored_tensor();
    return rl::is_tracked(tensor) && rl::can_reach_leaf(rl::edge_of(tensor));
  }
  if ((!value.is_sequence() && !value.is_dict()) || !seen.insert(value.identity()).second) return false;
  const rl::RecursionGuard guard;
  if (value.is_sequence()) {
    return std::ranges::any_of(value.items(), [&](const rl::Value& item) { return leads_to_leaf(item, seen); });
  }
  return std::ranges::any_of(value.as_dict().entries(),
                             [&](const auto& pair) { return leads_to_leaf(pair.second, seen); });
}

}  // namespace

bool detail::can_be_differentiated(std::span<const rl::Value> arguments) {
  std::unordered_set<const rl::RefCounted*> seen;
  return std::ranges::any_of(arguments, [&](const rl::Value& value) { return leads_to_leaf(value, seen); });
}

const Tensor& Tensor::requires_grad_(bool on) const {
  call("aten::requires_grad_", {Access::unwrap(*this), on});
  return *this;
}

bool Tensor::requires_grad() const {
  return detail::guarded([&] { return Access::unwrap(*this).as_any_tensor().requires_grad(); });
}

Tensor Tensor::detach() const { return call("aten::detach", {Access::unwrap(*this)}).to_tensor(); }

std::optional<Tensor> Tensor::grad() const {
  const Value gradient = call("attribute::grad", {Access::unwrap(*this)});
  return gradient.kind() == Value::Kind::None ? std::nullopt : std::optional(gradient.to_tensor());
}

std::vector<Tensor> grad(const Tensor& output, const std::vector<Tensor>& inputs, const GradOptions& options) {
  if (!options.weights && (output.dtype() == DType::Complex64 || output.dtype() == DType::Complex128)) {
    throw Error("RuntimeError", "the gradient of a complex output needs weights");
  }
  if (inputs.empty()) return {};
  const Value weights = options.weights ? *options.weights : call("aten::ones_like", {Access::unwrap(output)});
  const Value wanted = Value::tuple({inputs.begin(), inputs.end()});
  const Value found = call(
      "aten::grad", {Access::unwrap(output), Access::unwrap(wanted), Access::unwrap(weights), options.retain_graph});
  std::vector<Tensor> gradients;
  for (const Value& gradient : found.items()) gradients.push_back(gradient.to_tensor().contiguous());
  return gradients;
}

}  // namespace rushlight
