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
  X(cuMemFree, _v2, Address)                                                                                        \
  X(cuMemcpyHtoDAsync, _v2, Address, const void*, size_t, Handle)                                                   \
  X(cuMemcpyDtoHAsync, _v2, void*, Address, size_t, Handle)                                                         \
  X(cuMemcpyDtoDAsync, _v2, Address, Address, size_t, Handle)                                                       \
  X(cuStreamCreate, , Handle*, unsigned)                                                                            \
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

namespace dnn {

// The three kinds of convolution have the same fields.
struct Performance {
  int algorithm;
  int status;
  float milliseconds;
  size_t workspace_bytes;
  int determinism;
  int math;
  int reserved[3];
};

enum Type : uint8_t { kFloat32 = 0, kFloat64 = 1, kFloat16 = 2, kBFloat16 = 9 };
enum Format : uint8_t { kChannelsFirst = 0, kChannelsLast = 1 };
enum Math : uint8_t { kDefaultMath = 0, kTensorCores = 1, kTensorCoresInFloat16 = 2, kNoTensorCores = 3 };
inline constexpr int kCrossCorrelation = 1;
inline constexpr int kDeterministic = 1;
inline constexpr int kDeviceAllocationFailed = 4004;

}  // namespace dnn

// Each takes two operands and gives a result, with the convolution's descriptor between them.
#define RL_DNN_CONVOLUTION(X, kind)                                                                                  \
  X(cudnnGetConvolution##kind##Algorithm, _v7, Handle, Handle, Handle, Handle, Handle, int, int*, dnn::Performance*) \
  X(cudnnGetConvolution##kind##WorkspaceSize, , Handle, Handle, Handle, Handle, Handle, int, size_t*)                \
  X(cudnnConvolution##kind, , Handle, const void*, Handle, const void*, Handle, const void*, Handle, int, void*,     \
    size_t, const void*, Handle, void*)

#define RL_DNN_FUNCTIONS(X)                                                                       \
  X(cudnnCreate, , Handle*)                                                                       \
  X(cudnnSetStream, , Handle, Handle)                                                             \
  X(cudnnCreateTensorDescriptor, , Handle*)                                                       \
  X(cudnnSetTensorNdDescriptor, , Handle, int, int, const int*, const int*)                       \
  X(cudnnDestroyTensorDescriptor, , Handle)                                                       \
  X(cudnnCreateFilterDescriptor, , Handle*)                                                       \
  X(cudnnSetFilterNdDescriptor, , Handle, int, int, int, const int*)                              \
  X(cudnnDestroyFilterDescriptor, , Handle)                                                       \
  X(cudnnCreateConvolutionDescriptor, , Handle*)                                                  \
  X(cudnnSetConvolutionNdDescriptor, , Handle, int, const int*, const int*, const int*, int, int) \
  X(cudnnSetConvolutionGroupCount, , Handle, int)                                                 \
  X(cudnnSetConvolutionMathType, , Handle, int)                                                   \
  X(cudnnDestroyConvolutionDescriptor, , Handle)                                                  \
  RL_DNN_CONVOLUTION(X, Forward)                                                                  \
  RL_DNN_CONVOLUTION(X, BackwardData)                                                             \
  RL_DNN_CONVOLUTION(X, BackwardFilter)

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
