// As much of the CUDA runtime as PyTorch needs for tensors, streams and events. Its own kernels cannot run here, so
// tests/gpu/simulated.py gives it others.
#include <cstring>

#include "gpu.h"
#include "nvidia.h"

using namespace simulator;

namespace {

thread_local int current_device = 0;

template <class Body>
cudaError_t served(const Body& body) {
  use_runtimes_context();
  return serve(cudaErrorLaunchFailure, body);
}

template <class Value>
cudaError_t give(Value* place, Value value) {
  *place = value;
  return cudaSuccess;
}

Event& event_of(cudaEvent_t event) { return *reinterpret_cast<Event*>(event); }

int number(const char* name) { return static_cast<int>(Gpu::get().numbers[name]); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name): NVIDIA's names
cudaError_t cudaGetDeviceCount(int* count) { return give(count, number("gpus")); }
cudaError_t cudaDriverGetVersion(int* version) { return give(version, number("driver_version")); }
cudaError_t cudaGetDevice(int* device) { return give(device, current_device); }
cudaError_t cudaSetDevice(int device) {
  return device < number("gpus") ? give(&current_device, device) : cudaErrorInvalidDevice;
}
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* /*mode*/) { return cudaSuccess; }
cudaError_t cudaDeviceCanAccessPeer(int* can, int /*device*/, int /*peer*/) { return give(can, 0); }

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorLaunchFailure      ? Gpu::get().last_fault.c_str()
         : status == cudaErrorMemoryAllocation ? "out of memory"
                                               : "simulated error";
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {};
  std::strncpy(properties->name, "simulator", sizeof(properties->name));
  properties->major = number("capability") / 10;
  properties->minor = number("capability") % 10;
  properties->totalGlobalMem = Gpu::get().numbers["capacity"];
  properties->warpSize = 32;
  properties->multiProcessorCount = 1;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* unused, size_t* total) {
  return served([&](Gpu& gpu) { *unused = (*total = gpu.numbers["capacity"]) - gpu.numbers["allocated"]; });
}

cudaError_t cudaMalloc(void** address, size_t size) {
  return served([&](Gpu& gpu) {
    *address = reinterpret_cast<void*>(size > 0 ? gpu.allocate(size) : 0);
    return *address || size == 0 ? cudaSuccess : cudaErrorMemoryAllocation;
  });
}

// It does not wait, so that it hides no more races than PyTorch's caching allocator would.
cudaError_t cudaFree(void* address) {
  return served([&](Gpu& gpu) { address ? gpu.free(reinterpret_cast<uint64_t>(address)) : void(); });
}

cudaError_t cudaHostAlloc(void** address, size_t size, unsigned /*flags*/) { return give(address, std::malloc(size)); }

cudaError_t cudaFreeHost(void* address) {
  std::free(address);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  *attributes = {};
  attributes->device = current_device;
  attributes->type =
      Gpu::get().holds(reinterpret_cast<uint64_t>(address)) ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t count, cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  return served([&](Gpu& gpu) { gpu.copy(to, from, count, stream); });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t count, cudaMemcpyKind kind) {
  const cudaError_t status = cudaMemcpyAsync(to, from, count, kind, nullptr);
  return status == cudaSuccess ? cudaStreamSynchronize(nullptr) : status;
}

cudaError_t cudaDeviceSynchronize() {
  return served([](Gpu& gpu) { gpu.wait_for_all(); });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  return give(greatest, -1);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  use_runtimes_context();
  return static_cast<cudaError_t>(cuStreamCreate(stream, flags));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return served([&](Gpu& gpu) { gpu.wait(gpu.record(stream)); });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return served([&](Gpu& gpu) {
    *status = gpu.stream(stream).captured ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* /*id*/,
                                     cudaGraph_t* /*graph*/, const cudaGraphNode_t** /*nodes*/,
                                     const cudaGraphEdgeData** /*edges*/, size_t* /*count*/) {
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return served([&](Gpu& gpu) { Gpu::join(gpu.stream(stream).clock, event_of(event).clock); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return give(event, reinterpret_cast<cudaEvent_t>(new Event));
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return served([&](Gpu& /*gpu*/) { delete &event_of(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return served([&](Gpu& gpu) { event_of(event).record(gpu, stream); });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return served([&](Gpu& gpu) { gpu.wait(event_of(event).clock); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return cudaEventSynchronize(event); }

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return served([&](Gpu& /*gpu*/) { *milliseconds = event_of(start).milliseconds_until(event_of(end)); });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
