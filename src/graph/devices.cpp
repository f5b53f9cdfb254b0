#include "graph/devices.h"

#include <algorithm>

#include "graph/autograd_interface.h"
#include "graph/recorder.h"
#include "graph/views.h"

namespace rl {
namespace {

std::atomic<bool> has_seen_gpu{false};

void download(std::byte* to, const std::byte* from, int64_t bytes, Device device) {
  const Queue queue = GpuHost::current().queue(device);
  Recorder::current().mode.run_unlocked([&] { gpu_at(device).download(to, from, bytes, queue); });
}

Tensor downloaded(const Tensor& x) {
  const Tensor dense = clone(detached(x));
  Recorder::current().settle(dense.storage());
  const Buffer& memory = *dense.storage().buffer;
  return {Tensor::storage_over(copy_memory(memory.data(), memory.size(), x.device(), Device::Cpu), x.dtype()),
          dense.sizes(), dense.impl()->map};
}

// The GPU's next job reads it from the CPU's memory.
Tensor uploaded(const Tensor& x, Device gpu) {
  const DeviceScope scope(gpu);
  Recorder& recorder = Recorder::current();
  recorder.admit(x.storage());
  // Otherwise the GPU would compute it again, and round in its own way.
  if (x.rank() > 0) recorder.flush_if_computed(x.storage());
  const Dims order = axes_by_stride(x.sizes(), x.strides());
  return recorder.wrap(recorder.read(x, x.sizes(), order), gpu, order);
}

}  // namespace

GpuHost& GpuHost::current() {
  static GpuHost no_host;
  GpuHost* host = Recorder::current().mode.gpu_host;
  return host ? *host : no_host;
}

bool GpuHost::has_gpu() { return is_gpu(usable_device_or_cpu("cuda")); }

Queue& GpuHost::own_queue() {
  thread_local Queue queue;
  return queue;
}

bool are_gpus_in_use() { return has_seen_gpu.load(std::memory_order_relaxed); }

Device usable_device(Device named) {
  if (without_index(named) == Device::Cpu) return Device::Cpu;
  if (!is_gpu(named)) fail_as(kUnsupported, "tensors on the device '{}' are not supported", named);
  const Device device = GpuHost::current().resolve(named);
  gpu_at(device);
  has_seen_gpu.store(true, std::memory_order_relaxed);
  return device;
}

Device usable_device_or_cpu(std::string_view name) try {
  return name.starts_with("cuda") ? usable_device(device_named(name)) : Device::Cpu;
} catch (const Error&) {
  return Device::Cpu;
}

Ref<Buffer> allocate_on(Device device, int64_t bytes, bool is_witness) {
  if (!is_gpu(device)) return Buffer::allocate(bytes);
  return is_witness ? gpu_at(device).allocate_witness() : gpu_at(device).allocate(bytes);
}

Ref<Buffer> copy_memory(const std::byte* start, int64_t bytes, Device from, Device to) {
  if (is_gpu(from) && is_gpu(to) && from != to) {
    return copy_memory(copy_memory(start, bytes, from, Device::Cpu)->data(), bytes, Device::Cpu, to);
  }
  Ref<Buffer> copy = allocate_on(to, bytes);
  if (bytes == 0) return copy;
  if (!is_gpu(to)) {
    is_gpu(from) ? download(copy->data(), start, bytes, from) : void(std::copy_n(start, bytes, copy->data()));
    return copy;
  }
  const Queue queue = GpuHost::current().queue(to);
  Gpu& gpu = gpu_at(to);
  is_gpu(from) ? gpu.copy(copy->data(), start, bytes, queue) : gpu.upload(copy->data(), start, bytes, queue);
  Recorder::current().mode.run_unlocked([&] { gpu.wait(queue); });
  return copy;
}

Scalar read_element(const Buffer& buffer, int64_t index, DType dtype) {
  const std::byte* const element = buffer.data() + index * size_of(dtype);
  if (!is_gpu(buffer.device())) return Scalar::load(element, dtype);
  alignas(int64_t) std::byte bytes[sizeof(int64_t)];
  download(bytes, element, size_of(dtype), buffer.device());
  return Scalar::load(bytes, dtype);
}

Device device_of(std::span<const Tensor> tensors) {
  const auto on_gpu = std::ranges::find_if(tensors, [](const Tensor& x) { return x && is_gpu(x.device()); });
  return on_gpu == tensors.end() ? Device::Cpu : on_gpu->device();
}

Tensor to_device(const Tensor& x, Device device) {
  if (x.device() == device) return x;
  const Tensor on_cpu = is_gpu(x.device()) ? downloaded(x) : x;
  return derive_copy(is_gpu(device) ? uploaded(on_cpu, device) : on_cpu, x);
}

Tensor for_cpu_step(const Tensor& x, std::string_view step) {
  if (is_gpu(x.device()) && GpuHost::current().has_operators()) {
    fail_as(kUnsupported, "{} on a GPU is not supported", step);
  }
  return to_device(x, Device::Cpu);
}

Device DeviceScope::current() { return Recorder::current().device; }

DeviceScope::DeviceScope(Device device) : outer_(std::exchange(Recorder::current().device, device)) {}

DeviceScope::~DeviceScope() { Recorder::current().device = outer_; }

}  // namespace rl
