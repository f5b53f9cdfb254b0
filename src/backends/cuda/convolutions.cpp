// Convolutions and their gradients through cuDNN. Each of the three takes two of the images, the weight and the result
// (or their gradients), and gives the third.
#include "backends/cuda/dnn_graph.h"

namespace rl::cuda {
namespace {

// How cuDNN names the parts of one kind, and which of the step's addresses each has.
struct Roles {
  struct Part {
    int attribute;
    size_t address;
  };

  int operation;
  int alpha;
  int beta;
  int convolution;
  Part images;
  Part weight;
  Part result;
};

Roles roles_of(VendorCall::Kind kind) {
  using namespace dnn;
  switch (kind) {
    case VendorCall::InputGradient:
      return {kInputGradientOperation,   kInputGradientAlpha,       kInputGradientBeta,       kInputGradientConvolution,
              {kInputGradientImages, 2}, {kInputGradientWeight, 1}, {kInputGradientResult, 0}};
    case VendorCall::WeightGradient:
      return {kWeightGradientOperation,   kWeightGradientAlpha,       kWeightGradientBeta,
              kWeightGradientConvolution, {kWeightGradientImages, 1}, {kWeightGradientWeight, 2},
              {kWeightGradientResult, 0}};
    default:
      return {kForwardOperation,   kForwardAlpha,       kForwardBeta,       kForwardConvolution,
              {kForwardImages, 0}, {kForwardWeight, 1}, {kForwardResult, 2}};
  }
}

// cuDNN wants at least two spatial axes, so a line becomes an image of one row. `place` is where that axis goes.
Dims as_image(Dims dims, size_t place, int64_t value) {
  if (dims.size() == place + 1) dims.insert_at(place, value);
  return dims;
}

Descriptor describe(const ConvGeometry& geometry, DType dtype) {
  const Dims padding = as_image(geometry.padding, 0, 0);
  Descriptor convolution(dnn::kConvolution);
  convolution.set(dnn::kConvolutionType, dnn::kTypeForm, dnn_type_of(compute_type(dtype)))
      .set(dnn::kConvolutionMode, dnn::kConvolutionModeForm, dnn::kCrossCorrelation)
      .set(dnn::kConvolutionRank, Dims{std::ssize(padding)})
      .set(dnn::kConvolutionLowPadding, padding)
      .set(dnn::kConvolutionHighPadding, padding)
      .set(dnn::kConvolutionDilations, as_image(geometry.dilations, 0, 1))
      .set(dnn::kConvolutionStrides, as_image(geometry.strides, 0, 1));
  return convolution;
}

}  // namespace

Dims order_of_images(size_t rank, bool has_channels_last) {
  Dims order = all_axes(rank);
  if (has_channels_last) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

std::unique_ptr<VendorStep> make_convolution(Context& context, const Graph& graph, const Node& node,
                                             const Queue& queue) {
  const VendorCall& call = node.get<VendorCall>();
  const Roles roles = roles_of(call.kind);
  const Dims shapes[] = {
      graph[node.operands[0]].shape, graph[node.operands[1]].shape,
      permuted(node.shape, inverse_permutation(order_of_images(node.shape.size(), call.has_channels_last)))};
  DnnGraph work;
  Descriptor operation(roles.operation);
  for (const auto& [attribute, address] : {roles.images, roles.weight, roles.result}) {
    const Dims shape = as_image(shapes[address], 2, 1);
    const Dims order = order_of_images(shape.size(), call.has_channels_last);
    const Dims strides = permuted(contiguous_strides(permuted(shape, order)), inverse_permutation(order));
    operation.set(attribute, work.at(address, node.dtype, shape, strides).handle);
  }
  const int form = node.dtype == DType::Float64 ? dnn::kDoubleForm : dnn::kFloatForm;
  operation.set(roles.convolution, work.keep(describe(call.geometry, node.dtype)))
      .set_all(roles.alpha, form, 1, factor(true, node.dtype))
      .set_all(roles.beta, form, 1, factor(false, node.dtype));
  work.add_operation(std::move(operation));
  std::unique_ptr<VendorStep> step = std::move(work).build(
      context, {node.dtype != DType::Float32 || queue.allows_tf32_convolutions, queue.is_deterministic});
  if (!step) fail("cuDNN has no kernel for this convolution in {} on {}", node.dtype, context.device);
  return step;
}

}  // namespace rl::cuda
