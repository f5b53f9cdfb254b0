#pragma once

#include "graph/attributes.h"
#include "runtime/object.h"

// What PyTorch calls packed parameters: the weights and settings of one quantized layer. They never change, and no
// program can reach their tensors. So those are constants for the planner, which does the real packing, and a copy of a
// module shares them.
namespace rl {

class PackedWeights final : public Object {
 public:
  enum class Kind : uint8_t { Linear, Conv2d, Conv3d, Embedding, Cell };

  // A convolution in one dimension is kept as one in two, with a height of 1.
  struct Convolution {
    ConvGeometry geometry;
    Dims output_padding;
    bool is_transposed = false;
  };

  // Each checks and copies its tensors. A bias may be absent. A floating weight of a linear layer is kept in float16.
  static Ref<PackedWeights> of_linear(const Tensor& weight, const Tensor& bias);
  static Ref<PackedWeights> of_convolution(const Tensor& weight, const Tensor& bias, Convolution settings);
  static Ref<PackedWeights> of_embedding(const Tensor& weight);
  // Both layers are linear.
  static Ref<PackedWeights> of_cell(Ref<PackedWeights> input, Ref<PackedWeights> hidden, bool reduces_range);

  explicit PackedWeights(Kind kind) : kind(kind) {}

  // The name of PyTorch's class.
  std::string type_name() const override;
  Ref<Callable> find_method(Symbol name) override;

  Kind kind;
  Tensor weight;  // quantized or float16; a cell has none
  Tensor bias;
  Convolution convolution;
  // With a quantized weight, a vector over the rows or filters, unless the convolution is transposed.
  Tensor scales;       // float32
  Tensor zero_points;  // int32, and absent if all are 0; an embedding has none
  Tensor sums;         // int32: of the codes less their zero point; an embedding has none
  Tensor offsets;      // float32, for an embedding: the value of code 0
  // Of a cell.
  Ref<PackedWeights> input;
  Ref<PackedWeights> hidden;
  bool reduces_range = false;
};

inline bool is_packed(const Value& value) { return value.object_as<PackedWeights>() != nullptr; }
std::string_view class_name(PackedWeights::Kind kind);
// Nothing for the name of any other class.
std::optional<PackedWeights::Kind> packed_kind(std::string_view class_name);

}  // namespace rl
