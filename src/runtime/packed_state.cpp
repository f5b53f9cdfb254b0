// The layouts, where a convolution's settings are [dimensions, stride..., padding..., dilation..., output_padding...,
// groups, transposed]:
//
//   linear           (weight, bias)
//   convolution 1    (weight, bias, [stride...], [padding...], [dilation...], groups), with a tensor for each number
//   convolution 2    ("2", [settings as an int16 tensor, weight], [bias])
//   convolution 3    (3, settings, [None, weight, bias])
//   embedding        (1, [weight], [], [bits])
//   cell             (kind, tensors, floats, ints, linear layers)
#include "runtime/packed_state.h"

#include "runtime/container_types.h"
#include "runtime/protocol.h"
#include "runtime/quantized.h"

namespace rl {
namespace {

using Kind = PackedWeights::Kind;
using Values = std::vector<Value>;

constexpr size_t kMostSettings = 15;

const Values& parts_of_state(const Value& sequence, size_t count) {
  if (sequence.items().size() != count) {
    fail("a part of the state of packed weights has {} items, and should have {}", sequence.items().size(), count);
  }
  return sequence.items();
}

// It will be copied, so a few bytes of a file must not stand for a huge tensor.
Tensor tensor_in(const Value& value) {
  Tensor tensor = value.is_none() ? Tensor() : value.as_stored_tensor();
  if (tensor && tensor.numel() > tensor.storage().count) {
    fail("a packed tensor of shape {} repeats its memory", tensor.sizes());
  }
  return tensor;
}

[[noreturn]] void refuse_layout(Kind kind, const Value& tag) {
  fail_as(kUnsupported, "the layout {} of {} is not supported", repr(tag), class_name(kind));
}

// They may be ints, tensors, or lists of either.
void add_settings(Dims& settings, const Value& given) {
  for (const Value& item : given.is_sequence() ? given.items() : Values{given}) {
    if (settings.size() + (item.is_tensor() ? item.as_tensor().numel() : 1) > kMostSettings) {
      fail("a packed convolution has too many settings");
    }
    for (const Scalar& number : item.is_tensor() ? item.as_tensor().elements() : std::vector{item.as_scalar()}) {
      settings.push_back(number.to_int());
    }
  }
}

Ref<PackedWeights> convolution_from(Kind kind, const Value& state) {
  const int64_t spatial = kind == Kind::Conv2d ? 2 : 3;
  const Value tag = state.items().empty() ? Value() : state.items()[0];
  Dims settings;
  Values tensors;
  if (tag.is_tensor()) {
    const Values& parts = parts_of_state(state, 6);
    settings.push_back(spatial);
    for (size_t i = 2; i < 5; ++i) add_settings(settings, parts[i]);
    settings.append(Dims(spatial));
    add_settings(settings, parts[5]);
    settings.push_back(0);
    tensors = {parts[0], parts[1]};
  } else if (tag.is_str() && tag.as_str() == "2") {
    const Values& parts = parts_of_state(state, 3);
    add_settings(settings, parts_of_state(parts[1], 2)[0]);
    tensors = {parts[1].items()[1], parts[2].items().empty() ? Value() : parts[2].items()[0]};
  } else if (tag.is(3)) {
    const Values& parts = parts_of_state(state, 3);
    add_settings(settings, parts[1]);
    tensors = {parts_of_state(parts[2], 3)[1], parts[2].items()[2]};
  } else {
    refuse_layout(kind, tag);
  }
  if (std::ssize(settings) != 4 * spatial + 3 || settings[0] != spatial || (settings.back() & ~1) != 0) {
    fail("{} cannot have the settings {}", class_name(kind), settings);
  }
  const auto setting = [&](int64_t index) { return settings.slice(1 + index * spatial, 1 + (index + 1) * spatial); };
  return PackedWeights::of_convolution(
      tensor_in(tensors[0]), tensor_in(tensors[1]),
      {{setting(0), setting(1), setting(2), settings[4 * spatial + 1]}, setting(3), settings.back() == 1});
}

Ref<PackedWeights> cell_from(const Value& state) {
  const Values& parts = parts_of_state(state, 5);
  const std::string& tag = parts[0].as_str();
  if (tag == "quantized") {
    // Plain int8 weights come first, then the biases, then sums that we compute ourselves.
    const Values& tensors = parts_of_state(parts[1], 6);
    const auto layer = [&](size_t i) {
      const SharedQuantizer quantizer =
          by_tensor(DType::QInt8, parts_of_state(parts[2], 2)[i].as_float(), parts_of_state(parts[3], 2)[i].as_int());
      return PackedWeights::of_linear(from_codes(tensor_in(tensors[i].as_tensor()), quantizer),
                                      tensor_in(tensors[2 + i]));
    };
    return PackedWeights::of_cell(layer(0), layer(1), false);
  }
  if (tag != "quantized_dynamic" && tag != "quantized_fp16") refuse_layout(Kind::Cell, parts[0]);
  const auto layer = [&](size_t i) {
    return Ref<PackedWeights>(parts_of_state(parts[4], 2)[i].object_as<PackedWeights>());
  };
  return PackedWeights::of_cell(layer(0), layer(1), !parts[3].items().empty() && parts[3].items()[0].as_bool());
}

Value list_of(const Type& item, Values items = {}) {
  Value list = Value::list(std::move(items));
  declare_type(list, {Type::Kind::List, {item}});
  return list;
}

Value state_of_convolution(const PackedWeights& packed) {
  const auto& [geometry, output_padding, is_transposed] = packed.convolution;
  Dims settings{std::ssize(geometry.strides)};
  for (const Dims& setting : {geometry.strides, geometry.padding, geometry.dilations, output_padding}) {
    settings.append(setting);
  }
  settings.append({geometry.groups, is_transposed});
  const Tensor shorts = Tensor::allocate(DType::Int16, {std::ssize(settings)});
  std::ranges::copy(settings, reinterpret_cast<int16_t*>(shorts.data()));
  return Value::tuple({"2", list_of(Type::Kind::Tensor, {shorts, packed.weight}),
                       list_of(Type::optional(Type::Kind::Tensor), {packed.bias})});
}

Value state_of_cell(const PackedWeights& cell) {
  const bool is_dynamic = is_quantized(cell.input->weight);
  Values biases;
  for (const PackedWeights* layer : {cell.input.get(), cell.hidden.get()}) {
    if (is_dynamic) biases.emplace_back(layer->bias ? layer->bias : Tensor::allocate(DType::Float32, {0}));
  }
  return Value::tuple({is_dynamic ? "quantized_dynamic" : "quantized_fp16", list_of(Type::Kind::Tensor, biases),
                       list_of(Type::Kind::Float),
                       list_of(Type::Kind::Int, Values(is_dynamic ? 1 : 0, int64_t{cell.reduces_range})),
                       list_of(Type::of(cell.input), {cell.input, cell.hidden})});
}

}  // namespace

Ref<PackedWeights> from_state(Kind kind, const Value& state) {
  switch (kind) {
    case Kind::Linear: {
      const Values& parts = parts_of_state(state, 2);
      return PackedWeights::of_linear(tensor_in(parts[0]), tensor_in(parts[1]));
    }
    case Kind::Embedding: {
      const Values& parts = parts_of_state(state, 4);
      if (!parts[0].is(1)) refuse_layout(kind, parts[0]);
      return PackedWeights::of_embedding(tensor_in(parts_of_state(parts[1], 1)[0]));
    }
    case Kind::Cell: return cell_from(state);
    default: return convolution_from(kind, state);
  }
}

Value state_of(const PackedWeights& packed) {
  const Tensor& weight = packed.weight;
  switch (packed.kind) {
    case Kind::Linear:
      return Value::tuple({is_quantized(weight) ? weight : copy_now(weight, DType::Float32), packed.bias});
    case Kind::Embedding:
      return Value::tuple({1, list_of(Type::Kind::Tensor, {weight}), list_of(Type::Kind::Float),
                           list_of(Type::Kind::Int, {dtype_of(weight) == DType::QUInt4x2 ? 4 : 8})});
    case Kind::Cell: return state_of_cell(packed);
    default: return state_of_convolution(packed);
  }
}

}  // namespace rl
