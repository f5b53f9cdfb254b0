#pragma once

#include <algorithm>
#include <string_view>

namespace rl {

// Whether Python's built-in type of that name has the attribute, whether or not we do. Programs ask with `hasattr`.
bool python_has_attribute(std::string_view type, std::string_view name);

}  // namespace rl
