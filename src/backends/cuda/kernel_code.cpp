#include "backends/cuda/kernel_code.h"

#include "backends/cuda/generate.h"
#include "codegen/compiler.h"

namespace rl::cuda {

KernelCode::KernelCode(Context& context, const Kernel& kernel, const Options& options)
    : block_size_(kernel.block_size) {
  static const std::string fingerprint = fingerprint_of(nvidia_machine());
  Nest nest;
  used_arguments_ = generate(kernel, nest);
  name = format("kernel_{}", nest.digest());
  const auto make_ptx = [&] {
    return cached_code(nest, name, digest_of(fingerprint + name), nvidia_machine(), Emit::Assembly, options);
  };
  if (options.dumps()) {
    options.dump(name + ".loops", to_text(nest));
    options.dump(name + ".ptx", make_ptx());
  }
  function_ = context.load(name, make_ptx);
}

KernelNode KernelCode::node(int64_t blocks, std::span<const int64_t> arguments, std::vector<void*>& pointers) const {
  pointers.clear();
  for (const int index : used_arguments_) pointers.push_back(const_cast<int64_t*>(&arguments[index]));
  return {function_, {static_cast<unsigned>(blocks), 1, 1}, {block_size_, 1, 1}, 0, pointers.data()};
}

}  // namespace rl::cuda
