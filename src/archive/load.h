#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "archive/pickle.h"

namespace rl {

struct Archive {
  Value root;  // an Instance of a module's class
  std::map<std::string, std::string> extra_files;
  int version = 0;                    // of TorchScript's format; 0 if the root is from our own program
  std::set<std::string> unsupported;  // why it cannot be loaded, if it was only surveyed
  bool is_exported = false;           // it is a .pt2 file, and has no version
};

// Gives None if the host cannot make it either.
using HostTensorMaker = std::function<Value(const HostTensor&)>;

struct LoadOptions {
  // Where its tensors go. With none, each goes where it was.
  std::optional<Device> device = Device::Cpu;
  HostTensorMaker make_host_tensor = nullptr;
  // The schema of an overload that is registered with the host, or else "".
  std::function<std::string(const std::string& name, const std::string& overload)> find_host_schema = nullptr;
};

// To be called inside run_call, since loading runs the archive's __setstate__ methods. Its tensors are marked as
// constant.
Archive load_archive(const std::string& path, const LoadOptions& options = {});
// Copies what it needs from `bytes`. `name` is for errors.
Archive load_archive(std::string_view bytes, const std::string& name, const LoadOptions& options = {});

// Reads an archive and runs none of its code, so the root is only good to look at. A Refusal stands for each value
// that we cannot hold, and an object with a __setstate__ has no attribute but its `__state__`.
Archive survey_archive(const std::string& path);

}  // namespace rl
