#pragma once

#include "ops/define.h"
#include "runtime/packed_weights.h"
#include "runtime/quantized.h"

// What the operators on quantized tensors share. runtime/quantized.h says how those are stored. A number of "steps" is
// a value divided by the scale, and so a code less its zero point.
namespace rl {

// As a parameter, a tensor that may be quantized. An absent one is empty.
struct MaybeQuantized : Tensor {
  MaybeQuantized(Tensor tensor) : Tensor(std::move(tensor)) {}
};
inline MaybeQuantized unbox(const Value& value, As<MaybeQuantized>) {
  return value.is_none() ? Tensor() : value.as_stored_tensor();
}

// As a parameter, a tensor with one scale and one zero point.
struct Quantized : Tensor {
  explicit Quantized(Tensor tensor);

  double scale() const { return quantizer_of(*this).scale; }
  int64_t zero_point() const { return quantizer_of(*this).zero_point; }
  // Its own dtype, with another scale and zero point.
  SharedQuantizer rescaled(double scale, int64_t zero_point) const;
  // As floats that hold them exactly.
  Tensor real_codes() const;
};
inline Quantized unbox(const Value& value, As<Quantized>) { return Quantized(value.as_stored_tensor()); }

const PackedWeights& unbox(const Value& value, As<PackedWeights>);

// Marks the codes of a new tensor. As in PyTorch, it is contiguous unless its channels are last.
Tensor from_new_codes(const Tensor& codes, const SharedQuantizer& quantizer);
// Rounds and clamps floating codes. With `relu`, none lies below the zero point.
Tensor from_real_codes(const Tensor& codes, const SharedQuantizer& quantizer, bool relu = false);
Tensor from_steps(const Tensor& steps, const SharedQuantizer& quantizer, bool relu = false);
Tensor quantize(const Tensor& values, const SharedQuantizer& quantizer, bool relu = false);
// The same values with another quantizer. It gives x itself if nothing would change.
Tensor requantize(const Quantized& x, const SharedQuantizer& quantizer, bool relu = false);

// The scale and the zero point that fit the values of a float32 tensor, and 0, into the codes of a dtype. They are
// float64 tensors with no dimensions, so nothing is read. With `reduces_range`, they use half of the codes.
struct ChosenRange {
  ChosenRange(const Tensor& x, DType dtype, bool reduces_range);

  Tensor scale;
  Tensor zero_point;
};

// Raises unless it is float32, and leaves its history behind.
Tensor float_input(std::string_view op, const Tensor& x);
// A packed linear layer on float32 values, which are quantized by their own range unless the weight is float16.
Tensor dynamic_linear(const Tensor& x, const PackedWeights& layer, bool reduces_range);

}  // namespace rl
