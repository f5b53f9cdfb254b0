#pragma once

#include "archive/load.h"
#include "archive/zip.h"

// Reads the .pt2 files that torch.export.save writes.
namespace rl::exported {

// The root is a module with the program's weights under their names, and the program as its `forward`.
Archive load_package(const Zip& zip, const LoadOptions& options, bool only_surveys);

}  // namespace rl::exported
