#pragma once

#include <Python.h>

#include <vector>

// Reads the interpreter's own frames, for which CPython has no public interface. It is the only code that depends on
// their layout. Call it only from a tracing or monitoring callback, on the frame that is about to run an instruction.
namespace rl {

// The top `count` slots of the value stack, deepest first, as borrowed references. Empty slots are left out.
// Python 3.12 and 3.13 do not store how deep the stack is, so there the caller works out `depth` from the bytecode.
std::vector<PyObject*> top_of_stack(PyFrameObject* frame, int count, int depth);

// What is in the slot of a local variable, or null. Cells come after the plain variables.
PyObject* local_slot(PyFrameObject* frame, int index);

}  // namespace rl
