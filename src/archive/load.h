#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "ir/value.h"

namespace rl {

struct Archive {
  Value root;  // an Instance of a module's class
  std::map<std::string, std::string> extra_files;
  int version = 0;                    // of TorchScript's format; 0 if the root is from our own program
  std::set<std::string> unsupported;  // why it cannot be loaded, if it was only surveyed
};

// To be called inside run_call, since loading runs the archive's __setstate__ methods. Its tensors are on the CPU
// and marked as constant.
Archive load_archive(const std::string& path);
// Copies what it needs from `bytes`. `name` is for errors.
Archive load_archive(std::string_view bytes, const std::string& name);

// Reads an archive and runs none of its code, so the root is only good to look at. A Refusal stands for each value
// that we cannot hold, and an object with a __setstate__ has no attribute but its `__state__`.
Archive survey_archive(const std::string& path);

}  // namespace rl
