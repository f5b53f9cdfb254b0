#pragma once

#include "runtime/host.h"

namespace rushlight::detail {

// The host that gives a model's output to the handler of set_print_handler. Null while there is no handler.
rl::Host* printing_host();

}  // namespace rushlight::detail
