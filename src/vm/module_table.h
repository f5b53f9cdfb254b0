#pragma once

#include "vm/instance.h"

namespace rl {

// The __dict__ of a frozen or saved module. As in Python, it lacks the weights and the submodules. It is a view, since
// the instance keeps those together with the rest.
Value module_table(Ref<Instance> module);

}  // namespace rl
