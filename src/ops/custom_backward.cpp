// The results of a torch.autograd.Function, whose `forward` has run with gradients off.
#include "ir/host.h"
#include "ops/python.h"

namespace rl {
namespace {

bool is_listed(const Value& context, const char* list, const Value& tensor) {
  const std::optional<Value> marked = find_attribute(context, Symbol(list));
  return marked && std::ranges::any_of(marked->items(), [&](const Value& item) { return item.is(tensor); });
}

Value joined(const Value& output, const Value& context) {
  if (!output.is_tensor()) return output;
  const Tensor tensor = output.as_tensor();
  const bool differentiable = is_floating(tensor.dtype()) && !is_listed(context, "non_differentiable", output);
  if (is_listed(context, "dirty_tensors", output)) {
    tensor.storage().holds_grad |= differentiable;
    return output;
  }
  if (!differentiable) return call_operator("aten::detach", {output});
  // A view of an input would reach PyTorch as one, and take a view's gradient.
  const Value copy = call_operator("aten::clone", {output});
  copy.as_tensor().impl()->requires_grad = true;
  return copy;
}

Value with_backward(const Value& result, const Value& /*backward*/, const Value& context, const Value& inputs) {
  const auto requires_grad = [](const Value& input) { return input.is_tensor() && input.as_tensor().requires_grad(); };
  if (!Context::current().grad_enabled || std::ranges::none_of(inputs.items(), requires_grad)) return result;
  if (!result.is_tuple()) return joined(result, context);
  std::vector<Value> outputs;
  for (const Value& output : result.items()) outputs.push_back(joined(output, context));
  return Value::tuple(std::move(outputs), result.as_tuple().type);
}

const PythonOperators operators{
    {"prim::with_backward(Any result, Any backward, Any ctx, Any[] inputs) -> Any", with_backward, kImpure},
};

}  // namespace
}  // namespace rl
