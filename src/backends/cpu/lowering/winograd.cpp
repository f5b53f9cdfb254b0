// Tiles of the image and the filters are transformed, multiplied place by place, and transformed back. That is as
// accurate as the direct method only for dense weights (winograd_weights.cpp) and for tiles whose windows are alike in
// size, so the last Winograd transform also takes the patches and the weights, to compute any other tile directly.
//
// Bytes need no such check. Their transforms fit 16 bits, and the sums may wrap, since only the results have to fit.

#include "backends/cpu/lowering/winograd.h"

#include <bit>

#include "backends/cpu/lowering/products.h"
#include "backends/cpu/lowering/winograd_weights.h"
#include "backends/cpu/tile_shapes.h"
#include "graph/winograd.h"

namespace rl {
namespace {

// The type of the transformed tiles and weights.
DType factor_type(const Node& conv) { return is_integer(conv.dtype) ? DType::Int16 : conv.dtype; }

// A tile of 1 stands for the direct way.
double cycles_with(const Target& target, const Node& conv, int64_t channels, int64_t tile) {
  const Dims& result = conv.shape;
  const int64_t rows = result[0] * ceil_div(result[2], tile) * ceil_div(result[3], tile);
  const int64_t lanes = target.lanes(conv.dtype);
  const int64_t size = size_of(factor_type(conv));
  const int vectors = choose_tile_vectors(target, conv.dtype, 0, result[1], true);
  const int height = choose_tile_rows(target, rows, vectors);
  const auto places = static_cast<double>((tile + 2) * (tile + 2));
  const int64_t steps = ceil_div(result[1], vectors * lanes) * channels * size / size_of(conv.dtype);
  const double multiplying = places * static_cast<double>(steps * strip_step_cost(target, {height, vectors}, rows)) / 2;
  const double fetching =
      places * static_cast<double>(channels * result[1] * size) * target.costs.weight_cycles_per_byte;
  const int64_t transformed = tile > 1 ? rows * (channels / target.lanes(factor_type(conv)) + result[1] / lanes) : 0;
  return std::max(multiplying, fetching) + std::min(multiplying, fetching) / 4 +
         places * static_cast<double>(transformed) * target.costs.cycles_per_transformed_vector;
}

int64_t best_tile(PlanBuilder& builder, const Target& target, const Node& conv) {
  const Dims weight = builder[conv.operands[1]].shape;
  const auto& geometry = conv.get<ConvGeometry>();
  if (size_of(conv.dtype) != 4 || weight.slice(2, weight.size()) != Dims{3, 3} || geometry.groups != 1 ||
      geometry.strides != Dims{1, 1} || geometry.dilations != Dims{1, 1} || weight[0] % target.lanes(conv.dtype) != 0 ||
      weight[1] % target.lanes(factor_type(conv)) != 0 ||
      std::min(weight[0], weight[1]) < WinogradForm::kProbedFilters || !builder.is_constant(conv.operands[1])) {
    return 1;
  }
  int64_t best = 1;
  double least = cycles_with(target, conv, weight[1], 1) / target.costs.least_winograd_gain;
  for (int64_t tile = 2; tile <= kLargestWinogradTile; ++tile) {
    const int64_t bytes = (tile + 2) * (tile + 2) * weight[0] * weight[1] * size_of(factor_type(conv));
    if (is_integer(conv.dtype) && bytes > target.costs.most_bytes_from_narrow) break;
    const int64_t forced = target.costs.forced_winograd_tile;
    if (const double cycles = cycles_with(target, conv, weight[1], tile);
        forced > 0 ? tile == forced : cycles < least) {
      least = cycles;
      best = tile;
    }
  }
  return best;
}

bool are_dense(const std::byte* weights, const Dims& shape) {
  return suits_winograd(reinterpret_cast<const float*>(weights), shape[0], shape[1]);
}

// Whether any bytes give results of 26 bits, which is what the largest whole_factor leaves.
bool give_short_sums(const std::byte* data, const Dims& shape) {
  constexpr int64_t kLargestSide = (1 << 25) / 256;
  const int64_t length = product(shape) / shape[0];
  for (int64_t filter = 0; filter < shape[0]; ++filter) {
    int64_t sides[2] = {};
    for (const int8_t weight : std::span(reinterpret_cast<const int8_t*>(data) + filter * length, length)) {
      sides[weight < 0] += std::abs(weight);
    }
    if (std::ranges::max(sides) >= kLargestSide) return false;
  }
  return true;
}

// The weights' transform, over axes 3 and 4. Codes are folded by kernels, so it is written in ordinary primitives.
NodeId spread_whole_taps(PlanBuilder& builder, NodeId taps, int64_t tile) {
  taps = builder.cast(taps, DType::Int16);
  for (const int64_t axis : {3, 4}) {
    Dims shape = builder[taps].shape;
    const Dims strides = contiguous_strides(shape);
    shape[axis] = 1;
    NodeIds places;
    for (const std::vector<double>& row : matrix_of({WinogradMatrix::Weight, tile, true})) {
      NodeId sum = kNoNode;
      for (int64_t tap = 0; tap < std::ssize(row); ++tap) {
        const NodeId term = builder.with_literal(Prim::Mul, builder.view(taps, shape, {strides, tap * strides[axis]}),
                                                 static_cast<int64_t>(row[tap]));
        sum = tap == 0 ? term : builder.elementwise(Prim::Add, DType::Int16, {sum, term});
      }
      places.push_back(sum);
    }
    taps = builder.concat(places, axis);
  }
  return taps;
}

// For multiples of the divisor that may have wrapped. Its odd part has an inverse modulo 2^32.
NodeId divided_exactly(PlanBuilder& builder, NodeId sums, uint32_t divisor) {
  const int twos = std::countr_zero(divisor);
  const uint32_t odd = divisor >> twos;
  uint32_t inverse = 1;
  while (inverse * odd != 1) inverse *= 2 - inverse * odd;
  if (odd > 1) sums = builder.with_literal(Prim::Mul, sums, static_cast<int32_t>(inverse));
  return builder.with_literal(Prim::Shr, sums, twos);
}

NodeId lower_images(PlanBuilder& builder, const Target& target, const Node& conv) {
  const int64_t tile = best_tile(builder, target, conv);
  if (tile == 1) return kNoNode;
  const NodeId plain_weights = builder.dense(conv.operands[1]);
  const bool is_whole = is_integer(conv.dtype);
  if (!builder.constant_passes(plain_weights, is_whole ? give_short_sums : are_dense)) return kNoNode;
  const auto transform_tiles = [&](WinogradMatrix::Transform transform, NodeIds operands, Dims shape) {
    return builder.add({Prim::Winograd, builder[operands[0]].dtype, std::move(shape), operands,
                        WinogradMatrix{transform, tile, is_whole}});
  };
  const int64_t side = tile + 2;
  const int64_t channels = builder[conv.operands[1]].shape[1];
  const int64_t filters = conv.shape[1];
  const Dims tiles{conv.shape[0], ceil_div(conv.shape[2], tile), ceil_div(conv.shape[3], tile)};

  const Dims edges = conv.get<ConvGeometry>().padding;
  const Dims far_edges{0, edges[0] + tiles[1] * tile - conv.shape[2], edges[1] + tiles[2] * tile - conv.shape[3], 0};
  const NodeId image = builder.dense(
      builder.pad(builder.permute(conv.operands[0], {0, 2, 3, 1}), {0, edges[0], edges[1], 0}, far_edges, 0));
  const Dims step = contiguous_strides(builder[image].shape);
  const NodeId patches = builder.view(image, joined(tiles, {1, 1, side, side, channels}),
                                      {{step[0], step[1] * tile, step[2] * tile, 0, 0, step[1], step[2], 1}});
  const NodeId samples = transform_tiles(WinogradMatrix::Input, {patches}, joined(tiles, {side, side, channels}));

  const NodeId taps = builder.reshape(builder.permute(conv.operands[1], {1, 2, 3, 0}), {channels, 1, 1, 3, 3, filters});
  const Dims spread_shape{channels, side, side, filters};
  const NodeId spread = is_whole ? builder.reshape(spread_whole_taps(builder, taps, tile), spread_shape)
                                 : transform_tiles(WinogradMatrix::Weight, {taps}, spread_shape);
  const NodeId weights =
      builder.reshape(builder.permute(spread, {1, 2, 0, 3}), {1, 1, 1, side, side, channels, filters});
  const NodeId products = lower_product(builder, target, {samples, weights, 5});
  NodeId result =
      transform_tiles(WinogradMatrix::Output, is_whole ? NodeIds{products} : NodeIds{products, patches, plain_weights},
                      permuted(conv.shape, {0, 2, 3, 1}));
  if (is_whole) result = divided_exactly(builder, result, whole_factor(tile) * whole_factor(tile));
  return builder.permute(result, {0, 3, 1, 2});
}

// Each slice of the result is an image, whose input has the channels of all the slices in its window.
NodeId lower_volumes(PlanBuilder& builder, const Target& target, const Node& conv) {
  ConvGeometry geometry = conv.get<ConvGeometry>();
  const Dims weight = builder[conv.operands[1]].shape;
  if (weight.slice(3, 5) != Dims{3, 3} || geometry.groups != 1 || !builder.is_constant(conv.operands[1])) {
    return kNoNode;
  }
  const Dims edges{0, geometry.padding[0], 0, 0, 0};
  const NodeId volume = builder.pad(builder.permute(conv.operands[0], {0, 2, 3, 4, 1}), edges, edges, 0);
  const Dims size = builder[volume].shape;
  const Dims step = contiguous_strides(size);
  const int64_t images = conv.shape[0] * conv.shape[2];
  const int64_t channels = weight[2] * weight[1];
  const NodeId windows =
      builder.view(volume, {size[0], conv.shape[2], size[2], size[3], weight[2], weight[1]},
                   {{step[0], step[1] * geometry.strides[0], step[2], step[3], step[1] * geometry.dilations[0], 1}});
  const NodeId input = builder.permute(builder.reshape(windows, {images, size[2], size[3], channels}), {0, 3, 1, 2});
  const NodeId taps = builder.reshape(builder.permute(conv.operands[1], {0, 2, 1, 3, 4}), {weight[0], channels, 3, 3});
  for (Dims* setting : {&geometry.strides, &geometry.padding, &geometry.dilations}) setting->erase_at(0);
  const NodeId result = lower_images(
      builder, target,
      {Prim::Conv, conv.dtype, {images, weight[0], conv.shape[3], conv.shape[4]}, {input, taps}, geometry});
  if (result == kNoNode) return kNoNode;
  const Dims order{0, 2, 3, 4, 1};
  return builder.permute(builder.reshape(builder.permute(result, {0, 2, 3, 1}), permuted(conv.shape, order)),
                         inverse_permutation(order));
}

}  // namespace

NodeId lower_by_winograd(PlanBuilder& builder, const Target& target, const Node& conv) {
  if (!target.allows_winograd || (!builder.allows_winograd && !is_integer(conv.dtype))) return kNoNode;
  return conv.shape.size() == 5 ? lower_volumes(builder, target, conv) : lower_images(builder, target, conv);
}

}  // namespace rl
