#pragma once

#include <optional>
#include <string>
#include <vector>

namespace rushlight::cli {

struct RunRequest {
  std::string model;
  std::optional<std::string> method;  // if absent, forward with the module's hooks
  std::vector<std::string> arguments;
  std::optional<std::string> output;  // if absent, the result is printed
};

// `rushlight run`. Throws std::invalid_argument for a misuse, and another exception for a failure.
void run(const RunRequest& request);

}  // namespace rushlight::cli
