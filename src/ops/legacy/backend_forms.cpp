// What PyTorch's optimizers for XNNPACK, MKL-DNN and cuDNN put into an archive. The planner does its own packing and
// fusion, so each is the plain operator on plain tensors.
#include "ops/python/python.h"

namespace rl {
namespace {

using Values = std::vector<Value>;

// The arguments that the weights were packed with. An archive holds them as the state of an object.
Values unpacked(const Value& context, size_t count) {
  const Value state = context.is_tuple() ? context : get_attribute(context, Symbol("state"));
  if (state.items().size() != count) fail("these packed weights belong to another kind of layer");
  return state.items();
}

Value pack(Rest arguments, size_t required) {
  Values state(arguments.begin(), arguments.end());
  state.resize(std::max(state.size(), required));
  return Value::tuple(std::move(state));
}

// The state ends with the bounds of the result, and what comes before them follows the input.
Value run_clamped(std::string_view op, const Value& x, Values state) {
  const Value low = state[state.size() - 2];
  const Value high = state.back();
  state.resize(state.size() - 2);
  state.insert(state.begin(), x);
  const Value result = call_operator(op, std::move(state));
  return low.is_none() && high.is_none() ? result : call_operator("aten::clamp", {result, low, high});
}

Value run_transposed(const Value& x, const Value& context) {
  Values state = unpacked(context, 9);
  std::swap(state[5], state[6]);  // the operator takes the groups before the dilation
  return run_clamped("aten::conv_transpose2d", x, std::move(state));
}

Value convolve(const Value& x, const Tensor& weight, const Value& bias, const Value& stride, const Value& padding,
               const Value& dilation, const Value& groups) {
  if (weight.rank() < 3 || weight.rank() > 5) fail("convolution: weight {} needs 3 to 5 dimensions", weight.sizes());
  return call_operator(format("aten::conv{}d", weight.rank() - 2),
                       {x, weight, bias, stride, padding, dilation, groups});
}

Value add_relu(const Value& x, const Value& other, const Value& alpha) {
  Values values{x, other, alpha.is_none() ? Value(1) : alpha};
  const Symbol keyword("alpha");
  return call_operator("aten::relu", {find_operator("aten::add").call({values, {&keyword, 1}})});
}

Value converted(const Value& x, const Value& dtype) { return call_operator("aten::to", {x, dtype}); }

const Operators operators{
    {"prepacked::linear_clamp_prepack(...) -> Any", +[](Rest arguments) { return pack(arguments, 4); }},
    {"prepacked::conv2d_clamp_prepack(...) -> Any", +[](Rest arguments) { return pack(arguments, 8); }},
    {"prepacked::conv2d_transpose_clamp_prepack(...) -> Any", +[](Rest arguments) { return pack(arguments, 9); }},
    {"prepacked::linear_clamp_run(Tensor X, Any W_prepack) -> Tensor",
     +[](const Value& x, const Value& context) { return run_clamped("aten::linear", x, unpacked(context, 4)); }},
    {"prepacked::conv2d_clamp_run(Tensor X, Any W_prepack) -> Tensor",
     +[](const Value& x, const Value& context) { return run_clamped("aten::conv2d", x, unpacked(context, 8)); }},
    {"prepacked::conv2d_transpose_clamp_run(Tensor X, Any W_prepack) -> Tensor", run_transposed},
    {"script::_add_relu(Tensor self, Operand other, Scalar alpha=1) -> Tensor", add_relu},

    {"script::to_mkldnn(Tensor self, ScalarType? dtype=None) -> Tensor", converted},
    {"script::to_dense(Tensor self, ScalarType? dtype=None, *, bool? masked_grad=None) -> Tensor", converted},
    {"script::mkldnn_reorder_conv2d_weight(Tensor self, ...) -> Tensor", +[](const Value& weight) { return weight; }},
    {"script::mkldnn_reorder_conv3d_weight(Tensor self, ...) -> Tensor", +[](const Value& weight) { return weight; }},
    {"script::mkldnn_linear(Tensor self, Tensor weight, Tensor? bias=None) -> Tensor",
     +[](const Value& x, const Value& weight, const Value& bias) {
       return call_operator("aten::linear", {x, weight, bias});
     }},
    {"script::mkldnn_convolution(Tensor self, Tensor weight, Tensor? bias, int[] padding, int[] stride, "
     "int[] dilation, int groups) -> Tensor",
     +[](const Value& x, const Tensor& weight, const Value& bias, const Value& padding, const Value& stride,
         const Value& dilation,
         const Value& groups) { return convolve(x, weight, bias, stride, padding, dilation, groups); }},

    {"script::cudnn_convolution_relu(Tensor self, Tensor weight, Tensor? bias, int[] stride, int[] padding, "
     "int[] dilation, int groups) -> Tensor",
     +[](const Value& x, const Tensor& weight, const Value& bias, const Value& stride, const Value& padding,
         const Value& dilation, const Value& groups) {
       return call_operator("aten::relu", {convolve(x, weight, bias, stride, padding, dilation, groups)});
     }},
    {"script::cudnn_convolution_add_relu(Tensor self, Tensor weight, Tensor z, Scalar? alpha, Tensor? bias, "
     "int[] stride, int[] padding, int[] dilation, int groups) -> Tensor",
     +[](const Value& x, const Tensor& weight, const Value& other, const Value& alpha, const Value& bias,
         const Value& stride, const Value& padding, const Value& dilation, const Value& groups) {
       return add_relu(convolve(x, weight, bias, stride, padding, dilation, groups), other, alpha);
     }},
};

}  // namespace
}  // namespace rl
