#include "gpu_host.h"

#include <mutex>

#include "base/options.h"
#include "dlpack.h"
#include "runtime/autocast.h"

namespace rl {
namespace {

// The planner frees memory while it holds locks of its own, when waiting for the GIL could be a deadlock.
class FreedStorages {
 public:
  static FreedStorages& get() {
    static auto& instance = *new FreedStorages;
    return instance;
  }

  void add(PyObject* storage) {
    const std::lock_guard lock(mutex_);
    storages_.push_back(storage);
  }

  void release() {
    std::unique_lock lock(mutex_);
    const std::vector<PyObject*> taken = std::exchange(storages_, {});
    lock.unlock();
    for (PyObject* storage : taken) Py_DECREF(storage);
  }

 private:
  std::mutex mutex_;
  std::vector<PyObject*> storages_;
};

struct TorchBuffer final : Buffer {
  TorchBuffer(void* data, int64_t size, Device device, nb::handle storage)
      : Buffer(data, size, device), storage(storage.inc_ref()) {}
  ~TorchBuffer() override {
    if (!Py_IsInitialized()) return;
    PyGILState_Check() ? void(storage.dec_ref()) : FreedStorages::get().add(storage.ptr());
  }

  nb::handle storage;
};

// From PyTorch's allocator too, but with no Python in between. Freeing it takes no GIL.
struct ScratchBuffer final : Buffer {
  ScratchBuffer(dlpack::Versioned* memory, int64_t size, Device device)
      : Buffer(memory->array.data, size, device), memory(memory) {}
  ~ScratchBuffer() override {
    if (Py_IsInitialized()) memory->release(memory);
  }

  dlpack::Versioned* memory;
};

// Unlike in_python, it lets the call be replayed, since each replay asks again.
template <class Work>
auto with_gil(const Work& work) {
  const nb::gil_scoped_acquire lock;
  try {
    return work();
  } catch (const nb::python_error& error) {
    throw to_error(error.value());
  }
}

std::optional<Value> current_device(const Value& /*owner*/, Symbol /*name*/) {
  return with_gil([] { return Value(nb::cast<int64_t>(cuda_function("current_device")())); });
}

class TorchGpuHost final : public GpuHost {
 public:
  Device resolve(Device named) override {
    if (!Options::current().uses_cuda) {
      fail_as(kUnsupported, "Rushlight does not compute on a GPU with RUSHLIGHT_CUDA=0");
    }
    if (!Torch::get()) fail_as(kUnsupported, "a GPU needs PyTorch in Python: import torch first");
    if (has_started_ && index_of(named) >= 0) return named;
    const int64_t current = ask_watched({}, Symbol("current_device"), current_device)->as_int();
    if (current < 0) fail_as(kUnsupported, "PyTorch has no NVIDIA GPU that Rushlight can compute on");
    table_ = with_gil([] { return dlpack::exchange_table_of(Torch::get()->tensor_type.ptr()); });
    set_autocast_widens_rms_norm(with_gil([] { return cuda_function("autocast_widens_rms_norm")().is(Py_True); }));
    has_started_ = true;
    return index_of(named) >= 0 ? named : with_index(named, static_cast<int>(current));
  }

  bool has_gpu() override {
    return with_gil(
        [] { return Torch::get() && Torch::get()->module.attr("cuda").attr("is_available")().is(Py_True); });
  }

  Queue queue(Device gpu) override {
    return with_gil([&] {
      const nb::object answer = cuda_function("queue")(index_of(gpu));
      return Queue{PyLong_AsVoidPtr(answer[0].ptr()), answer[1].is(Py_True), answer[2].is(Py_True),
                   answer[3].is(Py_True), answer[4].is(Py_True)};
    });
  }

  Ref<Buffer> allocate(Device gpu, int64_t bytes, bool is_scratch) override {
    if (is_scratch && table_ && table_->allocate) {
      dlpack::Array like{nullptr, dlpack::kCuda, index_of(gpu), 1, dlpack::kUInt, 8, 1, &bytes, nullptr, 0};
      dlpack::Versioned* memory = nullptr;
      // If it fails, the other way raises PyTorch's own error.
      if (table_->allocate(&like, &memory, nullptr, [](void*, const char*, const char*) {}) == 0) {
        return make_ref<ScratchBuffer>(memory, bytes, gpu);
      }
    }
    return with_gil([&]() -> Ref<Buffer> {
      return_freed_memory();
      const nb::object answer = cuda_function("allocate")(index_of(gpu), bytes);
      return make_ref<TorchBuffer>(PyLong_AsVoidPtr(answer[1].ptr()), bytes, gpu, answer[0]);
    });
  }

  bool has_operators() const override { return true; }

 private:
  bool has_started_ = false;
  const dlpack::ExchangeTable* table_ = nullptr;
};

}  // namespace

GpuHost& python_gpu_host() {
  static auto& host = *new TorchGpuHost;
  return host;
}

bool computes_on_gpus() {
  static int answer = -1;
  if (!Options::current().uses_cuda || !Torch::get()) return false;
  if (answer < 0) answer = cuda_function("is_usable")().is(Py_True);
  return answer > 0;
}

nb::object cuda_function(const char* name) {
  // Not a static initializer, for the reason that border_function gives.
  static PyObject* module = nullptr;
  if (!module) module = nb::module_::import_("rushlight._cuda").release().ptr();
  return nb::handle(module).attr(name);
}

nb::handle torch_storage_of(const Buffer& buffer) {
  const auto* torchs = is_gpu(buffer.device()) ? dynamic_cast<const TorchBuffer*>(&buffer) : nullptr;
  return torchs ? torchs->storage : nb::handle();
}

void return_freed_memory() {
  if (are_gpus_in_use()) FreedStorages::get().release();
}

}  // namespace rl
