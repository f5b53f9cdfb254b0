#pragma once

#include "rushlight/rushlight.h"

// NumPy's file format for one array. A failure throws an error that names the file.
namespace rushlight::cli {

Tensor read_npy(const std::string& path);
void write_npy(const std::string& path, const Tensor& tensor);

}  // namespace rushlight::cli
