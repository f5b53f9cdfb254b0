#include "backends/cuda/context.h"

namespace rl::cuda {

Context::Scope::~Scope() {
  Handle popped = nullptr;
  if (is_pushed_) driver().cuCtxPopCurrent.attempt(&popped);
}

Context::Context(Device device) : device(device) {
  constexpr int kOldestCapability = 75;
  int count = 0;
  driver().cuDeviceGetCount(&count);
  if (index_of(device) >= count) fail("there is no {}: the NVIDIA driver finds {} GPU(s)", device, count);
  int gpu = 0;
  int major = 0;
  int minor = 0;
  driver().cuDeviceGet(&gpu, index_of(device));
  driver().cuDeviceGetAttribute(&major, kMajorCapability, gpu);
  driver().cuDeviceGetAttribute(&minor, kMinorCapability, gpu);
  capability = 10 * major + minor;
  if (capability < kOldestCapability) {
    fail("{} is too old: its compute capability is {}.{}, and Rushlight needs 7.5 or later", device, major, minor);
  }
  driver().cuDevicePrimaryCtxRetain(&handle_, gpu);
}

void Context::drain() noexcept {
  // It would fail during a capture of ours.
  const std::lock_guard lock(libraries);
  const Scope scope(*this);
  driver().cuCtxSynchronize.attempt();
}

Handle Context::load(const std::string& name, const std::function<std::string()>& make_ptx) {
  std::unique_lock lock(kernels_mutex_);
  if (const auto known = kernels_.find(name); known != kernels_.end()) return known->second;
  lock.unlock();
  const Scope scope(*this);
  Handle module = nullptr;
  Handle function = nullptr;
  driver().cuModuleLoadData(&module, make_ptx().c_str());
  driver().cuModuleGetFunction(&function, module, name.c_str());
  lock.lock();
  return kernels_.try_emplace(name, function).first->second;
}

Handle Context::blas() {
  if (!blas_) cublas().cublasLtCreate(&blas_);
  return blas_;
}

Handle Context::dnn() {
  if (!dnn_) cudnn().cudnnCreate(&dnn_);
  return dnn_;
}

Handle Context::capture_stream() {
  if (!capture_stream_) driver().cuStreamCreate(&capture_stream_, kNonBlockingStream);
  return capture_stream_;
}

bool is_being_captured(Handle stream) {
  int status = 0;
  // The default stream cannot be captured, and asking about it fails while another one is.
  if (stream) driver().cuStreamIsCapturing(stream, &status);
  return status != 0;
}

}  // namespace rl::cuda
