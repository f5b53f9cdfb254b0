#pragma once

#include <map>

#include "runtime/object.h"

namespace rl {

// What would raise as unsupported, if it were reached, in all the code that a value leads to: each reason, with the
// first line that has it.
std::map<std::string, Ref<const Site>> find_gaps(const Value& root);
// The same for the names of the custom operators, whether or not they have been registered.
std::map<std::string, Ref<const Site>> find_custom_operators(const Value& root);

}  // namespace rl
