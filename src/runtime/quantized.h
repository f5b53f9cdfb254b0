#pragma once

#include "runtime/complex.h"

// A quantized tensor is stored as its "codes", an integer tensor, and only a Quantizer marks it as more. With a scale
// of 0.5 and a zero point of 10, the codes [10, 11, 14] stand for [0, 0.5, 2]. No view inherits the mark, and no
// primitive looks at it.
namespace rl {

// It never changes, so tensors and threads share it.
struct Quantizer {
  bool is_by_channel() const { return static_cast<bool>(scales); }
  // The scheme of embeddings, whose zero points need not be whole.
  bool has_real_zero_points() const { return is_by_channel() && is_floating(zero_points.dtype()); }

  DType dtype;
  double scale = 1;
  int64_t zero_point = 0;
  // By channel, these take their place. They are float64 and int64 vectors, or both float32, that no program can reach.
  Tensor scales = {};
  Tensor zero_points = {};
  int64_t axis = 0;
};
using SharedQuantizer = std::shared_ptr<const Quantizer>;

// Both check their arguments. The second reads its tensors.
SharedQuantizer by_tensor(DType dtype, double scale, int64_t zero_point);
SharedQuantizer by_channel(DType dtype, const Tensor& scales, const Tensor& zero_points, int64_t axis);
// Either may be null.
bool are_equal(const SharedQuantizer& a, const SharedQuantizer& b);

// The dtype of the codes. Those of 4 bits take a byte each.
DType code_type(DType quantized);
int64_t lowest_code(DType quantized);
int64_t highest_code(DType quantized);

inline bool is_quantized(const Tensor& x) { return x && x.impl()->quantizer; }
inline const Quantizer& quantizer_of(const Tensor& x) { return *x.impl()->quantizer; }
// Both share the memory. The second raises if the codes do not fit the quantizer.
Tensor codes_of(const Tensor& x);
Tensor from_codes(const Tensor& codes, SharedQuantizer quantizer);

// What the scheme is called in `torch`.
std::string_view scheme_of(const Quantizer& quantizer);
// The values in float32, lazily.
Tensor dequantized(const Tensor& x);

// Codes of 4 bits as PyTorch keeps them: in row-major order, two to a byte, the low half first. Both read their tensor.
Tensor pack_nibbles(const Tensor& codes);
Tensor unpack_nibbles(const Tensor& bytes, const Dims& sizes);

// A contiguous copy of a plain tensor, made at once in the CPU's memory.
Tensor copy_now(const Tensor& x, DType dtype);

// How an operator on plain tensors serves for quantized ones. Without a rule, it meets refuse_quantized.
using QuantizedRule = std::function<Value(RealCall&)>;
// A rule by name serves all packages but `quantized` and `assign`, and goes before one by kind.
void register_quantized_rule(std::string_view name, QuantizedRule rule);
void register_quantized_rule(OnComplex kind, QuantizedRule rule);
const QuantizedRule* find_quantized_rule(std::string_view schema, OnComplex kind);

inline constexpr std::string_view kQuantizedRefusal = "a quantized tensor is not supported here";
[[noreturn]] void refuse_quantized();
// Whether it is a quantized tensor, or a sequence with one among its items.
bool holds_quantized(const Value& value);

}  // namespace rl
