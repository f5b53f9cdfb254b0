#pragma once

#include <algorithm>
#include <string_view>

namespace rl {

// Whether Python's built-in type has the attribute, even if Rushlight does not implement it. This serves `hasattr`.
bool python_has_attribute(std::string_view type, std::string_view name);

}  // namespace rl
