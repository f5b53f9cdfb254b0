#pragma once

#include "backends/cuda/kernel_code.h"
#include "backends/cuda/schedule.h"
#include "backends/cuda/vendor_step.h"

namespace rl::cuda {

// One launch of a plan: a generated kernel, or a library's call. Only one thread at a time may use it.
struct Step {
  // Its own among all the plan's.
  std::span<const int64_t> arguments_in(std::span<const int64_t> all) const {
    return all.subspan(first_argument, launch.arguments.size());
  }
  // For a kernel. It is good until the next call, and while the arguments are.
  KernelNode node(Context& context, std::span<const int64_t> all);
  void enqueue(Context& context, std::span<const int64_t> all, Handle stream);

  Launch launch;
  size_t first_argument = 0;
  std::shared_ptr<VendorStep> vendor = nullptr;
  Dims operand_bytes = {};  // how far each reaches, if the library needs them aligned
  std::shared_ptr<const KernelCode> code = nullptr;
  std::shared_ptr<const KernelCode> unaligned_code = nullptr;  // compiled when an input first needs it
  std::vector<void*> pointers = {};
};

}  // namespace rl::cuda
