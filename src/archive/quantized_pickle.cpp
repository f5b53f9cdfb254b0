#include "archive/quantized_pickle.h"

#include "runtime/quantized.h"
#include "runtime/typed_number.h"

namespace rl {
namespace {

// The oldest archives have lists in place of tensors.
Tensor vector_in(const Value& value, DType dtype) {
  if (value.is_tensor()) return value.as_tensor();
  Tensor vector = Tensor::allocate(dtype, {std::ssize(value.items())});
  std::byte* next = vector.data();
  for (const Value& item : value.items()) item.as_scalar().store(std::exchange(next, next + size_of(dtype)), dtype);
  return vector;
}

SharedQuantizer quantizer_in(const std::vector<Value>& parts, DType dtype) {
  const std::string_view scheme = parts.empty() ? "" : torch_name(parts[0]);
  if (scheme == "per_tensor_affine" && parts.size() == 3) {
    return by_tensor(dtype, parts[1].as_float(), parts[2].as_int());
  }
  if (!scheme.starts_with("per_channel_affine") || parts.size() != 4) {
    fail_as(kUnsupported, "a quantized tensor has the scheme '{}' with {} parts, which is not supported", scheme,
            parts.size());
  }
  const Tensor scales = vector_in(parts[1], DType::Float64);
  const Tensor zero_points = vector_in(parts[2], DType::Int64);
  if (scales.numel() > scales.storage().count) fail("the scales of a quantized tensor repeat their memory");
  return by_channel(dtype, scales, zero_points, parts[3].as_int());
}

}  // namespace

Tensor rebuild_quantized(const Tensor& whole, const Dims& sizes, const IndexMap& map, const Value& parameters) {
  if (!is_quantized(whole)) fail("a quantized tensor has a storage of dtype {}", dtype_of(whole));
  const DType dtype = dtype_of(whole);
  const SharedQuantizer quantizer = quantizer_in(parameters.items(), dtype);
  if (dtype != DType::QUInt4x2) return from_codes({whole.impl()->storage, sizes, map}, quantizer);
  check_shape(sizes);
  if (map.offset != 0 || map.strides != contiguous_strides(sizes)) {
    fail_as(kUnsupported, "a tensor of dtype quint4x2 that is not contiguous is not supported");
  }
  return from_codes(unpack_nibbles(whole, sizes), quantizer);
}

}  // namespace rl
