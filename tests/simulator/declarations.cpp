// Checks, as it compiles, that backends/cuda/api.h agrees with NVIDIA's headers.
#include <string_view>
#include <type_traits>
#include <utility>

#include "backends/cuda/api.h"
#include "nvidia.h"

namespace {

using namespace rl::cuda;

// Whether a value is passed in the same way, and a pointer that we write through leads to as much memory.
template <class Ours, class Theirs>
consteval bool agrees() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using Target = std::remove_pointer_t<Ours>;
    using Their = std::remove_pointer_t<Theirs>;
    if constexpr (std::is_void_v<Target>) {
      return !std::is_const_v<Target> || std::is_const_v<Their>;
    } else {
      return sizeof(Target) == sizeof(Their) && alignof(Target) == alignof(Their) &&
             std::is_const_v<Target> == std::is_const_v<Their> &&
             std::is_floating_point_v<Target> == std::is_floating_point_v<Their>;
    }
  } else {
    return std::is_integral_v<Ours> && (std::is_integral_v<Theirs> || std::is_enum_v<Theirs>) &&
           sizeof(Ours) == sizeof(Theirs);
  }
}

template <class... Ours, class Status, class... Theirs>
consteval bool agrees(int (* /*ours*/)(Ours...), Status (* /*theirs*/)(Theirs...)) {
  return agrees<int, Status>() && (agrees<Ours, Theirs>() && ...);
}

// The header's macros give the version of each of the driver's functions that its declaration stands for.
#define TEXT_OF(name) #name
#define CHECK_TYPES(name, suffix, ...) static_assert(agrees(static_cast<int (*)(__VA_ARGS__)>(nullptr), name##suffix));
#define CHECK_VERSION(name, suffix, ...) \
  static_assert(std::string_view(TEXT_OF(name)) == #name #suffix || std::string_view(#name) == "cuEventElapsedTime");
RL_DRIVER_FUNCTIONS(CHECK_TYPES)
RL_DRIVER_FUNCTIONS(CHECK_VERSION)
RL_BLAS_FUNCTIONS(CHECK_TYPES)
RL_DNN_FUNCTIONS(CHECK_TYPES)

#define SAME(ours, theirs) static_assert(static_cast<int64_t>(ours) == static_cast<int64_t>(theirs))
#define SAME_FIELD(Ours, our_field, Theirs, their_field)          \
  SAME(offsetof(Ours, our_field), offsetof(Theirs, their_field)); \
  SAME(sizeof(Ours), sizeof(Theirs))

SAME_FIELD(KernelNode, grid, CUDA_KERNEL_NODE_PARAMS, gridDimX);
SAME_FIELD(KernelNode, block, CUDA_KERNEL_NODE_PARAMS, blockDimX);
SAME_FIELD(KernelNode, shared_bytes, CUDA_KERNEL_NODE_PARAMS, sharedMemBytes);
SAME_FIELD(KernelNode, parameters, CUDA_KERNEL_NODE_PARAMS, kernelParams);
SAME_FIELD(KernelNode, context, CUDA_KERNEL_NODE_PARAMS, ctx);
SAME(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
SAME(kNotReady, CUDA_ERROR_NOT_READY);
SAME(kPortableAndMapped, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
SAME(kNoDevice, CUDA_ERROR_NO_DEVICE);
SAME(kMajorCapability, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME(kMinorCapability, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
SAME(kNonBlockingStream, CU_STREAM_NON_BLOCKING);
SAME(kRelaxedCapture, CU_STREAM_CAPTURE_MODE_RELAXED);

SAME_FIELD(blas::Heuristic, workspace_bytes, cublasLtMatmulHeuristicResult_t, workspaceSize);
SAME_FIELD(blas::Heuristic, status, cublasLtMatmulHeuristicResult_t, state);
SAME(blas::kFloat32, CUDA_R_32F);
SAME(blas::kFloat64, CUDA_R_64F);
SAME(blas::kFloat16, CUDA_R_16F);
SAME(blas::kBFloat16, CUDA_R_16BF);
SAME(blas::kInFloat32, CUBLAS_COMPUTE_32F);
SAME(blas::kInFloat64, CUBLAS_COMPUTE_64F);
SAME(blas::kInTf32, CUBLAS_COMPUTE_32F_FAST_TF32);
SAME(blas::kTransposesA, CUBLASLT_MATMUL_DESC_TRANSA);
SAME(blas::kTransposesB, CUBLASLT_MATMUL_DESC_TRANSB);
SAME(true, CUBLAS_OP_T);
SAME(blas::kEpilogue, CUBLASLT_MATMUL_DESC_EPILOGUE);
SAME(blas::kBiasAddress, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
SAME(blas::kBatchCount, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
SAME(blas::kBatchStride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
SAME(blas::kMostWorkspace, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
SAME(blas::kReductionSchemes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
SAME(blas::kAlignmentOfA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
SAME(blas::kAlignmentOfA + 3, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
SAME(blas::kBiasEpilogue, CUBLASLT_EPILOGUE_BIAS);
SAME(blas::kReducesInComputeType, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
SAME(blas::kAllocationFailed, CUBLAS_STATUS_ALLOC_FAILED);

#define SAME_DESCRIPTOR(ours, value, theirs) SAME(dnn::ours, CUDNN_BACKEND_##theirs##_DESCRIPTOR);
#define SAME_ATTRIBUTE(ours, value, theirs) SAME(dnn::ours, CUDNN_ATTR_##theirs);
#define SAME_FORM(ours, value, theirs) SAME(dnn::ours, CUDNN_TYPE_##theirs);
#define SAME_VALUE(ours, value, theirs) SAME(dnn::ours, CUDNN_##theirs);
RL_DNN_DESCRIPTORS(SAME_DESCRIPTOR)
RL_DNN_ATTRIBUTES(SAME_ATTRIBUTE)
RL_DNN_FORMS(SAME_FORM)
RL_DNN_VALUES(SAME_VALUE)

}  // namespace
