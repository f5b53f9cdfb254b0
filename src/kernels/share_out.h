#pragma once

#include <functional>

#include "kernels/backend.h"

namespace rl {

// Calls work(i) for each i, on whichever thread is free, and raises the first error afterwards.
void share_out(Backend& backend, size_t count, const std::function<void(size_t)>& work);

}  // namespace rl
