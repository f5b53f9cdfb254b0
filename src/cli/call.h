#pragma once

#include "commands.h"
#include "signature.h"

namespace rushlight::cli {

// Literals, by position or as NAME=VALUE, in which a word may also be a .npy or .npz file, or a tensor to make, such as
// randn:1x3x224x224.
Literals read_arguments(const Request& request);

// The call that the request asks for, with its arguments checked against the method's parameters.
std::function<Value()> prepare_call(const Module& model, const Request& request, const Literals& given);

}  // namespace rushlight::cli
