#pragma once

#include <Python.h>

#include "api/dlpack.h"

// The table through which a Python type exchanges its tensors.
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
