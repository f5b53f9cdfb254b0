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

// A task of a scatter is one range of offsets, at one index of the outer axes.
void generate_scatter(const Kernel& kernel, Nest& nest);
// A task of attention is a block of queries of one head, or for the keys' gradient, a block of keys.
void generate_attention(const Kernel& kernel, Nest& nest);

inline void generate(const Kernel& kernel, Nest& nest) {
  (kernel.contracts()           ? generate_tiles
   : kernel.is<WinogradForm>()  ? generate_winograd
   : kernel.is<ScatterForm>()   ? generate_scatter
   : kernel.is<AttentionForm>() ? generate_attention
                                : generate_loops)(kernel, nest);
}

}  // namespace rl
