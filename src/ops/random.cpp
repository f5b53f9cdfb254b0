// An element's random bits are a hash of its position and of a seed that the host draws for each operator. So they
// fuse like any other elementwise work, and do not depend on the number of threads.

#include "ops/random.h"

#include <cmath>
#include <numbers>

#include "graph/views.h"
#include "ir/host.h"
#include "ops/creation.h"
#include "ops/define.h"
#include "ops/memory_format.h"

namespace rl {
namespace {

using WantedType = std::optional<DType>;

Tensor top_bits(const Tensor& bits, int count) {
  return binary(Prim::Shr, bits, 64 - count) & ((int64_t{1} << count) - 1);
}

// SplitMix64, by Steele, Lea and Flood.
Tensor random_bits(const Dims& sizes) {
  const auto times = [](const Tensor& x, uint64_t factor) { return x * static_cast<int64_t>(factor); };
  Tensor bits = times(view(iota(check_shape(sizes)), sizes), 0x9E3779B97F4A7C15) + Context::current().host->draw_seed();
  bits = times(bits ^ top_bits(bits, 34), 0xBF58476D1CE4E5B9);
  bits = times(bits ^ top_bits(bits, 37), 0x94D049BB133111EB);
  return bits ^ top_bits(bits, 33);
}

// From 0 up to but not including 1, with as many bits as the dtype holds.
Tensor uniform(const Dims& sizes, DType dtype) {
  if (!is_floating(dtype)) {
    fail_as("NotImplementedError", "random numbers of dtype {} cannot be drawn in this way", dtype);
  }
  const int digits = dtype == DType::Float64 ? 53 : dtype == DType::Float32 ? 24 : dtype == DType::Float16 ? 11 : 8;
  return cast(top_bits(random_bits(sizes), digits), dtype) * std::ldexp(1.0, -digits);
}

// By Box and Muller's transform.
Tensor normal(const Dims& sizes, DType dtype) {
  const Tensor radius = sqrt(log(1 - uniform(sizes, compute_type(dtype))) * -2);
  return cast(radius * unary(Prim::Cos, uniform(sizes, compute_type(dtype)) * (2 * std::numbers::pi)), dtype);
}

template <Tensor (*draw)(const Dims&, DType)>
Tensor sample(const Dims& sizes, WantedType dtype, const Value& layout, const Value& device, const Value& pin_memory,
              bool requires_grad) {
  check_placement(layout, device, pin_memory);
  return with_requires_grad(draw(sizes, dtype.value_or(default_dtype())), requires_grad);
}

template <Tensor (*draw)(const Dims&, DType)>
Tensor sample_like(const Tensor& x, WantedType dtype, const Value& layout, const Value& device, const Value& pin_memory,
                   std::optional<int64_t> memory_format, bool requires_grad) {
  const Tensor values = sample<draw>(x.sizes(), dtype.value_or(x.dtype()), layout, device, pin_memory, false);
  return with_requires_grad(copy_like(values, x, memory_format_from_code(memory_format)), requires_grad);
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

#define RL_OPTIONS "*, ScalarType? dtype=None, int? layout=None, Device? device=None, bool? pin_memory=None, "
#define RL_SIZED "(int[] size, " RL_OPTIONS "bool requires_grad=False) -> Tensor"
#define RL_LIKE "(Tensor self, " RL_OPTIONS "int? memory_format=None, bool requires_grad=False) -> Tensor"

const Operators operators{
    {"rand" RL_SIZED, sample<uniform>, kImpure | kNoGradient},
    {"randn" RL_SIZED, sample<normal>, kImpure | kNoGradient},
    {"rand_like" RL_LIKE, sample_like<uniform>, kImpure | kNoGradient},
    {"randn_like" RL_LIKE, sample_like<normal>, kImpure | kNoGradient},
    {"dropout(Tensor input, float p, bool train) -> Tensor", drop_as<false, false>, kImpure},
    {"feature_dropout(Tensor input, float p, bool train) -> Tensor", drop_as<true, false>, kImpure},
    {"alpha_dropout(Tensor input, float p, bool train) -> Tensor", drop_as<false, true>, kImpure},
    {"feature_alpha_dropout(Tensor input, float p, bool train) -> Tensor", drop_as<true, true>, kImpure},
};

}  // namespace

Tensor dropout(const Tensor& x, double probability) { return drop(x, probability, true, false, false); }

}  // namespace rl
