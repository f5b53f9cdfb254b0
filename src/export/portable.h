#pragma once

#include <functional>
#include <map>

#include "export/script_types.h"

namespace rl {

// The version of TorchScript's format whose operators mean what Python's do.
inline constexpr int kPortableVersion = 10;

// Gives PyTorch's schemas for an operator such as "aten::add". If it is null, ours stand in for them.
using SchemaSource = std::function<std::vector<std::string>(const std::string& op)>;

// What an archive that PyTorch can read holds.
struct ScriptBundle {
  int version = kPortableVersion;
  std::map<std::string, std::string> files;  // source, by the name of its record
  std::vector<Value> constants;
  Value root;               // Instances whose classes declare their members
  bool meets_host = false;  // it has left out a call of the host, or has looked into sys.modules
  bool is_exact = true;     // it accepts every call that the original does, with the same results
};

// Translates a module into statically typed TorchScript, or throws an Obstacle. To be called inside run_call.
ScriptBundle make_portable(const Value& module, const SchemaSource& schemas);

// A module that PyTorch refuses to load, with this message.
ScriptBundle make_notice(const std::string& message);

}  // namespace rl
