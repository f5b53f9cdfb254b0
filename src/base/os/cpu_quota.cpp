#include "base/os/cpu_quota.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <fstream>
#include <sstream>

namespace rl {
namespace {

namespace fs = std::filesystem;

bool lists_cpu(const std::string& list) { return ("," + list + ",").find(",cpu,") != std::string::npos; }

// The process's group in version 2's one hierarchy, or in that of version 1's cpu controller.
std::optional<fs::path> own_group(const fs::path& root, bool is_version_2) {
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    if (is_version_2 ? controllers.empty() : lists_cpu(controllers)) return path;
  }
  return std::nullopt;
}

// No limit is written as "max" in version 2, and as -1 in version 1.
double limit_of(const fs::path& group, bool is_version_2) {
  double quota = 0;
  double period = 0;
  if (is_version_2) {
    std::ifstream(group / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : HUGE_VAL;
}

}  // namespace

std::optional<int> cpu_quota(const fs::path& root) {
  double least = HUGE_VAL;
  std::ifstream mounts(root / "proc/self/mountinfo");
  // Each line is: id parent device top point ... - type source options
  for (std::string line; std::getline(mounts, line);) {
    std::string unused;
    std::string top;
    std::string point;
    std::string type;
    std::string options;
    std::istringstream(line) >> unused >> unused >> unused >> top >> point;
    std::istringstream(line.substr(std::min(line.find(" - "), line.size()))) >> unused >> type >> unused >> options;
    const bool is_version_2 = type == "cgroup2";
    if (!is_version_2 && (type != "cgroup" || !lists_cpu(options))) continue;
    const std::optional<fs::path> own = own_group(root, is_version_2);
    if (!own) continue;
    // The limit of every group on the way down holds.
    fs::path group = root / fs::path(point).relative_path();
    least = std::min(least, limit_of(group, is_version_2));
    for (const fs::path& part : own->lexically_relative(top)) {
      if (part == "..") break;
      least = std::min(least, limit_of(group /= part, is_version_2));
    }
  }
  return least < INT_MAX ? std::optional(static_cast<int>(std::ceil(least))) : std::nullopt;
}

}  // namespace rl
