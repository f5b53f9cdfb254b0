#pragma once

#include "export/signature.h"

namespace rl {

// The overloads that TorchScript is taken to have, in a process with no PyTorch to ask.
std::vector<Signature> assumed_signatures(const std::string& op);

}  // namespace rl
