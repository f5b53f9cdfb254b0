#pragma once

#include <filesystem>
#include <optional>

namespace rl {

// How many processors' time the process's control groups allow, rounded up: 2 under `docker run --cpus 1.5`. Nothing if
// they set no limit. `root` is where /proc and the groups' mounts are looked for.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace rl
