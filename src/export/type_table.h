#pragma once

#include <map>
#include <string>

#include "runtime/type.h"

namespace rl {

// The package of the classes that a TypeTable defines.
inline constexpr std::string_view kSupportPackage = "__torch__.rushlight";

// Names types in TorchScript, and defines the classes that those names refer to.
class TypeTable {
 public:
  // Throws an Obstacle if TorchScript has no such type. A named tuple gets its class the first time.
  std::string spell(const Type& type);
  // The same, for a type that will be printed later: the obstacle must be raised at the line that needs the type.
  void declare(const Type& type) { spell(type); }
  // Whether TorchScript sees no difference, as between a dtype and an int.
  bool are_same(const Type& a, const Type& b);
  // The name of a context manager that sets the grad mode.
  std::string grad_switch();

  const std::string& class_definitions() const { return definitions_; }

 private:
  std::string definitions_;
  std::map<std::string, std::string> tuple_classes_;  // names by definition
};

}  // namespace rl
