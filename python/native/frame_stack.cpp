#include "frame_stack.h"

#if PY_VERSION_HEX >= 0x030F0000 || defined(Py_GIL_DISABLED)
#error "The layout of this Python's frames is not known."
#elif PY_VERSION_HEX >= 0x030B0000
#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe_structs.h>
#endif
#else
#include <frameobject.h>
#endif

namespace rl {
namespace {

// A frame's slots are its variables, and then its stack.
struct Extent {
  int variables;
  int end;
};

#if PY_VERSION_HEX >= 0x030E0000
// The lowest bit marks a borrowed reference, and the next bit a tagged integer.
PyObject* slot(PyFrameObject* frame, int index) {
  const uintptr_t bits = frame->f_frame->localsplus[index].bits;
  return bits & 2 ? nullptr : reinterpret_cast<PyObject*>(bits & ~uintptr_t{1});  // NOLINT(performance-no-int-to-ptr)
}
#elif PY_VERSION_HEX >= 0x030B0000
PyObject* slot(PyFrameObject* frame, int index) { return frame->f_frame->localsplus[index]; }
#else
PyObject* slot(PyFrameObject* frame, int index) { return frame->f_localsplus[index]; }
#endif

Extent extent_of(PyFrameObject* frame, [[maybe_unused]] int depth) {
#if PY_VERSION_HEX >= 0x030B0000
  PyCodeObject* const code = PyFrame_GetCode(frame);
  const int variables = code->co_nlocalsplus;
  Py_DECREF(code);
#else
  const int variables = static_cast<int>(frame->f_valuestack - frame->f_localsplus);
#endif
#if PY_VERSION_HEX >= 0x030E0000
  return {variables, static_cast<int>(frame->f_frame->stackpointer - frame->f_frame->localsplus)};
#elif PY_VERSION_HEX >= 0x030C0000
  return {variables, variables + depth};
#elif PY_VERSION_HEX >= 0x030B0000
  return {variables, frame->f_frame->stacktop};
#else
  return {variables, variables + frame->f_stackdepth};
#endif
}

}  // namespace

std::vector<PyObject*> top_of_stack(PyFrameObject* frame, int count, int depth) {
  const auto [variables, end] = extent_of(frame, depth);
  std::vector<PyObject*> values;
  if (end - count < variables) return values;
  for (int index = end - count; index < end; ++index) {
    if (PyObject* const value = slot(frame, index)) values.push_back(value);
  }
  return values;
}

PyObject* local_slot(PyFrameObject* frame, int index) {
  return index >= 0 && index < extent_of(frame, 0).variables ? slot(frame, index) : nullptr;
}

}  // namespace rl
