#pragma once

#include <cstdint>

// Large blocks of memory are recycled, since fresh pages cost more than most kernels.
namespace rl {

// Aligned for a Buffer. Null if memory has run out. `size` grows to that of the block.
void* take_block(int64_t& size);
void give_back_block(void* memory, int64_t size);

// Returns to the system the blocks that wait to be used again.
void free_idle_blocks();

}  // namespace rl
