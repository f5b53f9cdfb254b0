#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/error.h"

// The parts of NVIDIA's C interfaces that we call. The libraries are opened when a GPU is first used, so nothing of
// CUDA is needed to build or to run on a CPU. tests/simulator/declarations.cpp checks all of this against NVIDIA's own
// headers.
namespace rl::cuda {

using Handle = void*;
using Address = uint64_t;

// ---- The driver

struct KernelNode {
  Handle function;
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes = 0;
  void** parameters = nullptr;
  void** extra = nullptr;
  Handle kernel = nullptr;
  Handle context = nullptr;
};

inline constexpr int kOutOfMemory = 2;
inline constexpr int kNoDevice = 100;
inline constexpr int kNotReady = 600;
inline constexpr unsigned kPortableAndMapped = 3;
inline constexpr int kMajorCapability = 75;
inline constexpr int kMinorCapability = 76;
inline constexpr unsigned kNonBlockingStream = 1;
inline constexpr int kRelaxedCapture = 2;

// A name, the suffix of the version that we call, and the parameters.
#define RL_DRIVER_FUNCTIONS(X)                                                                                      \
  X(cuInit, , unsigned)                                                                                             \
  X(cuDriverGetVersion, , int*)                                                                                     \
  X(cuGetErrorString, , int, const char**)                                                                          \
  X(cuDeviceGetCount, , int*)                                                                                       \
  X(cuDeviceGet, , int*, int)                                                                                       \
  X(cuDeviceGetAttribute, , int*, int, int)                                                                         \
  X(cuDevicePrimaryCtxRetain, , Handle*, int)                                                                       \
  X(cuCtxPushCurrent, _v2, Handle)                                                                                  \
  X(cuCtxPopCurrent, _v2, Handle*)                                                                                  \
  X(cuCtxSynchronize, , void)                                                                                       \
  X(cuMemAlloc, _v2, Address*, size_t)                                                                              \
  X(cuMemHostAlloc, , void**, size_t, unsigned)                                                                     \
  X(cuMemFree, _v2, Address)                                                                                        \
  X(cuMemcpyHtoDAsync, _v2, Address, const void*, size_t, Handle)                                                   \
  X(cuMemcpyDtoHAsync, _v2, void*, Address, size_t, Handle)                                                         \
  X(cuMemcpyDtoDAsync, _v2, Address, Address, size_t, Handle)                                                       \
  X(cuStreamCreate, , Handle*, unsigned)                                                                            \
  X(cuStreamQuery, , Handle)                                                                                        \
  X(cuStreamSynchronize, , Handle)                                                                                  \
  X(cuStreamIsCapturing, , Handle, int*)                                                                            \
  X(cuStreamBeginCapture, _v2, Handle, int)                                                                         \
  X(cuStreamEndCapture, , Handle, Handle*)                                                                          \
  X(cuEventCreate, , Handle*, unsigned)                                                                             \
  X(cuEventRecord, , Handle, Handle)                                                                                \
  X(cuEventElapsedTime, , float*, Handle, Handle)                                                                   \
  X(cuEventDestroy, _v2, Handle)                                                                                    \
  X(cuModuleLoadData, , Handle*, const void*)                                                                       \
  X(cuModuleGetFunction, , Handle*, Handle, const char*)                                                            \
  X(cuLaunchKernel, , Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**, \
    void**)                                                                                                         \
  X(cuGraphCreate, , Handle*, unsigned)                                                                             \
  X(cuGraphDestroy, , Handle)                                                                                       \
  X(cuGraphAddKernelNode, _v2, Handle*, Handle, const Handle*, size_t, const KernelNode*)                           \
  X(cuGraphAddChildGraphNode, , Handle*, Handle, const Handle*, size_t, Handle)                                     \
  X(cuGraphInstantiateWithFlags, , Handle*, Handle, uint64_t)                                                       \
  X(cuGraphExecKernelNodeSetParams, _v2, Handle, Handle, const KernelNode*)                                         \
  X(cuGraphExecChildGraphNodeSetParams, , Handle, Handle, Handle)                                                   \
  X(cuGraphLaunch, , Handle, Handle)                                                                                \
  X(cuGraphExecDestroy, , Handle)

// ---- cuBLASLt

namespace blas {

struct Algorithm {
  uint64_t data[8];
};

struct Heuristic {
  Algorithm algorithm;
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

enum Type : uint8_t { kFloat32 = 0, kFloat64 = 1, kFloat16 = 2, kBFloat16 = 14 };
enum Compute : uint8_t { kInFloat32 = 68, kInFloat64 = 70, kInTf32 = 77 };
enum ProductAttribute : uint8_t { kTransposesA = 3, kTransposesB = 4, kEpilogue = 7, kBiasAddress = 8 };
enum LayoutAttribute : uint8_t { kBatchCount = 5, kBatchStride = 6 };
// The alignments of B, C and D follow that of A.
enum Preference : uint8_t { kMostWorkspace = 1, kReductionSchemes = 3, kAlignmentOfA = 5 };
inline constexpr uint32_t kBiasEpilogue = 4;
inline constexpr uint32_t kReducesInComputeType = 2;
inline constexpr int kAllocationFailed = 3;

}  // namespace blas

#define RL_BLAS_FUNCTIONS(X)                                                                                           \
  X(cublasLtCreate, , Handle*)                                                                                         \
  X(cublasLtMatmulDescCreate, , Handle*, int, int)                                                                     \
  X(cublasLtMatmulDescSetAttribute, , Handle, int, const void*, size_t)                                                \
  X(cublasLtMatmulDescDestroy, , Handle)                                                                               \
  X(cublasLtMatrixLayoutCreate, , Handle*, int, uint64_t, uint64_t, int64_t)                                           \
  X(cublasLtMatrixLayoutSetAttribute, , Handle, int, const void*, size_t)                                              \
  X(cublasLtMatrixLayoutDestroy, , Handle)                                                                             \
  X(cublasLtMatmulPreferenceCreate, , Handle*)                                                                         \
  X(cublasLtMatmulPreferenceSetAttribute, , Handle, int, const void*, size_t)                                          \
  X(cublasLtMatmulPreferenceDestroy, , Handle)                                                                         \
  X(cublasLtMatmulAlgoGetHeuristic, , Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, blas::Heuristic*,   \
    int*)                                                                                                              \
  X(cublasLtMatmul, , Handle, Handle, const void*, const void*, Handle, const void*, Handle, const void*, const void*, \
    Handle, void*, Handle, const blas::Algorithm*, void*, size_t, Handle)

// ---- cuDNN

// Everything in its graph interface is a descriptor with attributes. Each constant is listed with the end of NVIDIA's
// name for it.
#define RL_DNN_DESCRIPTORS(X)                                            \
  X(kPointwise, 0, POINTWISE)                                            \
  X(kConvolution, 1, CONVOLUTION)                                        \
  X(kEngine, 2, ENGINE)                                                  \
  X(kConfiguration, 3, ENGINECFG)                                        \
  X(kHeuristics, 4, ENGINEHEUR)                                          \
  X(kPlan, 5, EXECUTION_PLAN)                                            \
  X(kForwardOperation, 10, OPERATION_CONVOLUTION_FORWARD)                \
  X(kWeightGradientOperation, 11, OPERATION_CONVOLUTION_BACKWARD_FILTER) \
  X(kInputGradientOperation, 12, OPERATION_CONVOLUTION_BACKWARD_DATA)    \
  X(kPointwiseOperation, 13, OPERATION_POINTWISE)                        \
  X(kGraph, 15, OPERATIONGRAPH)                                          \
  X(kAddresses, 16, VARIANT_PACK)                                        \
  X(kArray, 17, TENSOR)                                                  \
  X(kProduct, 18, MATMUL)                                                \
  X(kProductOperation, 19, OPERATION_MATMUL)                             \
  X(kReduction, 21, REDUCTION)                                           \
  X(kReductionOperation, 22, OPERATION_REDUCTION)                        \
  X(kReshapeOperation, 31, OPERATION_RESHAPE)                            \
  X(kRandom, 32, RNG)                                                    \
  X(kRandomOperation, 33, OPERATION_RNG)

#define RL_DNN_ATTRIBUTES(X)                                                     \
  X(kPointwiseMode, 0, POINTWISE_MODE)                                           \
  X(kPointwiseType, 1, POINTWISE_MATH_PREC)                                      \
  X(kPointwiseAxis, 9, POINTWISE_AXIS)                                           \
  X(kConvolutionType, 100, CONVOLUTION_COMP_TYPE)                                \
  X(kConvolutionMode, 101, CONVOLUTION_CONV_MODE)                                \
  X(kConvolutionDilations, 102, CONVOLUTION_DILATIONS)                           \
  X(kConvolutionStrides, 103, CONVOLUTION_FILTER_STRIDES)                        \
  X(kConvolutionHighPadding, 104, CONVOLUTION_POST_PADDINGS)                     \
  X(kConvolutionLowPadding, 105, CONVOLUTION_PRE_PADDINGS)                       \
  X(kConvolutionRank, 106, CONVOLUTION_SPATIAL_DIMS)                             \
  X(kHeuristicsMode, 200, ENGINEHEUR_MODE)                                       \
  X(kHeuristicsGraph, 201, ENGINEHEUR_OPERATION_GRAPH)                           \
  X(kHeuristicsResults, 202, ENGINEHEUR_RESULTS)                                 \
  X(kConfigurationEngine, 300, ENGINECFG_ENGINE)                                 \
  X(kPlanHandle, 400, EXECUTION_PLAN_HANDLE)                                     \
  X(kPlanConfiguration, 401, EXECUTION_PLAN_ENGINE_CONFIG)                       \
  X(kPlanWorkspace, 402, EXECUTION_PLAN_WORKSPACE_SIZE)                          \
  X(kForwardAlpha, 700, OPERATION_CONVOLUTION_FORWARD_ALPHA)                     \
  X(kForwardBeta, 701, OPERATION_CONVOLUTION_FORWARD_BETA)                       \
  X(kForwardConvolution, 702, OPERATION_CONVOLUTION_FORWARD_CONV_DESC)           \
  X(kForwardWeight, 703, OPERATION_CONVOLUTION_FORWARD_W)                        \
  X(kForwardImages, 704, OPERATION_CONVOLUTION_FORWARD_X)                        \
  X(kForwardResult, 705, OPERATION_CONVOLUTION_FORWARD_Y)                        \
  X(kInputGradientAlpha, 706, OPERATION_CONVOLUTION_BWD_DATA_ALPHA)              \
  X(kInputGradientBeta, 707, OPERATION_CONVOLUTION_BWD_DATA_BETA)                \
  X(kInputGradientConvolution, 708, OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC)    \
  X(kInputGradientWeight, 709, OPERATION_CONVOLUTION_BWD_DATA_W)                 \
  X(kInputGradientImages, 710, OPERATION_CONVOLUTION_BWD_DATA_DX)                \
  X(kInputGradientResult, 711, OPERATION_CONVOLUTION_BWD_DATA_DY)                \
  X(kWeightGradientAlpha, 712, OPERATION_CONVOLUTION_BWD_FILTER_ALPHA)           \
  X(kWeightGradientBeta, 713, OPERATION_CONVOLUTION_BWD_FILTER_BETA)             \
  X(kWeightGradientConvolution, 714, OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC) \
  X(kWeightGradientWeight, 715, OPERATION_CONVOLUTION_BWD_FILTER_DW)             \
  X(kWeightGradientImages, 716, OPERATION_CONVOLUTION_BWD_FILTER_X)              \
  X(kWeightGradientResult, 717, OPERATION_CONVOLUTION_BWD_FILTER_DY)             \
  X(kPointwiseDetails, 750, OPERATION_POINTWISE_PW_DESCRIPTOR)                   \
  X(kPointwiseFirst, 751, OPERATION_POINTWISE_XDESC)                             \
  X(kPointwiseSecond, 752, OPERATION_POINTWISE_BDESC)                            \
  X(kPointwiseResult, 753, OPERATION_POINTWISE_YDESC)                            \
  X(kPointwiseThird, 758, OPERATION_POINTWISE_TDESC)                             \
  X(kGraphHandle, 800, OPERATIONGRAPH_HANDLE)                                    \
  X(kGraphOperations, 801, OPERATIONGRAPH_OPS)                                   \
  X(kArrayAlignment, 900, TENSOR_BYTE_ALIGNMENT)                                 \
  X(kArrayType, 901, TENSOR_DATA_TYPE)                                           \
  X(kArraySizes, 902, TENSOR_DIMENSIONS)                                         \
  X(kArrayStrides, 903, TENSOR_STRIDES)                                          \
  X(kArrayId, 906, TENSOR_UNIQUE_ID)                                             \
  X(kArrayIsVirtual, 907, TENSOR_IS_VIRTUAL)                                     \
  X(kArrayIsOnHost, 908, TENSOR_IS_BY_VALUE)                                     \
  X(kAddressIds, 1000, VARIANT_PACK_UNIQUE_IDS)                                  \
  X(kAddressPointers, 1001, VARIANT_PACK_DATA_POINTERS)                          \
  X(kAddressOfWorkspace, 1003, VARIANT_PACK_WORKSPACE)                           \
  X(kEngineNotes, 1303, ENGINE_NUMERICAL_NOTE)                                   \
  X(kProductType, 1500, MATMUL_COMP_TYPE)                                        \
  X(kProductLeft, 1520, OPERATION_MATMUL_ADESC)                                  \
  X(kProductRight, 1521, OPERATION_MATMUL_BDESC)                                 \
  X(kProductResult, 1522, OPERATION_MATMUL_CDESC)                                \
  X(kProductDetails, 1523, OPERATION_MATMUL_DESC)                                \
  X(kReductionMode, 1600, REDUCTION_OPERATOR)                                    \
  X(kReductionType, 1601, REDUCTION_COMP_TYPE)                                   \
  X(kReductionSource, 1610, OPERATION_REDUCTION_XDESC)                           \
  X(kReductionResult, 1611, OPERATION_REDUCTION_YDESC)                           \
  X(kReductionDetails, 1612, OPERATION_REDUCTION_DESC)                           \
  X(kReshapeSource, 2200, OPERATION_RESHAPE_XDESC)                               \
  X(kReshapeResult, 2201, OPERATION_RESHAPE_YDESC)                               \
  X(kRandomDistribution, 2300, RNG_DISTRIBUTION)                                 \
  X(kRandomProbability, 2305, RNG_BERNOULLI_DIST_PROBABILITY)                    \
  X(kRandomResult, 2310, OPERATION_RNG_YDESC)                                    \
  X(kRandomSeed, 2311, OPERATION_RNG_SEED)                                       \
  X(kRandomDetails, 2312, OPERATION_RNG_DESC)                                    \
  X(kRandomOffset, 2313, OPERATION_RNG_OFFSET_DESC)

// Of an attribute's values.
#define RL_DNN_FORMS(X)                              \
  X(kHandleForm, 0, HANDLE)                          \
  X(kTypeForm, 1, DATA_TYPE)                         \
  X(kBoolForm, 2, BOOLEAN)                           \
  X(kIntegerForm, 3, INT64)                          \
  X(kFloatForm, 4, FLOAT)                            \
  X(kDoubleForm, 5, DOUBLE)                          \
  X(kPointerForm, 6, VOID_PTR)                       \
  X(kConvolutionModeForm, 7, CONVOLUTION_MODE)       \
  X(kHeuristicsModeForm, 8, HEUR_MODE)               \
  X(kNoteForm, 11, NUMERICAL_NOTE)                   \
  X(kPointwiseModeForm, 14, POINTWISE_MODE)          \
  X(kDescriptorForm, 15, BACKEND_DESCRIPTOR)         \
  X(kReductionModeForm, 18, REDUCTION_OPERATOR_TYPE) \
  X(kDistributionForm, 29, RNG_DISTRIBUTION)

#define RL_DNN_VALUES(X)                                     \
  X(kFloat32, 0, DATA_FLOAT)                                 \
  X(kFloat64, 1, DATA_DOUBLE)                                \
  X(kFloat16, 2, DATA_HALF)                                  \
  X(kInt32, 4, DATA_INT32)                                   \
  X(kBFloat16, 9, DATA_BFLOAT16)                             \
  X(kInt64, 10, DATA_INT64)                                  \
  X(kBool, 11, DATA_BOOLEAN)                                 \
  X(kAdd, 0, POINTWISE_ADD)                                  \
  X(kMultiply, 1, POINTWISE_MUL)                             \
  X(kDivide, 6, POINTWISE_DIV)                               \
  X(kSubtract, 9, POINTWISE_SUB)                             \
  X(kExp, 13, POINTWISE_EXP)                                 \
  X(kLog, 15, POINTWISE_LOG)                                 \
  X(kIdentity, 21, POINTWISE_IDENTITY)                       \
  X(kAtLeast, 303, POINTWISE_CMP_GE)                         \
  X(kIndex, 501, POINTWISE_GEN_INDEX)                        \
  X(kSelect, 601, POINTWISE_BINARY_SELECT)                   \
  X(kSum, 0, REDUCE_TENSOR_ADD)                              \
  X(kLargest, 3, REDUCE_TENSOR_MAX)                          \
  X(kBernoulli, 0, RNG_DISTRIBUTION_BERNOULLI)               \
  X(kCrossCorrelation, 1, CROSS_CORRELATION)                 \
  X(kLastResorts, 2, HEUR_MODE_FALLBACK)                     \
  X(kQuickGuesses, 3, HEUR_MODE_A)                           \
  X(kUsesTensorCores, 0, NUMERICAL_NOTE_TENSOR_CORE)         \
  X(kNarrowsOperands, 1, NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) \
  X(kIsNotDeterministic, 4, NUMERICAL_NOTE_NONDETERMINISTIC) \
  X(kDeviceAllocationFailed, 4004, STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)

namespace dnn {

#define RL_CONSTANT(name, value, theirs) inline constexpr int name = value;
RL_DNN_DESCRIPTORS(RL_CONSTANT)
RL_DNN_ATTRIBUTES(RL_CONSTANT)
RL_DNN_FORMS(RL_CONSTANT)
RL_DNN_VALUES(RL_CONSTANT)
#undef RL_CONSTANT

}  // namespace dnn

#define RL_DNN_FUNCTIONS(X)                                                 \
  X(cudnnCreate, , Handle*)                                                 \
  X(cudnnSetStream, , Handle, Handle)                                       \
  X(cudnnBackendCreateDescriptor, , int, Handle*)                           \
  X(cudnnBackendSetAttribute, , Handle, int, int, int64_t, const void*)     \
  X(cudnnBackendFinalize, , Handle)                                         \
  X(cudnnBackendGetAttribute, , Handle, int, int, int64_t, int64_t*, void*) \
  X(cudnnBackendExecute, , Handle, Handle, Handle)                          \
  X(cudnnBackendDestroyDescriptor, , Handle)

// ---- The tables

[[noreturn]] void fail_in_library(const char* function, int status);

// One function of a library. Each gives a status, which is 0 for success.
template <class Signature>
struct Function {
  // Raises unless it succeeds. `attempt` gives the status instead.
  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    // An attribute is passed by its address, even one that is a pointer.
    // NOLINTNEXTLINE(bugprone-multi-level-implicit-pointer-conversion)
    if (const int status = attempt(arguments...); status != 0) fail_in_library(name, status);
  }

  const char* name;
  Signature* attempt = nullptr;
};

#define RL_MEMBER(name, suffix, ...) Function<int(__VA_ARGS__)> name{#name #suffix};
struct Driver {
  RL_DRIVER_FUNCTIONS(RL_MEMBER)
};
struct Blas {
  RL_BLAS_FUNCTIONS(RL_MEMBER)
  const char* (*status_text)(int) = nullptr;
};
struct Dnn {
  RL_DNN_FUNCTIONS(RL_MEMBER)
  const char* (*status_text)(int) = nullptr;
  void (*last_error)(char*, size_t) = nullptr;
  size_t (*version)() = nullptr;  // such as 91900, for 9.19
};
#undef RL_MEMBER

// Each raises, and says what to install, if its library is missing or too old.
const Driver& driver();
const Blas& cublas();
const Dnn& cudnn();

// An object of a library's, which is destroyed with this.
using Owned = std::unique_ptr<void, int (*)(Handle)>;

// `create` takes the place for the handle first.
template <class Create, class... Arguments>
Owned make_owned(const Create& create, const Function<int(Handle)>& destroy, Arguments... arguments) {
  Handle handle = nullptr;
  create(&handle, arguments...);
  return {handle, destroy.attempt};
}

}  // namespace rl::cuda
