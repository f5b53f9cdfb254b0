#pragma once

#include "commands.h"

namespace rushlight::cli {

// Literals, in which a word may also be a .npy file or a tensor to make, such as randn:1x3x224x224.
std::vector<Value> read_arguments(const Request& request);

Value call(const Module& model, const Request& request, const std::vector<Value>& arguments);

}  // namespace rushlight::cli
