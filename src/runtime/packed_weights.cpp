#include "runtime/packed_weights.h"

#include <algorithm>

#include "graph/views.h"
#include "runtime/quantized.h"

namespace rl {
namespace {

using Kind = PackedWeights::Kind;

// In the order of the kinds.
constexpr std::string_view kClassNames[] = {
    "__torch__.torch.classes.quantized.LinearPackedParamsBase",
    "__torch__.torch.classes.quantized.Conv2dPackedParamsBase",
    "__torch__.torch.classes.quantized.Conv3dPackedParamsBase",
    "__torch__.torch.classes.quantized.EmbeddingPackedParamsBase",
    "__torch__.torch.classes.rnn.CellParamsBase",
};
constexpr std::string_view kOperatorPrefixes[] = {"linear", "conv2d", "conv3d", "embedding_bag", "cell"};
constexpr double kLargestHalf = 65504;

Tensor constant(Tensor x) {
  x.storage().mark_constant(/*allows_winograd=*/false);
  return x;
}

Tensor make_vector(DType dtype, int64_t count, const std::function<Scalar(int64_t)>& element) {
  const Tensor vector = Tensor::allocate(dtype, {count});
  std::byte* const first = vector.data();
  for (int64_t i = 0; i < count; ++i) element(i).store(first + i * size_of(dtype), dtype);
  return constant(vector);
}

// The scale and the zero point of each row.
struct Rows {
  explicit Rows(const Tensor& weight) : count(weight.size(0)) {
    const Quantizer& quantizer = quantizer_of(weight);
    if (quantizer.is_by_channel() && quantizer.axis != 0) {
      fail("a packed weight must be quantized along axis 0, not {}", quantizer.axis);
    }
    scales = quantizer.is_by_channel() ? quantizer.scales.elements() : std::vector<Scalar>(count, quantizer.scale);
    zero_points =
        quantizer.is_by_channel() ? quantizer.zero_points.elements() : std::vector<Scalar>(count, quantizer.zero_point);
  }

  int64_t count;
  std::vector<Scalar> scales;
  std::vector<Scalar> zero_points;
};

void check_weight(const Tensor& weight, int64_t rank) {
  if (!weight || weight.rank() != rank || weight.numel() == 0) {
    fail("a packed weight must have {} dimensions and some elements, not the shape {}", rank,
         weight ? weight.sizes() : Dims());
  }
}

Tensor own_codes(const Tensor& weight) {
  const Quantizer& quantizer = quantizer_of(weight);
  if (quantizer.is_by_channel() && quantizer.scales.storage().constant_id == 0) {
    constant(quantizer.scales);
    constant(quantizer.zero_points);
  }
  return from_codes(constant(copy_now(weight, weight.dtype())), weight.impl()->quantizer);
}

Tensor own_bytes(const Tensor& weight) {
  const DType dtype = dtype_of(weight);
  if ((dtype != DType::QInt8 && dtype != DType::QUInt8) || quantizer_of(weight).has_real_zero_points()) {
    fail("a packed weight must be of dtype qint8 with whole zero points, but it is {}", dtype);
  }
  return own_codes(weight);
}

// What lies beyond float16's range is saturated.
Tensor own_halves(const Tensor& weight) {
  const Tensor wide = copy_now(weight, DType::Float32);
  for (float& value : std::span(reinterpret_cast<float*>(wide.data()), wide.numel())) {
    value = std::clamp<float>(value, -kLargestHalf, kLargestHalf);
  }
  return constant(copy_now(wide, DType::Float16));
}

Tensor own_bias(const Tensor& bias, int64_t count) {
  if (!bias) return bias;
  if (!is_floating(dtype_of(bias)) || bias.sizes() != Dims{count}) {
    fail("a packed bias must be a floating vector of {} elements, not {}{}", count, dtype_of(bias), bias.sizes());
  }
  return constant(copy_now(bias, DType::Float32));
}

template <class Code>
int64_t sum_of_codes(const std::byte* first, int64_t count) {
  int64_t sum = 0;
  for (const Code code : std::span(reinterpret_cast<const Code*>(first), count)) sum += code;
  return sum;
}

void describe_rows(PackedWeights& packed) {
  const Rows rows(packed.weight);
  const int64_t depth = packed.weight.numel() / rows.count;
  const std::byte* const codes = packed.weight.data();
  const auto sum = packed.weight.dtype() == DType::Int8 ? sum_of_codes<int8_t> : sum_of_codes<uint8_t>;
  packed.scales = make_vector(DType::Float32, rows.count, [&](int64_t row) { return rows.scales[row]; });
  packed.sums = make_vector(DType::Int32, rows.count, [&](int64_t row) {
    return sum(codes + row * depth, depth) - depth * rows.zero_points[row].to_int();
  });
  if (std::ranges::none_of(rows.zero_points, &Scalar::to_bool)) return;
  packed.zero_points = make_vector(DType::Int32, rows.count, [&](int64_t row) { return rows.zero_points[row]; });
}

void check_settings(const PackedWeights::Convolution& settings, int64_t rows) {
  const auto& [strides, padding, dilations, groups] = settings.geometry;
  const auto fit = [&](const Dims& setting, int64_t least) {
    return setting.size() == settings.geometry.strides.size() &&
           std::ranges::all_of(setting, [&](int64_t value) { return value >= least && value <= INT16_MAX; });
  };
  if (!fit(strides, 1) || !fit(dilations, 1) || !fit(padding, 0) || !fit(settings.output_padding, 0) || groups < 1 ||
      groups > INT16_MAX || rows % groups != 0) {
    fail(
        "a packed convolution whose weight has {} rows cannot have stride {}, padding {}, output_padding {}, dilation "
        "{} and groups={}",
        rows, strides, padding, settings.output_padding, dilations, groups);
  }
}

}  // namespace

Ref<PackedWeights> PackedWeights::of_linear(const Tensor& weight, const Tensor& bias) {
  check_weight(weight, 2);
  auto packed = make_ref<PackedWeights>(Kind::Linear);
  packed->weight = is_floating(dtype_of(weight)) ? own_halves(weight) : own_bytes(weight);
  packed->bias = own_bias(bias, weight.size(0));
  if (is_quantized(weight)) describe_rows(*packed);
  return packed;
}

Ref<PackedWeights> PackedWeights::of_convolution(const Tensor& weight, const Tensor& bias, Convolution settings) {
  const int64_t spatial = std::ssize(settings.geometry.strides);
  if (spatial != 2 && spatial != 3) fail("a packed convolution cannot have {} dimensions", spatial);
  check_weight(weight, spatial + 2);
  check_settings(settings, weight.size(0));
  auto packed = make_ref<PackedWeights>(spatial == 2 ? Kind::Conv2d : Kind::Conv3d);
  packed->weight = own_bytes(weight);
  packed->bias = own_bias(bias, settings.is_transposed ? weight.size(1) * settings.geometry.groups : weight.size(0));
  if (!settings.is_transposed) describe_rows(*packed);
  packed->convolution = std::move(settings);
  return packed;
}

Ref<PackedWeights> PackedWeights::of_embedding(const Tensor& weight) {
  check_weight(weight, 2);
  const DType dtype = dtype_of(weight);
  if (dtype != DType::QUInt8 && dtype != DType::QUInt4x2) {
    fail("a packed embedding must be of dtype quint8 or quint4x2, not {}", dtype);
  }
  auto packed = make_ref<PackedWeights>(Kind::Embedding);
  packed->weight = own_codes(weight);
  const Rows rows(weight);
  // Beside codes of 4 bits, PyTorch keeps these two in float16.
  const DType kept = dtype == DType::QUInt4x2 ? DType::Float16 : DType::Float32;
  const auto rounded = [&](Scalar value) { return Scalar::from_bits(value.to_bits(kept), kept); };
  packed->scales = make_vector(DType::Float32, rows.count, [&](int64_t row) { return rounded(rows.scales[row]); });
  packed->offsets = make_vector(DType::Float32, rows.count, [&](int64_t row) {
    return rounded(static_cast<float>(-rows.zero_points[row].to_double() * rows.scales[row].to_double()));
  });
  return packed;
}

Ref<PackedWeights> PackedWeights::of_cell(Ref<PackedWeights> input, Ref<PackedWeights> hidden, bool reduces_range) {
  if (!input || !hidden || input->kind != Kind::Linear || hidden->kind != Kind::Linear) {
    fail("a packed recurrent cell must be made of two packed linear layers");
  }
  auto packed = make_ref<PackedWeights>(Kind::Cell);
  packed->input = std::move(input);
  packed->hidden = std::move(hidden);
  packed->reduces_range = reduces_range;
  return packed;
}

std::string PackedWeights::type_name() const { return std::string(class_name(kind)); }

Ref<Callable> PackedWeights::find_method(Symbol name) {
  constexpr std::string_view kMethods[] = {"unpack",   "stride", "padding",  "output_padding",
                                           "dilation", "groups", "transpose"};
  if (std::ranges::count(kMethods, name.text()) == 0) return nullptr;
  const Operator* op = existing_operator(format("quantized::{}_{}", kOperatorPrefixes[static_cast<int>(kind)], name));
  return op ? op->as_callable() : nullptr;
}

std::string_view class_name(Kind kind) { return kClassNames[static_cast<int>(kind)]; }

std::optional<Kind> packed_kind(std::string_view class_name) {
  const auto* found = std::ranges::find(kClassNames, class_name);
  return found == std::end(kClassNames) ? std::nullopt : std::optional(static_cast<Kind>(found - kClassNames));
}

}  // namespace rl
