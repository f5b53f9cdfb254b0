#pragma once

#include <span>
#include <string>

#include "base/options.h"
#include "nest/machine.h"
#include "nest/nest.h"

namespace rl {

const Machine& host_machine();
// Every NVIDIA GPU from Turing on. Its assembly is PTX, which the driver compiles for the GPU at hand.
const Machine& nvidia_machine();
// Everything that decides which code a nest becomes.
std::string fingerprint_of(const Machine& machine);

enum class Emit : uint8_t { Object, Assembly };

// Safe to call from several threads at once.
std::string compile_nest(const Nest& nest, const std::string& name, const Machine& machine, Emit what);
// The same through the disk cache, in which `digest` names the nest and the machine.
std::string cached_code(const Nest& nest, const std::string& name, const Digest& digest, const Machine& machine,
                        Emit what, const Options& options);
// Object code for a constant with each of these names, which holds the address of `text` and then those of the
// functions. All names but the first are weak.
std::string compile_table(std::span<const std::string> names, const std::string& text,
                          std::span<const std::string> functions, const Machine& machine);
// How many kernels this process has compiled, as opposed to found in a cache.
int64_t kernels_compiled();

}  // namespace rl
