#pragma once

#include "rushlight/rushlight.h"

namespace rushlight::cli {

// On one line. A tensor becomes an object with its dtype, shape and data. What JSON has no form for becomes a string.
std::string to_json(const Value& value);

}  // namespace rushlight::cli
