#include "backends/cuda/step.h"

#include <algorithm>

namespace rl::cuda {

KernelNode Step::node(Context& context, std::span<const int64_t> all) {
  const std::span<const int64_t> arguments = arguments_in(all);
  const auto holds = [&](const Launch::Alignment& need) { return arguments[need.argument] % need.bytes == 0; };
  if (std::ranges::all_of(launch.alignments, holds)) return code->node(launch.blocks, arguments, pointers);
  if (!unaligned_code) {
    unaligned_code = std::make_shared<KernelCode>(context, launch.kernel.without_vectors(), Options::current());
  }
  return unaligned_code->node(launch.blocks, arguments, pointers);
}

void Step::enqueue(Context& context, std::span<const int64_t> all, Handle stream) {
  if (vendor) {
    const std::lock_guard lock(context.libraries);
    return vendor->enqueue(arguments_in(all), stream);
  }
  const KernelNode kernel = node(context, all);
  driver().cuLaunchKernel(kernel.function, kernel.grid[0], 1, 1, kernel.block[0], 1, 1, 0, stream, kernel.parameters,
                          nullptr);
}

}  // namespace rl::cuda
