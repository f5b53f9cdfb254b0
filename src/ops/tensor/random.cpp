// An element's random bits are a hash of its position and of a seed that the host draws for each operator. So they
// fuse like any other elementwise work, and do not depend on the number of threads.

#include "ops/tensor/random.h"

#include <cmath>
#include <numbers>

#include "graph/devices.h"
#include "graph/recorder.h"
#include "graph/views.h"
#include "ops/define.h"
#include "ops/tensor/elementwise.h"
#include "runtime/host.h"

namespace rl {
namespace {

thread_local const Value* chosen_generator = nullptr;

Tensor top_bits(const Tensor& bits, int count) {
  return binary(Prim::Shr, bits, 64 - count) & (INT64_MAX >> (63 - count));
}

// SplitMix64, by Steele, Lea and Flood.
Tensor random_bits(const Dims& sizes) {
  const auto times = [](const Tensor& x, uint64_t factor) { return x * static_cast<int64_t>(factor); };
  Tensor bits = times(view(iota(check_shape(sizes)), sizes), 0x9E3779B97F4A7C15) +
                draw_seed(DeviceScope::current(), chosen_generator ? *chosen_generator : Value());
  bits = times(bits ^ top_bits(bits, 34), 0xBF58476D1CE4E5B9);
  bits = times(bits ^ top_bits(bits, 37), 0x94D049BB133111EB);
  return bits ^ top_bits(bits, 33);
}

// Alpha dropout keeps the mean and the variance of a SELU's output.
Tensor drop(const Tensor& x, double probability, bool training, bool whole_channels, bool alpha) {
  if (std::isnan(probability) || probability < 0 || probability > 1) {
    fail("dropout probability has to be between 0 and 1, but got {}", probability);
  }
  if (!training || probability == 0 || x.numel() == 0) return x;
  if (probability == 1) return x * 0;
  if (!is_floating(x.dtype())) fail("dropout needs a floating-point tensor, not one of dtype {}", x.dtype());
  Dims sizes = x.sizes();
  if (whole_channels) {
    if (x.rank() < 2) fail("dropout of channels needs at least 2 dimensions, but the input has shape {}", sizes);
    std::fill(sizes.begin() + 2, sizes.end(), 1);
  }
  const Tensor kept = cast(uniform(sizes, compute_type(x.dtype())) >= probability, compute_type(x.dtype()));
  if (!alpha) return cast(widened(x) * (kept * (1 / (1 - probability))), x.dtype());
  constexpr double kSaturation = 1.7580993408473766;
  const double scale = 1 / std::sqrt((kSaturation * kSaturation * probability + 1) * (1 - probability));
  return cast((widened(x) * kept + (kept + (probability - 1)) * kSaturation) * scale, x.dtype());
}

template <bool whole_channels, bool alpha>
Tensor drop_as(const Tensor& x, double probability, bool training) {
  return drop(x, probability, training, whole_channels, alpha);
}

// Python's torch.manual_seed gives the default generator, for which None stands.
Value manual_seed(const Value& generator, int64_t seed) {
  Recorder::current().before_effect();
  Context::current().host->seed_generator(generator, seed);
  return generator;
}

Value make_generator(const Value& device, std::optional<int64_t> seed) {
  const Device place = device.is_none()  ? Device::Cpu
                       : device.is_str() ? device_named(device.as_str())
                                         : device.as_device();
  const Value generator = Context::current().host->make_generator(place);
  return seed ? manual_seed(generator, *seed) : generator;
}

const Operators operators{
    {"manual_seed(int seed) -> ()", +[](int64_t seed) { return manual_seed({}, seed); }, kImpure | kNeedsRunTime},
    {"manual_seed(Any self, int seed) -> Any", manual_seed, kImpure | kNeedsRunTime | kMayAlias},
    {"Generator(*, Device? device=None, int? seed=None) -> Any", make_generator, kImpure | kNeedsRunTime},
    {"dropout(Tensor input, float p, bool train) -> Tensor", drop_as<false, false>, kImpure | kRepeatable | kMayAlias},
    {"feature_dropout(Tensor input, float p, bool train) -> Tensor", drop_as<true, false>,
     kImpure | kRepeatable | kMayAlias},
    {"alpha_dropout(Tensor input, float p, bool train) -> Tensor", drop_as<false, true>,
     kImpure | kRepeatable | kMayAlias},
    {"feature_alpha_dropout(Tensor input, float p, bool train) -> Tensor", drop_as<true, true>,
     kImpure | kRepeatable | kMayAlias},
};

}  // namespace

GeneratorScope::GeneratorScope(const Value& generator) : outer_(chosen_generator) {
  if (!generator.is_none()) chosen_generator = &generator;
}

GeneratorScope::~GeneratorScope() { chosen_generator = outer_; }

Tensor dropout(const Tensor& x, double probability) { return drop(x, probability, true, false, false); }

Tensor uniform(const Dims& sizes, DType dtype) {
  if (!is_floating(dtype)) {
    fail_as("NotImplementedError", "random numbers of dtype {} cannot be drawn in this way", dtype);
  }
  const int digits = significant_bits(dtype);
  return cast(top_bits(random_bits(sizes), digits), dtype) * std::ldexp(1.0, -digits);
}

// By Box and Muller's transform.
Tensor normal(const Dims& sizes, DType dtype) {
  const Tensor radius = sqrt(log(1 - uniform(sizes, compute_type(dtype))) * -2);
  return cast(radius * unary(Prim::Cos, uniform(sizes, compute_type(dtype)) * (2 * std::numbers::pi)), dtype);
}

Tensor random_integers(const Dims& sizes) { return top_bits(random_bits(sizes), 63); }

}  // namespace rl
