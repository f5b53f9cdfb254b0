#pragma once

#include <vector>

#include "backends/cpu/schedule.h"

// Sizes and threads decide a kernel's tile, its number of axes and a few short cuts. Its general variant has the same
// expression with none of that tuning, so it can stand in where the tuned kernel has not been built.
namespace rl {

// The quickest first.
std::vector<Kernel> general_variants(const Kernel& kernel, const Target& target);
// Those, and the variants that much smaller sizes would want.
std::vector<Kernel> variants_to_build(const Kernel& kernel, const Target& target);
// Sizes also decide how a convolution is done, and how wide a sum is. With these targets, the plans for any one size
// take each of the ways.
std::vector<Target> leanings_of(const Target& target, bool convolves);
// The same loops for a general variant of their kernel, whose extra axes have one step.
Schedule schedule_for(const Kernel& general, Schedule schedule);

}  // namespace rl
