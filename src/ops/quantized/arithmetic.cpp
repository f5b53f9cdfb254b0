// Sums, products and concatenations of quantized tensors.
#include <cmath>

#include "ops/nn/layers.h"
#include "ops/quantized/quantized.h"
#include "ops/tensor/rearranging.h"

namespace rl {
namespace {

using Input = const Quantized&;

void check_same_dtype(std::string_view op, Input a, Input b) {
  if (dtype_of(a) != dtype_of(b)) fail("{}: the operands have the dtypes {} and {}", op, dtype_of(a), dtype_of(b));
}

template <bool relu>
Tensor add(Input a, Input b, double scale, int64_t zero_point) {
  check_same_dtype("add", a, b);
  const double left = a.scale() / scale;
  const double right = b.scale() / scale;
  const double offset = zero_point - a.zero_point() * left - b.zero_point() * right;
  return from_real_codes(multiply_add(a.real_codes(), left, multiply_add(b.real_codes(), right, offset)),
                         a.rescaled(scale, zero_point), relu);
}

template <bool relu>
Tensor multiply(Input a, Input b, double scale, int64_t zero_point) {
  check_same_dtype("mul", a, b);
  const Tensor steps = (a.real_codes() - a.zero_point()) * (b.real_codes() - b.zero_point());
  return from_steps(steps * (a.scale() * b.scale() / scale), a.rescaled(scale, zero_point), relu);
}

// A copy of the codes under another quantizer.
Tensor reinterpreted(const Tensor& codes, const SharedQuantizer& quantizer, bool relu) {
  return from_new_codes(relu ? maximum(codes, quantizer->zero_point) : clone(codes), quantizer);
}

// The number moves the zero point. If that would leave the codes' range, the scale grows until it fits.
template <bool relu>
Tensor add_number(Input x, double addend) {
  const auto lowest = static_cast<double>(lowest_code(dtype_of(x)));
  const auto highest = static_cast<double>(highest_code(dtype_of(x)));
  const double moved = x.zero_point() - std::nearbyint(addend / x.scale());
  if (!std::isfinite(moved)) fail("add: {} cannot be added to a tensor whose scale is {}", addend, x.scale());
  const auto zero_point = static_cast<int64_t>(std::clamp(moved, lowest, highest));
  if (moved >= lowest && moved <= highest) return reinterpreted(codes_of(x), x.rescaled(x.scale(), zero_point), relu);
  const double growth = (std::max(moved, highest) - std::min(moved, lowest)) / (highest - lowest);
  return from_steps((x.real_codes() - moved) * (1 / growth), x.rescaled(x.scale() * growth, zero_point), relu);
}

// The number changes the scale, and a negative one mirrors the codes.
template <bool relu>
Tensor multiply_by_number(Input x, double factor) {
  if (factor == 0) return from_new_codes(codes_of(x) * 0, x.rescaled(1, 0));
  const int64_t mirror = lowest_code(dtype_of(x)) + highest_code(dtype_of(x));
  const double scale = x.scale() * std::abs(factor);
  return factor > 0 ? reinterpreted(codes_of(x), x.rescaled(scale, x.zero_point()), relu)
                    : reinterpreted(mirror - codes_of(x), x.rescaled(scale, mirror - x.zero_point()), relu);
}

template <Tensor (*function)(Input, double)>
Tensor number_first(double number, Input x) {
  return function(x, number);
}

template <bool relu>
Tensor concatenate(const std::vector<Quantized>& parts, int64_t axis, std::optional<double> scale,
                   std::optional<int64_t> zero_point) {
  if (parts.empty()) fail("cat: expected a non-empty list of tensors");
  const Quantized& first = parts[0];
  const SharedQuantizer quantizer =
      first.rescaled(scale.value_or(first.scale()), zero_point.value_or(first.zero_point()));
  std::vector<Tensor> codes;
  for (const Quantized& part : parts) {
    check_same_dtype("cat", first, part);
    codes.push_back(codes_of(requantize(part, quantizer, relu)));
  }
  return from_codes(cat(codes, axis), quantizer);
}

Tensor multiply_matrices(Input a, Input b, double scale, int64_t zero_point) {
  check_same_dtype("matmul", a, b);
  return quantize(matmul(dequantized(a), dequantized(b)), a.rescaled(scale, zero_point));
}

#define RL_FORMS(name, suffix, of_tensors, of_number)                                                          \
  Operators({                                                                                                  \
      {"quantized::" name suffix "(Tensor qa, Tensor qb, float scale, int zero_point) -> Tensor", of_tensors}, \
      {"quantized::" name suffix "(Tensor qa, Scalar b) -> Tensor", of_number},                                \
      {"quantized::" name suffix "(Scalar b, Tensor qa) -> Tensor", number_first<of_number>},                  \
      {"quantized::" name "_scalar" suffix "(Tensor qa, Operand b) -> Tensor", of_number},                     \
  })

const Operators elementwise[] = {
    RL_FORMS("add", "", add<false>, add_number<false>),
    RL_FORMS("add", "_relu", add<true>, add_number<true>),
    RL_FORMS("mul", "", multiply<false>, multiply_by_number<false>),
    RL_FORMS("mul", "_relu", multiply<true>, multiply_by_number<true>),
};

const Operators operators{
    {"quantized::cat(Tensor[] qx, int dim, float? scale, int? zero_point) -> Tensor", concatenate<false>},
    {"quantized::cat_relu(Tensor[] qx, int dim, float? scale, int? zero_point) -> Tensor", concatenate<true>},
    {"quantized::matmul(Tensor qa, Tensor qb, float scale, int zero_point) -> Tensor", multiply_matrices},
};

#undef RL_FORMS

}  // namespace
}  // namespace rl
