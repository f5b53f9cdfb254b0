#include "runtime/quantized.h"

#include <cstring>
#include <map>

#include "graph/devices.h"
#include "graph/math.h"
#include "graph/views.h"

namespace rl {
namespace {

constexpr int kNibbleBits = 4;
constexpr int kHighestNibble = 15;

struct Rules {
  std::map<OnComplex, QuantizedRule> by_kind;
  std::map<std::string, QuantizedRule, std::less<>> by_name;
};

Rules& rules() {
  static auto& all = *new Rules;
  return all;
}

void check_zero_point(DType dtype, int64_t zero_point) {
  if (zero_point < lowest_code(dtype) || zero_point > highest_code(dtype)) {
    fail("the zero point {} is out of range for {}", zero_point, dtype);
  }
}

bool have_same_bits(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.numel() == b.numel() &&
         (a.numel() == 0 || std::memcmp(a.data(), b.data(), a.numel() * size_of(a.dtype())) == 0);
}

}  // namespace

DType code_type(DType quantized) {
  if (!is_quantized(quantized)) fail("expected a quantized dtype, but got {}", quantized);
  return quantized == DType::QInt8 ? DType::Int8 : quantized == DType::QInt32 ? DType::Int32 : DType::UInt8;
}

int64_t lowest_code(DType quantized) { return Scalar::lowest(code_type(quantized)).to_int(); }

int64_t highest_code(DType quantized) {
  return quantized == DType::QUInt4x2 ? kHighestNibble : Scalar::highest(code_type(quantized)).to_int();
}

SharedQuantizer by_tensor(DType dtype, double scale, int64_t zero_point) {
  check_zero_point(dtype, zero_point);
  return std::make_shared<const Quantizer>(Quantizer{dtype, scale, zero_point});
}

SharedQuantizer by_channel(DType dtype, const Tensor& scales, const Tensor& zero_points, int64_t axis) {
  if (scales.rank() != 1 || zero_points.sizes() != scales.sizes() || !is_floating(scales.dtype())) {
    fail("quantizing by channel takes a vector of floating scales and as many zero points, not {}{} and {}{}",
         scales.dtype(), scales.sizes(), zero_points.dtype(), zero_points.sizes());
  }
  const bool is_real = is_floating(zero_points.dtype());
  Quantizer quantizer{.dtype = dtype,
                      .scales = copy_now(scales, is_real ? DType::Float32 : DType::Float64),
                      .zero_points = copy_now(zero_points, is_real ? DType::Float32 : DType::Int64),
                      .axis = axis};
  for (const Scalar& point : is_real ? std::vector<Scalar>() : quantizer.zero_points.elements()) {
    check_zero_point(dtype, point.to_int());
  }
  return std::make_shared<const Quantizer>(std::move(quantizer));
}

bool are_equal(const SharedQuantizer& a, const SharedQuantizer& b) {
  if (a == b || !a || !b) return a == b;
  if (a->dtype != b->dtype || a->is_by_channel() != b->is_by_channel()) return false;
  if (!a->is_by_channel()) return a->scale == b->scale && a->zero_point == b->zero_point;
  return a->axis == b->axis && have_same_bits(a->scales, b->scales) && have_same_bits(a->zero_points, b->zero_points);
}

Tensor codes_of(const Tensor& x) { return alias(x); }

Tensor from_codes(const Tensor& codes, SharedQuantizer quantizer) {
  if (codes.dtype() != code_type(quantizer->dtype)) {
    fail("a tensor of dtype {} cannot hold the codes of {}", codes.dtype(), quantizer->dtype);
  }
  if (is_gpu(codes.device())) fail_as(kUnsupported, "quantized tensors on a GPU are not supported");
  const int64_t axis = quantizer->axis;
  if (quantizer->is_by_channel() &&
      (axis < 0 || axis >= codes.rank() || codes.size(axis) != quantizer->scales.numel())) {
    fail("{} scales do not fit axis {} of a tensor of shape {}", quantizer->scales.numel(), axis, codes.sizes());
  }
  Tensor marked = alias(codes);
  marked.impl()->quantizer = std::move(quantizer);
  return marked;
}

std::string_view scheme_of(const Quantizer& quantizer) {
  if (!quantizer.is_by_channel()) return "per_tensor_affine";
  return quantizer.has_real_zero_points() ? "per_channel_affine_float_qparams" : "per_channel_affine";
}

Tensor dequantized(const Tensor& x) {
  const Quantizer& quantizer = quantizer_of(x);
  // Codes of 32 bits would lose digits before the zero point is taken off.
  const DType exact = x.dtype() == DType::Int32 ? DType::Float64 : DType::Float32;
  const Tensor codes = cast(codes_of(x), exact);
  if (!quantizer.is_by_channel()) return cast((codes - quantizer.zero_point) * quantizer.scale, DType::Float32);
  Dims shape(x.rank() - quantizer.axis, 1);
  shape[0] = quantizer.scales.numel();
  const auto spread = [&](const Tensor& vector) { return view(cast(vector, exact), shape); };
  return cast((codes - spread(quantizer.zero_points)) * spread(quantizer.scales), DType::Float32);
}

Tensor pack_nibbles(const Tensor& codes) {
  const Tensor dense = copy_now(codes, DType::UInt8);
  const int64_t count = dense.numel();
  Tensor bytes = Tensor::allocate(DType::UInt8, {ceil_div(count, 2)});
  const std::byte* from = dense.data();
  std::byte* to = bytes.data();
  for (int64_t i = 0; i < count; i += 2) {
    to[i / 2] = from[i] | (i + 1 < count ? from[i + 1] << kNibbleBits : std::byte());
  }
  return bytes;
}

Tensor unpack_nibbles(const Tensor& bytes, const Dims& sizes) {
  const int64_t count = check_shape(sizes);
  if (bytes.dtype() != DType::UInt8 || !bytes.is_contiguous() || bytes.numel() < ceil_div(count, 2)) {
    fail("{}{} does not hold codes of 4 bits for the shape {}", bytes.dtype(), bytes.sizes(), sizes);
  }
  Tensor codes = Tensor::allocate(DType::UInt8, sizes);
  const std::byte* from = bytes.data();
  std::byte* to = codes.data();
  for (int64_t i = 0; i < count; ++i) to[i] = (from[i / 2] >> (i % 2 * kNibbleBits)) & std::byte{kHighestNibble};
  return codes;
}

Tensor copy_now(const Tensor& x, DType dtype) {
  const Tensor source = to_device(detached(x), Device::Cpu);
  Tensor copy = Tensor::allocate(dtype, x.sizes());
  const std::byte* from = source.data();
  std::byte* to = copy.data();
  const int64_t width = size_of(dtype);
  const DType given = source.dtype();
  if (given == dtype && source.is_contiguous()) {
    std::copy_n(from, x.numel() * width, to);
  } else if (given == dtype && width == 1) {
    for_each_position(source.sizes(), {source.strides()}, [&](int64_t at) { *to++ = from[at]; });
  } else {
    for_each_position(source.sizes(), {source.strides()}, [&](int64_t at) {
      Scalar::load(from + at * size_of(given), given).store(std::exchange(to, to + width), dtype);
    });
  }
  return copy;
}

void register_quantized_rule(std::string_view name, QuantizedRule rule) {
  ensure(rules().by_name.emplace(name, std::move(rule)).second, "an operator has one rule for quantized tensors");
}

void register_quantized_rule(OnComplex kind, QuantizedRule rule) { rules().by_kind.emplace(kind, std::move(rule)); }

const QuantizedRule* find_quantized_rule(std::string_view schema, OnComplex kind) {
  const std::string name = schema_name(schema);
  if (name.starts_with("quantized::") || name.starts_with("assign::")) return nullptr;
  const auto named = rules().by_name.find(name.substr(name.find("::") + 2));
  if (named != rules().by_name.end()) return &named->second;
  const auto general = rules().by_kind.find(kind);
  return general == rules().by_kind.end() ? nullptr : &general->second;
}

void refuse_quantized() { throw_error(kUnsupported, std::string(kQuantizedRefusal)); }

bool holds_quantized(const Value& value) {
  return value.is_sequence() ? std::ranges::any_of(value.items(), &Value::is_quantized_tensor)
                             : value.is_quantized_tensor();
}

}  // namespace rl
