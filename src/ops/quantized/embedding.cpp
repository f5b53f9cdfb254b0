// Embeddings whose rows each have a scale and an offset. Only the rows that are looked up are turned into values.
#include "ops/nn/layers.h"
#include "ops/python/python.h"
#include "ops/quantized/quantized.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/rearranging.h"

namespace rl {
namespace {

using Input = const Tensor&;
using Table = const PackedWeights&;
using Given = const Value&;

constexpr IndexRule kRule{"a quantized embedding", kRuntimeError};
constexpr int64_t kByteBits = 8;

// The values of the rows at a vector of indices.
using Lookup = std::function<Tensor(Input indices)>;

Tensor look_up_packed(Table table, Input indices) {
  const Tensor chosen = checked_index(kRule, indices, 0, table.weight.size(0));
  const auto column = [&](Input vector) { return unsqueeze(take_slices(vector, 0, chosen), 1); };
  const Tensor codes = take_slices(codes_of(table.weight), 0, chosen);
  return multiply_add(cast(codes, DType::Float32), column(table.scales), column(table.offsets));
}

// A little-endian float in each row of bytes.
Tensor float_at(Input rows, int64_t start, DType dtype) {
  const DType whole = dtype == DType::Float32 ? DType::Int32 : DType::Int16;
  Tensor bits;
  for (int64_t i = 0; i < size_of(dtype); ++i) {
    const Tensor byte = cast(slice(rows, 1, start + i, start + i + 1), whole);
    bits = bits ? bits | binary(Prim::Shl, byte, kByteBits * i) : byte;
  }
  return cast(bitcast(bits, dtype), DType::Float32);
}

// A row of a "fused" table has its codes, the low bits first, and then its scale and its offset.
Tensor look_up_fused(Input table, int64_t bits, Input indices) {
  const DType kept = bits == kByteBits ? DType::Float32 : DType::Float16;
  if (table.dtype() != DType::UInt8 || table.rank() != 2 || table.size(1) <= 2 * size_of(kept)) {
    fail("{}{} is no table of embeddings with {} bits", table.dtype(), table.sizes(), bits);
  }
  const int64_t width = table.size(1) - 2 * size_of(kept);
  const Tensor rows = take_slices(table, 0, checked_index(kRule, indices, 0, table.size(0)));
  Tensor codes = slice(rows, 1, 0, width);
  if (bits < kByteBits) {
    const Tensor shifts = cast(iota(kByteBits / bits) * bits, DType::UInt8);
    codes = flatten(binary(Prim::Shr, unsqueeze(codes, 2), shifts) & ((1 << bits) - 1), 1);
  }
  return multiply_add(cast(codes, DType::Float32), float_at(rows, width, kept),
                      float_at(rows, width + size_of(kept), kept));
}

Tensor embed(Table table, Input indices, bool is_pruned) {
  if (is_pruned) fail_as(kUnsupported, "a quantized embedding with pruned weights is not supported");
  const Tensor rows = look_up_packed(table, flatten(indices));
  return view(rows, replace_axes(indices, indices.rank(), indices.rank(), {rows.size(1)}));
}

// PyTorch sums the rows whatever the mode. A pruned table maps each index to its row, or to -1 for zeros.
Tensor sum_bags(const Lookup& look_up, Input indices, Tensor offsets, bool is_pruned, Input factors, Input mapping,
                bool has_last_offset) {
  if (indices.rank() != (offsets ? 1 : 2)) {
    fail("embedding_bag takes a vector of indices with offsets, or a matrix with none, not the shape {}",
         indices.sizes());
  }
  if (!offsets) offsets = iota(indices.size(0)) * indices.size(1);
  const Tensor listed = flatten(indices);
  Tensor rows;
  if (is_pruned && mapping && mapping.numel() != 1) {
    const Tensor places = take_slices(flatten(mapping), 0, checked_index(kRule, listed, 0, mapping.numel()));
    rows = where(unsqueeze(eq(places, -1), 1), 0, look_up(where(eq(places, -1), 0, places)));
  } else {
    rows = look_up(listed);
  }
  const Value weights = factors ? flatten(cast(detached(factors), DType::Float32)) : factors;
  return call_operator("aten::embedding_bag",
                       {rows, iota(listed.numel()), offsets, false, 0, false, weights, has_last_offset})
      .items()[0]
      .as_tensor();
}

Tensor packed_bags(Table table, Input indices, Input offsets, Given /*scale_grad_by_freq*/, Given /*mode*/,
                   bool is_pruned, Input factors, Input mapping, bool has_last_offset) {
  const auto look_up = [&](Input chosen) { return look_up_packed(table, chosen); };
  return sum_bags(look_up, indices, offsets, is_pruned, factors, mapping, has_last_offset);
}

template <int64_t bits>
Tensor fused_bags(Input table, Input indices, Input offsets, Given /*scale_grad_by_freq*/, Given /*mode*/,
                  bool is_pruned, Input factors, Input mapping, bool has_last_offset) {
  const auto look_up = [&](Input chosen) { return look_up_fused(table, bits, chosen); };
  return sum_bags(look_up, indices, offsets, is_pruned, factors, mapping, has_last_offset);
}

template <int64_t bits>
Tensor unpack_fused(Input table) {
  return look_up_fused(table, bits, iota(table.size(0)));
}

#define RL_BAGS                                                                                           \
  " weight, Tensor indices, Tensor? offsets=None, bool scale_grad_by_freq=False, int mode=0, "            \
  "bool pruned_weights=False, Tensor? per_sample_weights=None, Tensor? compressed_indices_mapping=None, " \
  "bool include_last_offset=False) -> Tensor"

const Operators operators{
    {"quantized::embedding_byte(PackedEmbedding weight, Tensor indices, bool pruned_weights=False) -> Tensor", embed},
    {"quantized::embedding_4bit(PackedEmbedding weight, Tensor indices, bool pruned_weights=False) -> Tensor", embed},
    {"quantized::embedding_bag_byte(PackedEmbedding" RL_BAGS, packed_bags, kNoGradient},
    {"quantized::embedding_bag_4bit(PackedEmbedding" RL_BAGS, packed_bags, kNoGradient},
    {"quantized::embedding_bag_byte_rowwise_offsets(Tensor" RL_BAGS, fused_bags<8>, kNoGradient},
    {"quantized::embedding_bag_4bit_rowwise_offsets(Tensor" RL_BAGS, fused_bags<4>, kNoGradient},
    {"quantized::embedding_bag_2bit_rowwise_offsets(Tensor" RL_BAGS, fused_bags<2>, kNoGradient},
    {"quantized::embedding_bag_byte_unpack(Tensor weight) -> Tensor", unpack_fused<8>},
    {"quantized::embedding_bag_4bit_unpack(Tensor weight) -> Tensor", unpack_fused<4>},
    {"quantized::embedding_bag_2bit_unpack(Tensor weight) -> Tensor", unpack_fused<2>},
};

#undef RL_BAGS

}  // namespace
}  // namespace rl
