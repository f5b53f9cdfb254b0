#pragma once

namespace rl {

// LAPACK's plane rotations have had other signs since its version 3.10. The signs of eigenvectors follow from them, and
// PyTorch's symmetric eigenvectors come from the older ones. While this lives, its thread's rotations have those.
class OlderRotations {
 public:
  OlderRotations();
  OlderRotations(const OlderRotations&) = delete;
  OlderRotations& operator=(const OlderRotations&) = delete;
  ~OlderRotations();
};

}  // namespace rl
