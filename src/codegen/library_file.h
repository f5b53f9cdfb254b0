#pragma once

#include <span>
#include <string>
#include <vector>

#include "nest/machine.h"

// Object code as the libraries that linkers and loaders take.
namespace rl {

struct ObjectFile {
  std::string code;
  std::vector<std::string> symbols;  // that it defines
};

std::string static_library(std::span<const ObjectFile> objects);
// The name of a program that can link for the machine. Raises if none is installed.
std::string find_linker(const Machine& machine);
std::string shared_library(std::span<const ObjectFile> objects, const std::string& linker, const std::string& soname);

}  // namespace rl
