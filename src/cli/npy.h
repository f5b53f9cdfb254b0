#pragma once

#include "rushlight/rushlight.h"

// NumPy's file formats, for one array and for several. A failure throws an error that names the file.
namespace rushlight::cli {

using NamedArrays = std::vector<std::pair<std::string, Tensor>>;

Tensor read_npy(const std::string& path);
void write_npy(const std::string& path, const Tensor& tensor);
void write_npz(const std::string& path, const NamedArrays& arrays);

}  // namespace rushlight::cli
