#pragma once

#include "graph/executor.h"
#include "vm/replayer.h"

namespace rushlight {
struct Report;
}  // namespace rushlight

namespace rl {

// What calls note down while they are being explained, from C++ or from Python.
struct CallLog {
  rushlight::Report to_report() const;

  std::vector<LaunchRecord> launches;
  std::vector<std::pair<std::string, Ref<const Site>>> host_calls;
  ReplayObstacle obstacle;  // of the last call that had one
};

}  // namespace rl
