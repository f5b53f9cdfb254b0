// Replaces LAPACK's routine that finds the rotation which takes (f, g) to (length, 0).
#include "library/rotations.h"

#include <cmath>
#include <limits>

namespace rl {
namespace {

thread_local bool has_older_signs = false;

template <class Real>
void find_rotation(Real f, Real g, Real& cosine, Real& sine, Real& length) {
  if (g == 0) {
    cosine = 1;
    sine = 0;
    length = f;
    return;
  }
  const Real squares = f * f + g * g;
  const bool is_in_range = std::isnormal(squares * std::numeric_limits<Real>::epsilon());
  const Real size = is_in_range ? std::sqrt(squares) : std::hypot(f, g);
  const bool is_negative = !has_older_signs ? f < 0 : f == 0 ? g < 0 : f < -std::abs(g);
  length = is_negative ? -size : size;
  cosine = f == 0 ? 0 : f / length;
  sine = g / length;
}

}  // namespace

OlderRotations::OlderRotations() { has_older_signs = true; }
OlderRotations::~OlderRotations() { has_older_signs = false; }

}  // namespace rl

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

void slartg_(const float& f, const float& g, float& cosine, float& sine, float& length) {
  rl::find_rotation(f, g, cosine, sine, length);
}

void dlartg_(const double& f, const double& g, double& cosine, double& sine, double& length) {
  rl::find_rotation(f, g, cosine, sine, length);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
