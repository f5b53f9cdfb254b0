#include "api/engine.h"

#include "graph/evaluator.h"

namespace rl {

Executor& engine() { return plain_evaluator(); }

int64_t kernels_compiled() { return 0; }

}  // namespace rl
