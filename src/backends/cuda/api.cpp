#include "backends/cuda/api.h"

#include "base/os/process.h"

namespace rl::cuda {
namespace {

// The first that takes the version of PTX that we write.
constexpr int kOldestDriver = 12010;

template <class Signature>
void look_up(Signature*& function, const char* name, const SharedLibrary& library, std::string_view what) {
  function = reinterpret_cast<Signature*>(library.find(name));
  if (!function) fail("{} is too old for Rushlight: it lacks {}", what, name);
}

#define RL_BIND(member, ...) look_up(table.member.attempt, table.member.name, library, what);

Driver open_driver() {
  constexpr std::string_view what = "the NVIDIA driver";
  const SharedLibrary library({"libcuda.so.1"}, "cuInit");
  if (!library.failure.empty()) fail("CUDA needs the NVIDIA driver, which was not found ({})", library.failure);
  Driver table;
  int version = 0;
  RL_BIND(cuDriverGetVersion)
  if (table.cuDriverGetVersion.attempt(&version) != 0 || version < kOldestDriver) {
    fail("the NVIDIA driver is too old: it supports CUDA {}.{}, and Rushlight needs 12.1 or later", version / 1000,
         version % 1000 / 10);
  }
  RL_DRIVER_FUNCTIONS(RL_BIND)
  if (const int status = table.cuInit.attempt(0); status != 0) {
    const char* text = "unknown error";
    table.cuGetErrorString.attempt(status, &text);
    fail("{}: {}", status == kNoDevice ? "the NVIDIA driver finds no GPU" : "the NVIDIA driver cannot start",
         text ? text : "unknown error");
  }
  return table;
}

SharedLibrary open_library(std::initializer_list<const char*> names, const char* sample, std::string_view what,
                           std::string_view work) {
  SharedLibrary library(names, sample);
  if (!library.failure.empty()) {
    fail("{} on a GPU needs {}, which was not found ({}): install it, or add its folder to LD_LIBRARY_PATH", work, what,
         library.failure);
  }
  return library;
}

Blas open_blas() {
  constexpr std::string_view what = "cuBLASLt";
  const SharedLibrary library =
      open_library({"libcublasLt.so.13", "libcublasLt.so.12"}, "cublasLtCreate", what, "a product");
  Blas table;
  RL_BLAS_FUNCTIONS(RL_BIND)
  look_up(table.status_text, "cublasLtGetStatusString", library, what);
  return table;
}

Dnn open_dnn() {
  constexpr std::string_view what = "cuDNN 9";
  const SharedLibrary library = open_library({"libcudnn.so.9"}, "cudnnCreate", what, "a convolution");
  Dnn table;
  RL_DNN_FUNCTIONS(RL_BIND)
  look_up(table.status_text, "cudnnGetErrorString", library, what);
  look_up(table.last_error, "cudnnGetLastErrorString", library, what);
  look_up(table.version, "cudnnGetVersion", library, what);
  return table;
}

}  // namespace

const Driver& driver() {
  static const Driver table = open_driver();
  return table;
}

const Blas& cublas() {
  static const Blas table = open_blas();
  return table;
}

const Dnn& cudnn() {
  static const Dnn table = open_dnn();
  return table;
}

void fail_in_library(const char* function, int status) {
  const std::string_view name = function;
  const char* text = nullptr;
  char details[512] = {};
  int out_of_memory = kOutOfMemory;
  if (name.starts_with("cublas")) {
    text = cublas().status_text(status);
    out_of_memory = blas::kAllocationFailed;
  } else if (name.starts_with("cudnn")) {
    cudnn().last_error(details, sizeof(details));
    text = *details ? details : cudnn().status_text(status);
    out_of_memory = dnn::kDeviceAllocationFailed;
  } else {
    driver().cuGetErrorString.attempt(status, &text);
  }
  if (status == out_of_memory) fail_as(kMemoryError, "the GPU is out of memory, in {}", name);
  fail("CUDA's {} failed: {} (status {})", name, text ? text : "unknown error", status);
}

}  // namespace rl::cuda
