#pragma once

#include "backends/cpu/kernels/kernel.h"
#include "nest/nest.h"

namespace rl {

// The nest runs the tasks from TaskBegin to TaskEnd.
//
// A task of a loop kernel is one chunk of the last outer axis, at one index of the others.
void generate_loops(const Kernel& kernel, Nest& nest);
// A task of a contraction is one block of rows in one panel of one batch.
void generate_tiles(const Kernel& kernel, Nest& nest);

// A task of a Winograd transform is one tile.
void generate_winograd(const Kernel& kernel, Nest& nest);

inline void generate(const Kernel& kernel, Nest& nest) {
  (kernel.contracts() ? generate_tiles : kernel.is<WinogradForm>() ? generate_winograd : generate_loops)(kernel, nest);
}

}  // namespace rl
