#pragma once

#include <Python.h>

#include "api/dlpack.h"

// The layout of DLPack's C exchange API, which PyTorch exposes as Tensor.__dlpack_c_exchange_api__.
namespace rl::dlpack {

struct ExchangeTable {
  uint32_t major;
  uint32_t minor;
  const void* previous;
  const void* allocate;
  const void* take;
  int (*give)(Versioned* array, PyObject** result);
  int (*borrow)(PyObject* object, Array* result);
};

}  // namespace rl::dlpack
