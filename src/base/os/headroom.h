#pragma once

#include <cstdint>

// LLVM and OpenMP end the process when the system refuses them memory or a thread, so we ask first.
namespace rl {

// Several times what LLVM takes for a large kernel.
inline constexpr int64_t kBytesToCompile = 64 << 20;

bool has_headroom(int64_t bytes);
// Raises unless this many more bytes could be had.
void require_headroom(int64_t bytes);
bool can_start_threads(int count);
// The loader ends the process too, if it cannot give a thread its own variables when they are first used. Those for
// exceptions would otherwise be asked for just when memory has run out.
void claim_thread_variables();

}  // namespace rl
