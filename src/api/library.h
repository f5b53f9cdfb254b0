#pragma once

#include "backends/cpu/target.h"
#include "nest/compiled.h"

// Where the two libraries differ. The files in api/full define these for librushlight, and those in api/small for
// librushlight_runtime. The latter also refuse in place of what that one leaves out, such as saving.
namespace rl {

// Null if there is none.
NestCompiler* kernel_compiler();
// For when no kernels have been loaded.
Target own_target();

}  // namespace rl
