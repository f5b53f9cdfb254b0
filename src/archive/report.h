#pragma once

#include "archive/load.h"

namespace rl {

// What `rushlight inspect` tells of an archive that has been surveyed, as a dict of plain values.
Value summarize(const Archive& archive);

}  // namespace rl
