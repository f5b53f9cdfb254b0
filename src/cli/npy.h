#pragma once

#include <optional>

#include "rushlight/rushlight.h"

// NumPy's file formats, for one array and for several. A failure throws an error that names the file.
namespace rushlight::cli {

using NamedArrays = std::vector<std::pair<std::string, Tensor>>;

Tensor read_npy(const std::string& path);
// In the file's order: all of its arrays, or the one that has the name `only`.
NamedArrays read_npz(const std::string& path, const std::optional<std::string>& only = std::nullopt);
void write_npy(const std::string& path, const Tensor& tensor);
void write_npz(const std::string& path, const NamedArrays& arrays, bool compress);

}  // namespace rushlight::cli
