#pragma once

#include "backends/cuda/context.h"
#include "backends/cuda/kernel.h"
#include "base/options.h"

namespace rl::cuda {

// A kernel that the driver has loaded on one GPU.
class KernelCode {
 public:
  KernelCode(Context& context, const Kernel& kernel, const Options& options);

  // Its parameters point into `arguments` through `pointers`.
  KernelNode node(int64_t blocks, std::span<const int64_t> arguments, std::vector<void*>& pointers) const;

  std::string name;  // as dumps call it

 private:
  unsigned block_size_;
  std::vector<int> used_arguments_;
  Handle function_ = nullptr;
};

}  // namespace rl::cuda
