#pragma once

#include "base/source.h"

// What can be told from an archive's source, and mended in it, before it is parsed.
namespace rl {

// Whether we wrote it from a Python program. torch.jit writes no comments, and drops ours when it saves a file again.
bool is_own_source(std::string_view text);

// With what TorchScript reads otherwise than Python spelled in Python's way.
Ref<const Source> as_python(const Ref<const Source>& source);

}  // namespace rl
