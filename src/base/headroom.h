#pragma once

#include <cstdint>

// LLVM and OpenMP end the process when the system refuses them memory or a thread, so we ask first.
namespace rl {

// Raises unless this many more bytes could be had.
void require_headroom(int64_t bytes);
bool can_start_threads(int count);

}  // namespace rl
