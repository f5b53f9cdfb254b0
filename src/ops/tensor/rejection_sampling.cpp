// Distributions that take an unknown number of rounds to draw from. They read after each whether any element is open.
#include <cmath>

#include "autograd/derivatives.h"
#include "ops/nn/layers.h"
#include "ops/tensor/random.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;

// By Marsaglia and Tsang's method, in float64, for shapes of at least 1.
Tensor draw_gamma(Input shape) {
  const Tensor mode = shape - 1.0 / 3;
  Tensor result = mode;
  Tensor open = (shape >= 1) & (shape < kRealInfinity);
  do {
    const Tensor bell = normal(shape.sizes(), shape.dtype());
    const Tensor cube = power(bell / sqrt(mode * 9) + 1, 3);
    result = where(open, mode * cube, result);
    open = open & ~(log(uniform(shape.sizes(), shape.dtype())) < bell * bell * 0.5 + mode * (1 - cube + log(cube)));
  } while (holds_anywhere(open));
  return result;
}

// The middle one of so many uniform draws follows a beta distribution. It settles half of the trials.
Tensor draw_binomial(Tensor trials, Tensor chance) {
  Tensor successes = full(trials.sizes(), 0, trials.dtype());
  while (holds_anywhere(trials >= 1)) {
    const Tensor rank = unary(Prim::Floor, trials * 0.5) + 1;
    const Tensor below = draw_gamma(rank);
    const Tensor middle = below / (below + draw_gamma(maximum(trials + 1 - rank, 1)));
    const Tensor succeeds = (middle < chance) & (trials >= 1);
    successes = where(succeeds, successes + rank, successes);
    trials = where(succeeds, trials - rank, rank - 1);
    chance = where(succeeds, (chance - middle) / (1 - middle), chance / middle);
  }
  return successes;
}

// Skips most arrivals at once, by the gamma time that they take. Where that is too long, those in time are binomial.
Tensor draw_poisson(Tensor time) {
  Tensor arrivals = full(time.sizes(), 0, time.dtype());
  Tensor trials = arrivals;
  Tensor chance = arrivals;
  while (holds_anywhere(time > 0)) {
    const Tensor skipped = maximum(unary(Prim::Floor, time * 0.875), 1);
    const Tensor taken = draw_gamma(skipped);
    const Tensor is_late = (taken >= time) & (time > 0);
    trials = where(is_late, skipped - 1, trials);
    chance = where(is_late, time / taken, chance);
    arrivals = where(taken < time, arrivals + skipped, arrivals);
    time = where(taken < time, time - taken, 0);
  }
  return arrivals + draw_binomial(trials, chance);
}

Tensor parameters(std::string_view op, Input x) { return cast(detached(real_input(op, x)), DType::Float64); }

Tensor any_gamma(Input shape) {
  const Tensor shrinkage = binary(Prim::Pow, 1 - uniform(shape.sizes(), shape.dtype()), 1 / shape);
  return maximum(draw_gamma(shape + 1) * shrinkage, std::numeric_limits<double>::min());
}

// Users take the logarithm of these draws.
Tensor positive(Input draws, DType dtype) {
  const double least = dtype == DType::Float64 ? 0x1p-1022 : dtype == DType::Float16 ? 0x1p-14 : 0x1p-126;
  return cast(as_contiguous(maximum(draws, least)), dtype);
}

Tensor standard_gamma(Input shape, const Value& generator) {
  const GeneratorScope scope(generator);
  const Tensor draws = positive(any_gamma(parameters("gamma", shape)), shape.dtype());
  return refuse_derivative(draws, {&shape, 1}, "a draw from a gamma distribution");
}

Tensor dirichlet(Input weights, const Value& generator) {
  const GeneratorScope scope(generator);
  const Tensor draws = any_gamma(parameters("dirichlet", weights));
  const double below_one = 1 - std::ldexp(1.0, -significant_bits(weights.dtype()));
  const Tensor shares = positive(minimum(draws / sum_over(draws, {-1}, true), below_one), weights.dtype());
  return refuse_derivative(shares, {&weights, 1}, "a draw from a Dirichlet distribution");
}

Tensor poisson(Input rates, const Value& generator) {
  const GeneratorScope scope(generator);
  const Tensor time = parameters("poisson", rates);
  raise_where(~((time >= 0) & (time < kRealInfinity)), number(0), kRuntimeError,
              [](int64_t /*witness*/) { return "poisson: a rate must be finite and not negative"; });
  return derive_constant(cast(as_contiguous(draw_poisson(time)), rates.dtype()), {&rates, 1});
}

Tensor binomial(Input count, Input chance, const Value& generator) {
  const GeneratorScope scope(generator);
  if (count.dtype() != chance.dtype()) fail("binomial: count is {}, but prob is {}", count.dtype(), chance.dtype());
  const Tensor trials = unary(Prim::Floor, parameters("binomial", count));
  const Tensor odds = expand(parameters("binomial", chance), count.sizes());
  const Tensor is_defined = (trials < kRealInfinity) & eq(odds, odds);
  const Tensor draws = draw_binomial(where(is_defined, maximum(trials, 0), 0), odds);
  return cast(as_contiguous(where(is_defined, draws, std::nan(""))), count.dtype());
}

const Operators operators{
    {"_standard_gamma(Tensor self, Any generator=None) -> Tensor", standard_gamma, kImpure},
    {"_sample_dirichlet(Tensor self, Any generator=None) -> Tensor", dirichlet, kImpure},
    {"poisson(Tensor self, Any generator=None) -> Tensor", poisson, kImpure},
    {"binomial(Tensor count, Tensor prob, Any generator=None) -> Tensor", binomial, kImpure | kNoGradient},
};

}  // namespace
}  // namespace rl
