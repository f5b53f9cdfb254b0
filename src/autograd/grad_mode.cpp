#include "autograd/grad_mode.h"

#include "autograd/tape.h"

namespace rl {
namespace {

// Outside inference mode, grad_enabled() alone says whether gradients are enabled.
thread_local GradMode last_set;

}  // namespace

bool& grad_enabled() {
  thread_local bool enabled = false;
  return enabled;
}

bool in_inference_mode() { return last_set.is_inference; }

GradMode GradMode::current() { return last_set.is_inference ? last_set : GradMode{grad_enabled()}; }

void GradMode::make_current() const {
  last_set = *this;
  grad_enabled() = is_enabled && !is_inference;
}

}  // namespace rl
