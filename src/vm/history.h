#pragma once

#include "ir/function.h"

// Which functions have run in this process. Where a program leads into too much code, `save` keeps only those.
namespace rl {

// `optimized` tells which of its callees were inlined, and so will never be called themselves.
void note_has_run(const Function& function, const Function& optimized);
bool has_run(const Function& function);

}  // namespace rl
