// Convolutions and their gradients through cuDNN. Each of the three takes two of the images, the weight and the result
// (or their gradients), and gives the third.
#include "backends/cuda/vendor_step.h"

namespace rl::cuda {
namespace {

int type_code(DType dtype) {
  switch (dtype) {
    case DType::Float16: return dnn::kFloat16;
    case DType::BFloat16: return dnn::kBFloat16;
    case DType::Float32: return dnn::kFloat32;
    default: return dnn::kFloat64;
  }
}

// cuDNN wants at least two spatial axes, so a line becomes an image of one row. `place` is where that axis goes.
Dims as_image(Dims dims, size_t place, int64_t value) {
  if (dims.size() == place + 1) dims.insert_at(place, value);
  return dims;
}

std::vector<int> narrow(const Dims& dims) { return {dims.begin(), dims.end()}; }

// Of a row-major array, or of one whose channels lie last.
Owned describe_images(DType dtype, const Dims& given, bool has_channels_last) {
  const Dims shape = as_image(given, 2, 1);
  const Dims order = has_channels_last ? Dims{0, 2, 3, 1} : all_axes(shape.size());
  const Dims strides = permuted(contiguous_strides(permuted(shape, order)), inverse_permutation(order));
  Owned images = make_owned(cudnn().cudnnCreateTensorDescriptor, cudnn().cudnnDestroyTensorDescriptor);
  cudnn().cudnnSetTensorNdDescriptor(images.get(), type_code(dtype), static_cast<int>(shape.size()),
                                     narrow(shape).data(), narrow(strides).data());
  return images;
}

Owned describe_weight(DType dtype, const Dims& given, bool has_channels_last) {
  const Dims shape = as_image(given, 2, 1);
  Owned weight = make_owned(cudnn().cudnnCreateFilterDescriptor, cudnn().cudnnDestroyFilterDescriptor);
  cudnn().cudnnSetFilterNdDescriptor(weight.get(), type_code(dtype),
                                     has_channels_last ? dnn::kChannelsLast : dnn::kChannelsFirst,
                                     static_cast<int>(shape.size()), narrow(shape).data());
  return weight;
}

// For float32, the default allows TF32.
int allowed_math(DType dtype, const Queue& queue) {
  if (is_half(dtype)) return dnn::kTensorCores;
  return dtype == DType::Float32 && !queue.allows_tf32_convolutions ? dnn::kNoTensorCores : dnn::kDefaultMath;
}

Owned describe_convolution(DType dtype, const ConvGeometry& geometry, int math) {
  const Dnn& api = cudnn();
  Owned convolution = make_owned(api.cudnnCreateConvolutionDescriptor, api.cudnnDestroyConvolutionDescriptor);
  const std::vector<int> padding = narrow(as_image(geometry.padding, 0, 0));
  api.cudnnSetConvolutionNdDescriptor(convolution.get(), static_cast<int>(padding.size()), padding.data(),
                                      narrow(as_image(geometry.strides, 0, 1)).data(),
                                      narrow(as_image(geometry.dilations, 0, 1)).data(), dnn::kCrossCorrelation,
                                      type_code(compute_type(dtype)));
  api.cudnnSetConvolutionGroupCount(convolution.get(), static_cast<int>(geometry.groups));
  api.cudnnSetConvolutionMathType(convolution.get(), math);
  return convolution;
}

struct Functions {
  decltype(Dnn::cudnnGetConvolutionForwardAlgorithm) rank;
  decltype(Dnn::cudnnGetConvolutionForwardWorkspaceSize) measure;
  decltype(Dnn::cudnnConvolutionForward) run;
};

Functions functions_for(VendorCall::Kind kind) {
  const Dnn& api = cudnn();
  switch (kind) {
    case VendorCall::InputGradient:
      return {api.cudnnGetConvolutionBackwardDataAlgorithm, api.cudnnGetConvolutionBackwardDataWorkspaceSize,
              api.cudnnConvolutionBackwardData};
    case VendorCall::WeightGradient:
      return {api.cudnnGetConvolutionBackwardFilterAlgorithm, api.cudnnGetConvolutionBackwardFilterWorkspaceSize,
              api.cudnnConvolutionBackwardFilter};
    default:
      return {api.cudnnGetConvolutionForwardAlgorithm, api.cudnnGetConvolutionForwardWorkspaceSize,
              api.cudnnConvolutionForward};
  }
}

class Convolution final : public VendorStep {
 public:
  Convolution(Context& context, const Graph& graph, const Node& node, const Queue& queue)
      : context_(context),
        dtype_(node.dtype),
        call_(node.get<VendorCall>()),
        functions_(functions_for(call_.kind)),
        first_(describe(graph[node.operands[swaps()]].shape, call_.kind == VendorCall::InputGradient)),
        second_(describe(graph[node.operands[!swaps()]].shape, call_.kind == VendorCall::Convolution)),
        result_(describe(call_.has_channels_last ? permuted(node.shape, {0, 3, 1, 2}) : node.shape,
                         call_.kind == VendorCall::WeightGradient)),
        convolution_(describe_convolution(dtype_, call_.geometry, allowed_math(dtype_, queue))) {
    choose_algorithm(queue);
  }

  void enqueue(std::span<const int64_t> addresses, Handle stream) override {
    cudnn().cudnnSetStream(context_.dnn(), stream);
    functions_.run(context_.dnn(), factor(true, dtype_), first_.get(), as_pointer(addresses[swaps()]), second_.get(),
                   as_pointer(addresses[!swaps()]), convolution_.get(), algorithm_, as_pointer(addresses[3]),
                   workspace_bytes, factor(false, dtype_), result_.get(), as_pointer(addresses[2]));
  }

 private:
  // cuDNN takes a gradient second.
  bool swaps() const { return call_.kind != VendorCall::Convolution; }

  Owned describe(const Dims& shape, bool is_weight) const {
    return (is_weight ? describe_weight : describe_images)(dtype_, shape, call_.has_channels_last);
  }

  // The best by cuDNN's own estimate. Each comes with the kind of arithmetic that it must be run with. One that needs a
  // huge workspace, as FFTs may, is the last resort.
  void choose_algorithm(const Queue& queue) {
    constexpr int kMostCandidates = 32;
    constexpr size_t kLargeWorkspace = size_t{1} << 30;
    dnn::Performance candidates[kMostCandidates] = {};
    int count = 0;
    functions_.rank(context_.dnn(), first_.get(), second_.get(), convolution_.get(), result_.get(), kMostCandidates,
                    &count, candidates);
    const bool is_exact = allowed_math(dtype_, queue) == dnn::kNoTensorCores;
    size_t least = SIZE_MAX;
    int chosen_math = 0;
    for (const dnn::Performance& candidate : std::span(candidates, count)) {
      const int math = is_exact ? dnn::kNoTensorCores : candidate.math;
      if (candidate.status != 0 || (queue.is_deterministic && candidate.determinism != dnn::kDeterministic) ||
          (math == dnn::kTensorCoresInFloat16 && !is_half(dtype_))) {
        continue;
      }
      cudnn().cudnnSetConvolutionMathType(convolution_.get(), math);
      size_t bytes = 0;
      const int status = functions_.measure.attempt(context_.dnn(), first_.get(), second_.get(), convolution_.get(),
                                                    result_.get(), candidate.algorithm, &bytes);
      if (status != 0 || bytes >= least) continue;
      std::tie(least, algorithm_, chosen_math) = std::tie(bytes, candidate.algorithm, math);
      if (bytes <= kLargeWorkspace) break;
    }
    if (least == SIZE_MAX) fail("cuDNN has no kernel for this convolution in {} on {}", dtype_, context_.device);
    cudnn().cudnnSetConvolutionMathType(convolution_.get(), chosen_math);
    workspace_bytes = static_cast<int64_t>(least);
  }

  Context& context_;
  DType dtype_;
  VendorCall call_;
  Functions functions_;
  Owned first_;
  Owned second_;
  Owned result_;
  Owned convolution_;
  int algorithm_ = 0;
};

}  // namespace

std::unique_ptr<VendorStep> make_convolution(Context& context, const Graph& graph, const Node& node,
                                             const Queue& queue) {
  return std::make_unique<Convolution>(context, graph, node, queue);
}

}  // namespace rl::cuda
