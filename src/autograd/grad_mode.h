#pragma once

namespace rl {

// The switches of one thread that a program sets with no_grad, inference_mode and their kin. History is recorded
// (grad_enabled() in tape.h) if gradients are enabled outside inference mode.
struct GradMode {
  static GradMode current();
  void make_current() const;
  bool operator==(const GradMode&) const = default;

  bool is_enabled = false;
  bool is_inference = false;
};

}  // namespace rl
