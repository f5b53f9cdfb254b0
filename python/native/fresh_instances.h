#pragma once

#include "host_instance.h"

namespace rl {

// The instances that the running call has made, and Python has not seen. Python's collector cannot see their
// attributes, so at the call's end those that only reach each other are emptied.
std::shared_ptr<std::unordered_set<HostInstance*>> fresh_instances();

}  // namespace rl
