#pragma once

#include <map>
#include <string>
#include <string_view>

#include "ir/value.h"

namespace rl {

struct Archive {
  Value root;  // an Instance of a module's class
  std::map<std::string, std::string> extra_files;
};

// To be called inside run_call, since loading runs the archive's __setstate__ methods. Its tensors are on the CPU
// and marked as constant.
Archive load_archive(const std::string& path);
// Copies what it needs from `bytes`. `name` is for errors.
Archive load_archive(std::string_view bytes, const std::string& name);

}  // namespace rl
