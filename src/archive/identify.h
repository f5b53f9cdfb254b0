#pragma once

#include "archive/zip.h"

// Tells a TorchScript archive from the files that are mistaken for one. A refusal says what the file is, and what to
// do.
namespace rl {

Ref<Buffer> read_file(const std::string& path);

// The archive's records, named from its top folder. It is TorchScript's or a .pt2 file.
Zip open_archive(Ref<Buffer> file);

// The record by which a .pt2 file is known, and the one up to PyTorch 2.7.
inline constexpr const char* kPackageRecord = "archive_format";
inline constexpr const char* kOlderPackageRecord = "serialized_exported_program.json";
bool is_package(const Zip& archive);

// Raises for a version that we do not know.
int archive_version(const Zip& archive);

}  // namespace rl
