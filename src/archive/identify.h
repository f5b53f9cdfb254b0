#pragma once

#include "archive/zip.h"

// Tells a TorchScript archive from the files that are mistaken for one. A refusal says what the file is, and what to
// do.
namespace rl {

Ref<Buffer> read_file(const std::string& path);

// The archive's records, named from its top folder.
Zip open_archive(Ref<Buffer> file);

// Raises for a version that we do not know.
int archive_version(const Zip& archive);

}  // namespace rl
