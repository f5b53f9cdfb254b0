// cuDNN's convolutions, with the rules that its documentation gives for their arguments.
#include <algorithm>

#include "arrays.h"
#include "nvidia.h"

using namespace simulator;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name): NVIDIA's names
struct cudnnContext {
  cudaStream_t stream = nullptr;
};
struct cudnnTensorStruct : Array {};
struct cudnnFilterStruct : Array {};
struct cudnnConvolutionStruct {
  std::vector<int> padding;
  std::vector<int> strides;
  std::vector<int> dilations;
  cudnnDataType_t compute = CUDNN_DATA_FLOAT;
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

namespace {

constexpr size_t kWorkspace = 1000;

enum Part : uint8_t { kImages, kWeight, kResult };

// Any two parts give the third.
struct Convolution {
  void check() const {
    const auto& [x, w, y] = parts;
    const size_t rank = geometry.strides.size() + 2;
    require(x.sizes.size() == rank && w.sizes.size() == rank && y.sizes.size() == rank, "the ranks differ");
    require(x.element == w.element && x.element == y.element, "the types differ");
    require(x.element != Element::BFloat16 || Gpu::get().numbers["capability"] >= 80, "bfloat16 needs a newer GPU");
    require(geometry.compute == (x.element == Element::Float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT),
            "the sums have the wrong type");
    require(x.sizes[0] == y.sizes[0] && x.sizes[1] == w.sizes[1] * geometry.groups && y.sizes[1] == w.sizes[0] &&
                w.sizes[0] % geometry.groups == 0,
            "the channels do not fit together");
    for (size_t axis = 0; axis + 2 < rank; ++axis) {
      const int64_t room = x.sizes[axis + 2] + 2 * int64_t{geometry.padding[axis]} -
                           (w.sizes[axis + 2] - 1) * geometry.dilations[axis] - 1;
      require(room >= 0 && y.sizes[axis + 2] == room / geometry.strides[axis] + 1, "the result has the wrong size");
    }
  }

  int64_t area(Part part) const {
    return static_cast<int64_t>(parts[part].count()) / parts[part].sizes[0] / parts[part].sizes[1];
  }

  // Each pair of a pixel of the images and one of the result that a tap joins.
  std::vector<std::pair<int64_t, int64_t>> joined_by(int64_t tap) const {
    std::vector<std::pair<int64_t, int64_t>> pairs{{0, 0}};
    int64_t later_taps = area(kWeight);
    for (size_t axis = 0; axis < geometry.strides.size(); ++axis) {
      const auto size = [&](Part part) { return parts[part].sizes[axis + 2]; };
      later_taps /= size(kWeight);
      const int64_t shift = tap / later_taps % size(kWeight) * geometry.dilations[axis] - geometry.padding[axis];
      for (const auto& [from, to] : std::exchange(pairs, {})) {
        for (int64_t out = 0; out < size(kResult); ++out) {
          const int64_t in = out * geometry.strides[axis] + shift;
          if (in >= 0 && in < size(kImages)) pairs.emplace_back(from * size(kImages) + in, to * size(kResult) + out);
        }
      }
    }
    return pairs;
  }

  void compute(std::array<std::vector<double>, 3>& values, Part wanted) const {
    const int64_t filters = parts[kWeight].sizes[0];
    const int64_t channels = parts[kWeight].sizes[1];
    const int64_t areas[] = {area(kImages), area(kWeight), area(kResult)};
    for (int64_t tap = 0; tap < areas[kWeight]; ++tap) {
      const auto pairs = joined_by(tap);
      for (int64_t plane = 0; !pairs.empty() && plane < parts[kResult].sizes[0] * filters; ++plane) {
        const int64_t filter = plane % filters;
        const int64_t first =
            plane / filters * parts[kImages].sizes[1] + filter / (filters / geometry.groups) * channels;
        for (int64_t channel = 0; channel < channels; ++channel) {
          double* const x = &values[kImages][(first + channel) * areas[kImages]];
          double& w = values[kWeight][(filter * channels + channel) * areas[kWeight] + tap];
          double* const y = &values[kResult][plane * areas[kResult]];
          for (const auto& [in, out] : pairs) {
            wanted == kResult ? y[out] += x[in] * w : wanted == kImages ? x[in] += y[out]* w : w += x[in] * y[out];
          }
        }
      }
    }
  }

  std::array<Array, 3> parts;
  cudnnConvolutionStruct geometry;
};

template <class Body>
cudnnStatus_t served(const Body& body) {
  return serve(CUDNN_STATUS_BAD_PARAM, [&](Gpu& gpu) { body(gpu); });
}

template <class Own>
cudnnStatus_t create(Own** handle) {
  *handle = new Own;
  return CUDNN_STATUS_SUCCESS;
}

template <class Own>
cudnnStatus_t destroy(Own* handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

Array described(cudnnDataType_t type, int rank, const int* sizes) {
  require(rank == 4 || rank == 5, "a convolution's arrays have 4 or 5 dimensions");
  require(
      type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_DOUBLE || type == CUDNN_DATA_HALF || type == CUDNN_DATA_BFLOAT16,
      "not a floating type");
  require(std::all_of(sizes, sizes + rank, [](int size) { return size > 0; }), "sizes are positive");
  const Element element = type == CUDNN_DATA_FLOAT    ? Element::Float32
                          : type == CUDNN_DATA_DOUBLE ? Element::Float64
                          : type == CUDNN_DATA_HALF   ? Element::Float16
                                                      : Element::BFloat16;
  return {element, {sizes, sizes + rank}, std::vector<int64_t>(rank)};
}

// The first that it offers is not supported, and the second is not deterministic.
template <class Performance>
cudnnStatus_t rank(const Convolution& convolution, int wanted, int* count, Performance* results) {
  return served([&](Gpu& /*gpu*/) {
    convolution.check();
    *count = std::min(wanted, 3);
    for (int i = 0; i < *count; ++i) {
      results[i] = {static_cast<decltype(Performance::algo)>(i),
                    i == 0 ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS,
                    -1,
                    0,
                    i == 2 ? CUDNN_DETERMINISTIC : CUDNN_NON_DETERMINISTIC,
                    CUDNN_DEFAULT_MATH,
                    {}};
    }
  });
}

cudnnStatus_t measure(const Convolution& convolution, size_t* size) {
  *size = kWorkspace;
  return served([&](Gpu& /*gpu*/) { convolution.check(); });
}

cudnnStatus_t enqueue(cudnnHandle_t handle, const Convolution& convolution, Part wanted,
                      std::array<const void*, 3> data, const void* alpha, const void* beta, int algorithm,
                      void* workspace, size_t workspace_size) {
  return served([&](Gpu& gpu) {
    require_context();
    convolution.check();
    const Element element = convolution.parts[0].element;
    require(algorithm > 0 && workspace_size >= kWorkspace, "the algorithm is not supported, or lacks its workspace");
    require(factor_at(alpha, element) == 1 && factor_at(beta, element) == 0,
            "the simulator lacks other factors than 1 and 0");
    gpu.numbers["launches"] += !gpu.stream(handle->stream).captured;
    gpu.enqueue(handle->stream, [=] {
      ++Gpu::get().numbers["convolutions"];
      const bool in_tf32 = element == Element::Float32 && convolution.geometry.math != CUDNN_FMA_MATH;
      std::array<std::vector<double>, 3> values;
      for (const Part part : {kImages, kWeight, kResult}) {
        const Array& array = convolution.parts[part];
        values[part] = part == wanted ? std::vector<double>(array.count()) : array.load(data[part], in_tf32);
      }
      if (!Gpu::get().numbers["libraries_give_zeros"]) convolution.compute(values, wanted);
      use_workspace(workspace, workspace_size, 128);
      convolution.parts[wanted].store(const_cast<void*>(data[wanted]), values[wanted]);
    });
  });
}

}  // namespace

const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return Gpu::get().last_fault.c_str(); }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) { return create(handle); }
cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* images) { return create(images); }
cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* weight) { return create(weight); }
cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* geometry) { return create(geometry); }
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t images) { return destroy(images); }
cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t weight) { return destroy(weight); }
cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t geometry) { return destroy(geometry); }

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return served([&](Gpu& /*gpu*/) { handle->stream = stream; });
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t images, cudnnDataType_t type, int rank,
                                         const int sizes[], const int strides[]) {
  return served([&](Gpu& /*gpu*/) {
    *images = {described(type, rank, sizes)};
    require(std::all_of(strides, strides + rank, [](int stride) { return stride > 0; }), "strides are positive");
    images->strides.assign(strides, strides + rank);
  });
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t weight, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int rank, const int sizes[]) {
  return served([&](Gpu& /*gpu*/) {
    *weight = {described(type, rank, sizes)};
    const bool has_channels_last = format == CUDNN_TENSOR_NHWC;
    int64_t stride = has_channels_last ? sizes[1] : 1;
    for (int axis = rank; axis-- > 0;) {
      weight->strides[axis] = axis == 1 && has_channels_last ? 1 : std::exchange(stride, stride * sizes[axis]);
    }
  });
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t geometry, int rank, const int padding[],
                                              const int strides[], const int dilations[], cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute) {
  return served([&](Gpu& /*gpu*/) {
    require(mode == CUDNN_CROSS_CORRELATION, "the simulator does not flip a weight");
    for (int i = 0; i < rank; ++i) {
      require(padding[i] >= 0 && strides[i] > 0 && dilations[i] > 0, "an impossible geometry");
    }
    *geometry = {{padding, padding + rank}, {strides, strides + rank}, {dilations, dilations + rank}, compute};
  });
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t geometry, int groups) {
  return served([&](Gpu& /*gpu*/) { geometry->groups = groups; });
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t geometry, cudnnMathType_t math) {
  return served([&](Gpu& /*gpu*/) { geometry->math = math; });
}

// The three kinds differ in the order of their parts, which are named x, w and y.
#define SIMULATOR_CONVOLUTION(kind, brief, wanted, First, first, Second, second, Third, third)                    \
  cudnnStatus_t cudnnGetConvolution##kind##Algorithm_v7(                                                          \
      cudnnHandle_t, cudnn##First##Descriptor_t first, cudnn##Second##Descriptor_t second,                        \
      cudnnConvolutionDescriptor_t geometry, cudnn##Third##Descriptor_t third, int most, int* count,              \
      cudnnConvolution##brief##AlgoPerf_t* results) {                                                             \
    return rank({{*x, *w, *y}, *geometry}, most, count, results);                                                 \
  }                                                                                                               \
  cudnnStatus_t cudnnGetConvolution##kind##WorkspaceSize(                                                         \
      cudnnHandle_t, cudnn##First##Descriptor_t first, cudnn##Second##Descriptor_t second,                        \
      cudnnConvolutionDescriptor_t geometry, cudnn##Third##Descriptor_t third, cudnnConvolution##brief##Algo_t,   \
      size_t* size) {                                                                                             \
    return measure({{*x, *w, *y}, *geometry}, size);                                                              \
  }                                                                                                               \
  cudnnStatus_t cudnnConvolution##kind(cudnnHandle_t handle, const void* alpha, cudnn##First##Descriptor_t first, \
                                       const void* first##_data, cudnn##Second##Descriptor_t second,              \
                                       const void* second##_data, cudnnConvolutionDescriptor_t geometry,          \
                                       cudnnConvolution##brief##Algo_t algorithm, void* workspace, size_t size,   \
                                       const void* beta, cudnn##Third##Descriptor_t third, void* third##_data) {  \
    return enqueue(handle, {{*x, *w, *y}, *geometry}, wanted, {x_data, w_data, y_data}, alpha, beta, algorithm,   \
                   workspace, size);                                                                              \
  }

SIMULATOR_CONVOLUTION(Forward, Fwd, kResult, Tensor, x, Filter, w, Tensor, y)
SIMULATOR_CONVOLUTION(BackwardData, BwdData, kImages, Filter, w, Tensor, y, Tensor, x)
SIMULATOR_CONVOLUTION(BackwardFilter, BwdFilter, kWeight, Tensor, x, Tensor, y, Filter, w)
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
