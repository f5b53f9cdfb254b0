#pragma once

#include <optional>
#include <string>

#include "base/hash.h"

// Object code, kept between processes in a folder that only its user can write. Any fault costs time and no more.
namespace rl {

std::optional<std::string> read_cached_object(const std::string& cache_folder, const Digest& name);
void write_cached_object(const std::string& cache_folder, const Digest& name, const std::string& object);

}  // namespace rl
