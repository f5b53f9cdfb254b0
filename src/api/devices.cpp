#include "graph/devices.h"

#include "api/access.h"

namespace rushlight {

Device::Device(const std::string& name) {
  const rl::Device named = detail::guarded([&] { return rl::device_named(name); });
  if (without_index(named) != rl::Device::Cpu && !is_gpu(named)) {
    throw Error("ValueError", "a device is cpu, cuda or cuda:N, not " + name);
  }
  gpu_ = is_gpu(named) ? std::max(index_of(named), 0) : -1;
}

Device Device::cuda(int index) { return {"cuda:" + std::to_string(index)}; }

std::string to_string(Device device) { return device.is_cuda() ? "cuda:" + std::to_string(device.index()) : "cpu"; }

rl::Device detail::own_device(Device device) {
  return device.is_cuda() ? rl::usable_device(with_index(rl::Device::Cuda, device.index())) : rl::Device::Cpu;
}

CudaSettings get_cuda_settings() {
  const rl::Queue& queue = rl::GpuHost::own_queue();
  return {queue.stream, queue.allows_tf32_products, queue.allows_tf32_convolutions, queue.is_deterministic,
          queue.may_capture};
}

void set_cuda_settings(const CudaSettings& settings) {
  rl::GpuHost::own_queue() = {settings.stream, settings.tf32_products, settings.tf32_convolutions,
                              settings.deterministic, settings.captures};
}

void synchronize(Device device) {
  if (device.is_cuda()) detail::guarded([&] { rl::gpu_at(detail::own_device(device)).wait(rl::GpuHost::own_queue()); });
}

}  // namespace rushlight
