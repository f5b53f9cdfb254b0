#pragma once

#include "graph/executor.h"
#include "graph/tensor.h"

// Tensors on a GPU. Only a storage has a device, and no node does, so one pending graph serves them all: a flush gives
// each device the nodes that its own storages need (partition.h). The result of a primitive lies on the GPU if any
// operand does. So a table or a seed that an operator makes on the CPU can be used on a GPU as it is.
namespace rl {

// What the program that embeds us decides about GPUs. This base serves C and C++.
class GpuHost {
 public:
  // That of the call that runs on this thread.
  static GpuHost& current();
  // What the base gives as the queue of this thread's calls.
  static Queue& own_queue();

  virtual ~GpuHost() = default;

  // The GPU that a name such as "cuda" stands for. Raises if we may not compute on it.
  virtual Device resolve(Device named) { return index_of(named) < 0 ? with_index(named, 0) : named; }
  // As torch.cuda.is_available says, whether or not we may compute on it.
  virtual bool has_gpu();
  // This and the next may be called while the host's other threads run.
  virtual Queue queue(Device /*gpu*/) { return own_queue(); }
  // For use in the present queue. Null if the host has no allocator. Scratch memory never becomes a tensor.
  virtual Ref<Buffer> allocate(Device /*gpu*/, int64_t /*bytes*/, bool /*is_scratch*/) { return nullptr; }
  // Whether it can run an operator that we have no GPU code for.
  virtual bool has_operators() const { return false; }
};

// One GPU. Its work runs in the order of a queue, and only `download` and `wait` wait for that.
class Gpu : public Executor {
 public:
  virtual Ref<Buffer> allocate(int64_t bytes) = 0;
  // For one int64 that a job stores once. Downloading it waits for that store alone, and not for the rest of the job.
  virtual Ref<Buffer> allocate_witness() = 0;
  // Whether its libraries can do this VendorCall, which is the graph's last node.
  virtual bool supports(const Graph& call) = 0;
  // The source may change as soon as it returns.
  virtual void upload(std::byte* to, const std::byte* from, int64_t bytes, const Queue& queue) = 0;
  virtual void download(std::byte* to, const std::byte* from, int64_t bytes, const Queue& queue) = 0;
  virtual void copy(std::byte* to, const std::byte* from, int64_t bytes, const Queue& queue) = 0;
  virtual void wait(const Queue& queue) = 0;
};

// Raises, and says why, if it cannot be used. It is defined in api/engine.cpp.
Gpu& gpu_at(Device device);

// False until a GPU has been named or seen, so that a program with none pays nothing for them.
bool are_gpus_in_use();
// The device that memory has if it is asked for on this one. Raises unless we can compute there.
Device usable_device(Device named);
// For a tensor that was saved on the device of that name.
Device usable_device_or_cpu(std::string_view name);

// A witness is the result of a check. See Recorder::check.
Ref<Buffer> allocate_on(Device device, int64_t bytes, bool is_witness = false);
// A copy of memory that is on the device `from`. It waits, so the copy is complete for every queue.
Ref<Buffer> copy_memory(const std::byte* start, int64_t bytes, Device from, Device to);
// On a GPU, this waits for the value.
Scalar read_element(const Buffer& buffer, int64_t index, DType dtype);

// The first GPU among the tensors' devices, or else the CPU.
Device device_of(std::span<const Tensor> tensors);
// x itself if it is there already. A copy keeps the order of the axes in memory, and passes gradients back.
Tensor to_device(const Tensor& x, Device device);
// For a result that only the CPU can compute. Raises if the host's operator should compute it instead.
Tensor for_cpu_step(const Tensor& x, std::string_view step);

// While it lives, tensors that are made from nothing, such as fills, lie on the device.
class DeviceScope {
 public:
  static Device current();

  explicit DeviceScope(Device device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  Device outer_;
};

}  // namespace rl
