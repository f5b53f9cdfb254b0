#pragma once

#include <Python.h>

#include "api/dlpack.h"

// The layout of DLPack's C exchange API, which PyTorch exposes as Tensor.__dlpack_c_exchange_api__.
namespace rl::dlpack {

struct ExchangeTable {
  uint32_t major;
  uint32_t minor;
  const void* previous;
  int (*allocate)(Array* like, Versioned** result, void* context, void (*on_error)(void*, const char*, const char*));
  const void* take;
  int (*give)(Versioned* array, PyObject** result);
  int (*borrow)(PyObject* object, Array* result);
};

// Null if the class has none that we know.
inline const ExchangeTable* exchange_table_of(PyObject* tensor_type) {
  PyObject* const capsule = PyObject_GetAttrString(tensor_type, "__dlpack_c_exchange_api__");
  const auto* found =
      capsule ? static_cast<ExchangeTable*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api")) : nullptr;
  Py_XDECREF(capsule);
  PyErr_Clear();
  return found && found->major == 1 && found->borrow ? found : nullptr;
}

}  // namespace rl::dlpack
