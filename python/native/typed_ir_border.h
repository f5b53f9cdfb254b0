#pragma once

#include "export/typed_ir.h"
#include "python.h"

namespace rl {

// The body of a flat call as the nodes of `rushlight._onnx.ir`.
nb::list to_python_ir(const typed::Block& body);

}  // namespace rl
