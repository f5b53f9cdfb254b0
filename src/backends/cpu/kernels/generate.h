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
// The same for a TileForm that takes streams, whose only axes are the columns and the depth.
void generate_streams(const Kernel& kernel, Nest& nest);

// A task of a Winograd transform is one tile.
void generate_winograd(const Kernel& kernel, Nest& nest);

// A task of a scatter is one range of offsets, at one index of the outer axes.
void generate_scatter(const Kernel& kernel, Nest& nest);
// A task of attention is a block of queries of one head, or for the keys' gradient, a block of keys.
void generate_attention(const Kernel& kernel, Nest& nest);
// A task of short attention is one query of one head.
void generate_short_attention(const Kernel& kernel, Nest& nest);

inline void generate(const Kernel& kernel, Nest& nest) {
  if (kernel.is<TileForm>() && kernel.as<TileForm>().takes_streams) return generate_streams(kernel, nest);
  if (kernel.contracts()) return generate_tiles(kernel, nest);
  if (kernel.is<WinogradForm>()) return generate_winograd(kernel, nest);
  if (kernel.is<ScatterForm>()) return generate_scatter(kernel, nest);
  if (!kernel.is<AttentionForm>()) return generate_loops(kernel, nest);
  kernel.as<AttentionForm>().is_short ? generate_short_attention(kernel, nest) : generate_attention(kernel, nest);
}

}  // namespace rl
