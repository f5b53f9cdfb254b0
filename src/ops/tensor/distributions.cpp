// The operators that draw from distributions.
#include <cmath>
#include <numbers>
#include "autograd/derivatives.h"
#include "ops/nn/layers.h"
#include "ops/tensor/creation.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/random.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;
using WantedType = std::optional<DType>;
using FormatCode = std::optional<int64_t>;

// Takes the generator that ends a schema, for a function of the arguments before it.
template <auto draw>
struct WithGenerator;

template <class... Parameters, Tensor (*draw)(Parameters...)>
struct WithGenerator<draw> {
  static Tensor call(Parameters... arguments, const Value& generator) {
    const GeneratorScope scope(generator);
    return draw(arguments...);
  }
};

// The same for the options of a new tensor, for a function that takes the dtype first.
template <auto draw>
struct WithOptions;

template <class... Parameters, Tensor (*draw)(WantedType, Parameters...)>
struct WithOptions<draw> {
  static Tensor call(Parameters... arguments, const Value& generator, WantedType dtype, const Value& layout,
                     const Value& /*device*/, const Value& pin_memory, bool requires_grad) {
    const GeneratorScope scope(generator);
    check_placement(layout, pin_memory);
    return with_requires_grad(draw(dtype, arguments...), requires_grad);
  }
};

template <auto draw>
Definition drawing(const char* schema, Traits traits = kNoGradient) {
  return {schema, WithGenerator<draw>::call, kImpure | kRepeatable | traits};
}

template <auto draw>
Definition factory(const char* schema, Traits traits = {}) {
  return {schema, WithOptions<draw>::call, kImpure | kRepeatable | kNoGradient | traits};
}

template <Tensor (*draw)(const Dims&, DType)>
Tensor sample(WantedType dtype, const Dims& sizes) {
  return draw(sizes, dtype.value_or(default_dtype()));
}

template <Tensor (*draw)(const Dims&, DType)>
Tensor sample_like(WantedType dtype, Input x, FormatCode code) {
  return copy_like(draw(x.sizes(), dtype.value_or(x.dtype())), x, memory_format_from_code(code));
}

Tensor filled_with(Input x, Input values) {
  assign(x, values);
  return x;
}

void require_that(bool holds, std::string_view rule) {
  if (!holds) fail("{}", rule);
}

void require_everywhere(Input holds, std::string_view rule) {
  raise_where(~holds, number(0), kRuntimeError, [rule](int64_t /*witness*/) { return std::string(rule); });
}

// The largest integer below which a dtype holds them all.
int64_t highest_exact(DType dtype) {
  return is_floating(dtype) ? int64_t{1} << significant_bits(dtype) : Scalar::highest(dtype).to_int();
}

// Both ends are included. The remainder favours no value by more than the count's share of 2 ** 63.
Tensor integers_between(const Dims& sizes, int64_t first, int64_t last, DType dtype) {
  if (!is_floating(dtype) && (first < Scalar::lowest(dtype).to_int() || last > highest_exact(dtype))) {
    fail("random integers from {} to {} do not fit {}", first, last, dtype);
  }
  const uint64_t span = static_cast<uint64_t>(last) - static_cast<uint64_t>(first);
  const Tensor bits = random_integers(sizes);
  if (span < INT64_MAX) return cast(binary(Prim::Rem, bits, span + 1) + first, dtype);
  // A wider range is two halves. Where its count is odd, the last value is left out.
  const Tensor half = binary(Prim::Rem, bits, std::min<uint64_t>(span / 2 + span % 2, INT64_MAX));
  return cast(half * 2 + (random_integers(sizes) & 1) + first, dtype);
}

Tensor randint(WantedType dtype, int64_t low, int64_t high, const Dims& sizes) {
  if (low >= high) {
    fail("random integers need a lower bound that is less than the upper one, but got {} and {}", low, high);
  }
  return integers_between(sizes, low, high - 1, dtype.value_or(DType::Int64));
}

Tensor randint_below(WantedType dtype, int64_t high, const Dims& sizes) { return randint(dtype, 0, high, sizes); }

Tensor randint_like(WantedType dtype, Input x, int64_t low, int64_t high, FormatCode code) {
  return copy_like(randint(dtype.value_or(x.dtype()), low, high, x.sizes()), x, memory_format_from_code(code));
}

Tensor randint_like_below(WantedType dtype, Input x, int64_t high, FormatCode code) {
  return randint_like(dtype, x, 0, high, code);
}

Tensor fill_integers(Input x, int64_t low, std::optional<int64_t> high) {
  return filled_with(x, high ? randint(x.dtype(), low, *high, x.sizes())
                             : integers_between(x.sizes(), low, std::max(low, highest_exact(x.dtype())), x.dtype()));
}

Tensor fill_integers_below(Input x, std::optional<int64_t> high) { return fill_integers(x, 0, high); }

Tensor randperm(WantedType dtype, int64_t count) {
  if (count > 0 && count - 1 > highest_exact(dtype.value_or(DType::Int64))) {
    fail("randperm: n={} is too large for its dtype", count);
  }
  return cast(argsort(random_integers({count}), 0, false), dtype.value_or(DType::Int64));
}

Tensor fill_uniform(Input x, double low, double high) {
  require_that(low <= high, "uniform_: from must not be greater than to");
  const Tensor values = cast(uniform(x.sizes(), compute_type(x.dtype())) * (high - low) + low, x.dtype());
  // Rounding may have reached the upper end, which is not included.
  return filled_with(x, where(values >= high, low, values));
}

Tensor scaled_normal(const Dims& sizes, DType dtype, const Operand& mean, const Operand& deviation) {
  constexpr std::string_view rule = "normal: std must not be negative";
  if (deviation.is_number()) {
    require_that(deviation.item().to_double() >= 0, rule);
  } else {
    require_everywhere(deviation >= 0, rule);
  }
  return cast(normal(sizes, compute_type(dtype)) * deviation + mean, dtype);
}

Tensor normal_around(const Operand& mean, const Operand& deviation) {
  const Dims sizes = broadcast_shapes(mean.sizes(), deviation.sizes());
  // As in PyTorch, a sample passes no gradient to its parameters.
  const Tensor sample =
      scaled_normal(sizes, (mean.is_number() ? deviation : mean).dtype(), detached(mean), detached(deviation));
  return derive_constant(sample, std::initializer_list<Tensor>{mean, deviation});
}

Tensor normal_of_size(WantedType dtype, double mean, double deviation, const Dims& sizes) {
  return scaled_normal(sizes, dtype.value_or(default_dtype()), mean, deviation);
}

Tensor fill_normal(Input x, double mean, double deviation) {
  return filled_with(x, scaled_normal(x.sizes(), x.dtype(), mean, deviation));
}

Tensor fill_log_normal(Input x, double mean, double deviation) {
  require_that(deviation > 0, "log_normal_: std must be positive");
  return filled_with(x, exp(scaled_normal(x.sizes(), compute_type(x.dtype()), mean, deviation)));
}

// In float64, where it is never 0 in practice. Users take its logarithm, and divide by it.
Tensor exponential(const Dims& sizes) { return -unary(Prim::Log1p, -uniform(sizes, DType::Float64)); }

Tensor fill_exponential(Input x, double rate) {
  require_that(rate > 0 && is_floating(x.dtype()), "exponential_: lambd must be positive, and the tensor floating");
  return filled_with(x, exponential(x.sizes()) / rate);
}

Tensor fill_geometric(Input x, double chance) {
  require_that(chance > 0 && chance < 1, "geometric_: p must lie between 0 and 1");
  return filled_with(x, unary(Prim::Floor, exponential(x.sizes()) / -std::log1p(-chance)) + 1);
}

Tensor fill_cauchy(Input x, double median, double scale) {
  require_that(scale > 0 && is_floating(x.dtype()), "cauchy_: sigma must be positive, and the tensor floating");
  return filled_with(x,
                     unary(Prim::Tan, (uniform(x.sizes(), DType::Float64) - 0.5) * std::numbers::pi) * scale + median);
}

Tensor bernoulli(Input x, const Operand& chance) {
  constexpr std::string_view rule = "bernoulli: a probability must lie between 0 and 1";
  if (chance.is_number()) {
    require_that(chance.item().to_double() >= 0 && chance.item().to_double() <= 1, rule);
  } else {
    require_everywhere((real_input("bernoulli", chance) >= 0) & (chance <= 1), rule);
  }
  const Tensor draws = uniform(x.sizes(), chance.dtype() == DType::Float64 ? DType::Float64 : DType::Float32);
  return cast(as_contiguous(draws < expand(chance, x.sizes())), x.dtype());
}

Tensor bernoulli_of(Input chances) { return derive_constant(bernoulli(chances, chances), {&chances, 1}); }

Tensor fill_bernoulli(Input x, const Operand& chance) { return filled_with(x, bernoulli(x, chance)); }

Tensor multinomial(Input given, int64_t count, bool replacing) {
  if (given.rank() < 1 || given.rank() > 2 || !is_floating(given.dtype()) || given.size(-1) == 0 || count <= 0 ||
      (!replacing && count > given.size(-1))) {
    fail("multinomial: cannot draw {} samples {} replacement from weights {}{}", count, replacing ? "with" : "without",
         given.dtype(), given.sizes());
  }
  const Tensor weights = cast(given, DType::Float64);
  const Tensor totals = sum_over(weights, {-1}, true);
  require_everywhere((weights >= 0) & (totals > 0) & (totals < kRealInfinity),
                     "multinomial: the weights must be finite, not negative, and not all zero");
  // Those whose exponential clocks ring first.
  if (!replacing) {
    const SortOrder::Method method = count <= weights.size(-1) / 64 ? SortOrder::Heap : SortOrder::SortedPartition;
    return argsort(exponential(weights.sizes()) / weights, -1, {method, false, count - 1});
  }
  Dims shape = weights.sizes();
  shape.back() = count;
  const Tensor bounds = scan(Prim::ReduceSum, weights, -1);
  return search_sorted(bounds, uniform(shape, DType::Float64) * slice(bounds, -1, -1, INT64_MAX), true);
}

Tensor rrelu(Input input, double low, double high, bool training) {
  require_that(low <= high, "rrelu: lower must not be greater than upper");
  const Tensor x = real_input("rrelu", input);
  const Tensor slopes = training ? uniform(x.sizes(), x.dtype()) * (high - low) + low : number((low + high) / 2);
  return laid_out(cast(where(x > 0, x, x * slopes), input.dtype()), false);
}

#define RL_GENERATOR "Any generator=None) -> Tensor"
#define RL_OPTIONS                                                                      \
  "Any generator=None, ScalarType? dtype=None, int? layout=None, Device? device=None, " \
  "bool? pin_memory=None, bool requires_grad=False) -> Tensor"

const Operators operators{
    factory<sample<uniform>>("rand(int[] size, *, " RL_OPTIONS, kDTypeFromOut | OnComplex::UniformParts),
    factory<sample<normal>>("randn(int[] size, *, " RL_OPTIONS, kDTypeFromOut | OnComplex::NormalParts),
    factory<sample_like<uniform>>("rand_like(Tensor self, *, int? memory_format=None, " RL_OPTIONS,
                                  OnComplex::UniformParts),
    factory<sample_like<normal>>("randn_like(Tensor self, *, int? memory_format=None, " RL_OPTIONS,
                                 OnComplex::NormalParts),
    factory<randint_below>("randint(int high, int[] size, *, " RL_OPTIONS, kDTypeFromOut),
    factory<randint>("randint(int low, int high, int[] size, *, " RL_OPTIONS, kDTypeFromOut),
    factory<randint_like_below>("randint_like(Tensor self, int high, *, int? memory_format=None, " RL_OPTIONS),
    factory<randint_like>("randint_like(Tensor self, int low, int high, *, int? memory_format=None, " RL_OPTIONS),
    factory<randperm>("randperm(int n, *, " RL_OPTIONS, kDTypeFromOut),
    factory<normal_of_size>("normal(float mean, float std, int[] size, *, " RL_OPTIONS),

    drawing<normal_around>("normal(Tensor mean, Operand std=1.0, *, " RL_GENERATOR),
    drawing<normal_around>("normal(float mean, Tensor std, *, " RL_GENERATOR),
    drawing<bernoulli_of>("bernoulli(Tensor self, *, " RL_GENERATOR),
    drawing<bernoulli>("bernoulli(Tensor self, Operand p, *, " RL_GENERATOR),
    drawing<multinomial>("multinomial(Tensor self, int num_samples, bool replacement=False, *, " RL_GENERATOR,
                         kNoGradient | kExactOut),
    drawing<rrelu>(
        "rrelu(Tensor self, Scalar lower=0.125, Scalar upper=0.3333333333333333, bool training=False, " RL_GENERATOR,
        {}),

    drawing<fill_uniform>("uniform_(Tensor self, float from=0.0, float to=1.0, *, " RL_GENERATOR,
                          kNoGradient | OnComplex::IntoParts),
    drawing<fill_normal>("normal_(Tensor self, float mean=0.0, float std=1.0, *, " RL_GENERATOR),
    drawing<fill_log_normal>("log_normal_(Tensor self, float mean=1.0, float std=2.0, *, " RL_GENERATOR),
    drawing<fill_exponential>("exponential_(Tensor self, float lambd=1.0, *, " RL_GENERATOR),
    drawing<fill_geometric>("geometric_(Tensor self, float p, *, " RL_GENERATOR),
    drawing<fill_cauchy>("cauchy_(Tensor self, float median=0.0, float sigma=1.0, *, " RL_GENERATOR),
    drawing<fill_bernoulli>("bernoulli_(Tensor self, Operand p=0.5, *, " RL_GENERATOR),
    drawing<fill_integers_below>("random_(Tensor self, int? to=None, *, " RL_GENERATOR),
    drawing<fill_integers>("random_(Tensor self, int from, int? to, *, " RL_GENERATOR),
};

#undef RL_GENERATOR
#undef RL_OPTIONS

}  // namespace
}  // namespace rl
