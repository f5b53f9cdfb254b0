#pragma once

#include "rushlight/rushlight.h"

namespace rl {

// As the public function, but it raises our own errors, and lets through whatever the examples throw.
void build_kernels(const std::string& path, const std::function<void()>& examples,
                   const rushlight::BuildOptions& options);

}  // namespace rl
