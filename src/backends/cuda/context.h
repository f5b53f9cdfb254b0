#pragma once

#include <functional>
#include <mutex>
#include <unordered_map>

#include "backends/cuda/api.h"
#include "base/device.h"

namespace rl::cuda {

// A GPU's primary context, which PyTorch and the libraries use too, and what we keep in it. It lasts for ever.
class Context {
 public:
  // Makes it current on this thread, which every call of the driver needs. A failure shows in the next call.
  class Scope {
   public:
    explicit Scope(const Context& context) : is_pushed_(driver().cuCtxPushCurrent.attempt(context.handle_) == 0) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    bool is_pushed_;
  };

  // Raises if there is no such GPU, or if it is too old.
  explicit Context(Device device);

  // Waits for all the GPU's work, before something that it may use is freed. It never raises.
  void drain() noexcept;
  // A kernel stays loaded, since unloading waits for the GPU, and a caller's own graph may hold it. It has no sizes in
  // it, so a program has few.
  Handle load(const std::string& name, const std::function<std::string()>& make_ptx);

  // These are made on first use. Hold `libraries` while using any of them.
  Handle blas();
  Handle dnn();
  Handle capture_stream();

  // Whether its tensor cores have bfloat16 and TF32.
  bool has_newer_floats() const { return capability >= 80; }

  Device device;
  int capability = 0;  // such as 90, for an H100
  std::recursive_mutex libraries;

 private:
  Handle handle_ = nullptr;
  Handle blas_ = nullptr;
  Handle dnn_ = nullptr;
  Handle capture_stream_ = nullptr;
  std::mutex kernels_mutex_;
  std::unordered_map<std::string, Handle> kernels_;
};

inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

// Whether the caller is making a CUDA graph of its own from the stream.
bool is_being_captured(Handle stream);

}  // namespace rl::cuda
