#pragma once

#include <string>
#include <string_view>

// What the environment variables ask for. They are read when needed, so a program may set them after it starts.
namespace rl {

// RUSHLIGHT_STRICT: handing work to the host is an error.
bool strict_mode();

// RUSHLIGHT_CACHE_DIR, or the user's cache folder; empty if there is none.
std::string cache_directory();

// RUSHLIGHT_WINOGRAD
bool allows_winograd();

// RUSHLIGHT_TARGET: the processors whose vectors kernels are sized for; empty for the host's own.
std::string target_name();

// OMP_NUM_THREADS
bool has_stated_thread_count();

// RUSHLIGHT_DUMP
bool dumping();
// Writes `text` to the dump folder. Characters that do not belong in a file name are replaced.
void dump(std::string_view file_name, std::string_view text);

}  // namespace rl
