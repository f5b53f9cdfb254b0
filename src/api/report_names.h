// How a report names places and launches.
#pragma once

#include "api/access.h"

namespace rushlight::detail {

inline std::string place_of(const std::string& file, int line) {
  return file.empty() ? "" : rl::format("{}:{}", file.substr(file.rfind('/') + 1), line);
}

inline std::string title_of(const Launch& launch) {
  return launch.operations.empty() ? launch.kind : launch.kind + ": " + launch.operations;
}

}  // namespace rushlight::detail
