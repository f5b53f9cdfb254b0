#pragma once

// NVIDIA's headers, without those for 16-bit floats, which need the CUDA compiler's own.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
#define __CUDA_FP16_H__
#define __CUDA_BF16_H__
struct __half;
struct __nv_bfloat16;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

#include <cublasLt.h>
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
