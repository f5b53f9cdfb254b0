#pragma once

#include "codegen/compiler.h"
#include "nest/compiled.h"

namespace rl {

// The symbol of a nest's code, and the digest that it is made from. Naming code by its nest, and not by its kernel,
// keeps the disk cache right when a generator changes.
struct CodeName {
  CodeName(const Nest& nest, const std::string& machine_fingerprint);

  Digest digest;
  std::string symbol;
};

// Compiles for this machine, through the disk cache.
NestCompiler& host_compiler();

}  // namespace rl
