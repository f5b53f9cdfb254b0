#pragma once

#include "archive/load.h"

namespace rl {

// What `rushlight inspect` prints about an archive that has been surveyed.
std::string describe(const Archive& archive);

}  // namespace rl
