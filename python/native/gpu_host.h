#pragma once

#include "graph/devices.h"
#include "python.h"

// GPUs as a Python program has them: our work goes in PyTorch's current stream, and our memory is from its allocator.
namespace rl {

GpuHost& python_gpu_host();
// False with no GPU, or with one or a PyTorch that is too old for our kernels. Then PyTorch computes on its CUDA
// tensors.
bool computes_on_gpus();

// A function of the package's rushlight._cuda. PyTorch must have been imported.
nb::object cuda_function(const char* name);

// The torch storage that holds the memory, or null if it is not from PyTorch's allocator.
nb::handle torch_storage_of(const Buffer& buffer);

// Gives PyTorch back the memory that was freed while the GIL was not held.
void return_freed_memory();

}  // namespace rl
