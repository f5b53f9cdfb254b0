#include "backends/cpu/lowering/narrow_products.h"

#include <bit>
#include <numeric>

#include "backends/cpu/tile_shapes.h"
#include "plan/layouts.h"

namespace rl {
namespace {

constexpr int64_t kShortestSpan = 8;

// With zeros after the last element along the axis, up to a multiple of `unit`.
NodeId filled_out(PlanBuilder& builder, NodeId id, size_t axis, int64_t unit) {
  Dims filler(builder[id].shape.size());
  filler[axis] = round_up(builder[id].shape[axis], unit) - builder[id].shape[axis];
  return builder.pad(id, Dims(filler.size()), filler, 0);
}

// Lays a right operand of [rows..., depth..., columns] out in lines, and makes the Contract.
class LinePacker {
 public:
  LinePacker(PlanBuilder& builder, const Product& product, const Coding& coding, int64_t width)
      : builder_(builder), product_(product), coding_(coding), width_(width), shape_(builder[product.right].shape) {}

  // As [rows..., depth..., lines, count, columns]: `count` steps of each line's span, this far apart.
  NodeId steps_of(NodeId id, int64_t first, int64_t apart, int64_t count) {
    const int64_t columns = shape_.back();
    Dims shape = shape_.slice(0, shape_.size() - 1);
    shape.back() /= coding_.span;
    IndexMap map{contiguous_strides(joined(shape, {coding_.span, columns})), first * columns};
    map.strides[shape.size()] *= apart;
    return builder_.view(id, joined(shape, {count, columns}), map);
  }

  // From that to [rows..., panels, depth..., lines, what a line has of it].
  NodeId in_panels(NodeId id) {
    const int64_t rank = std::ssize(builder_[id].shape);
    id = filled_out(builder_, id, rank - 1, width_);
    Dims shape = builder_[id].shape;
    shape.back() /= width_;
    Dims order = all_axes(rank - 2);
    order.insert_at(product_.row_rank, rank - 1);
    order.append(coding_.kind == Coding::Dots ? Dims{rank, rank - 2} : Dims{rank - 2, rank});
    id = builder_.copy(builder_.permute(builder_.reshape(id, joined(shape, {width_})), order));
    return builder_.reshape(id, joined(builder_[id].shape.slice(0, rank - 1), {shape[rank - 2] * width_}));
  }

  // Each element of the last axis becomes its bytes, as they lie in memory.
  NodeId as_bytes(NodeId id) {
    Dims shape = builder_[id].shape;
    const int64_t size = size_of(builder_[id].dtype);
    const DType integer = size == 4 ? DType::Int32 : size == 2 ? DType::Int16 : DType::UInt8;
    const NodeId bits = builder_.elementwise(Prim::Bitcast, integer, {builder_.reshape(id, joined(shape, {1}))});
    NodeIds bytes;
    for (int64_t byte = 0; byte < size; ++byte) {
      const int64_t place = std::endian::native == std::endian::little ? byte : size - 1 - byte;
      bytes.push_back(builder_.cast(builder_.with_literal(Prim::Shr, bits, 8 * place), coding_.codes));
    }
    shape.back() *= size;
    return builder_.reshape(builder_.concat(bytes, std::ssize(shape)), shape);
  }

  // The codes, as in_panels gives them, and then a row for each parameter.
  NodeId with_parameters(NodeId codes, std::span<const NarrowWeight::Operation> operations) {
    NodeIds parts{codes};
    for (const NarrowWeight::Operation& operation : operations) {
      if (operation.prim != Prim::Cast) parts.push_back(as_bytes(in_panels(steps_of(operation.parameter, 0, 1, 1))));
    }
    return builder_.kept(parts.size() == 1 ? codes : builder_.concat(parts, std::ssize(builder_[codes].shape) - 1));
  }

  // They are joined as they lie, and only then laid out.
  NodeId joined_nibbles(NodeId low, NodeId high) {
    const Dims shape = builder_[low].shape;
    const auto in_place = [&](Prim prim, NodeId a, NodeId b) {
      return add_in_operands_layout(builder_, {prim, coding_.codes, shape, {a, b}});
    };
    const auto literal = [&](int64_t number) { return builder_.fill(Prim::Literal, coding_.codes, shape, number); };
    return in_place(Prim::Or, in_place(Prim::And, low, literal(15)), in_place(Prim::Shl, high, literal(4)));
  }

  // Each of `by_span` has one value for each span of the left operand.
  NodeId contract(NodeId lines, DType dtype, const NodeIds& by_span = {}) {
    const size_t rank = builder_[lines].shape.size();
    Dims order = all_axes(rank);
    order.erase_at(product_.row_rank);
    order.insert_at(rank - 2, static_cast<int64_t>(product_.row_rank));
    NodeId right = builder_.permute(lines, order);
    NodeId left = builder_.in_memory(product_.left);
    Dims shape = builder_[left].shape;
    const Dims panels = builder_[right].shape.slice(rank - 2, rank);
    if (coding_.span > 1) {
      if (!builder_.adjoins(left, shape.size() - 1)) left = builder_.copy(left);
      shape.back() /= coding_.span;
      shape.push_back(coding_.span);
      left = builder_.reshape(left, shape);
      right = builder_.reshape(right, joined(joined(builder_[right].shape.slice(0, rank - 2), {1}), panels));
    }
    NodeIds operands{left, builder_.broadcast(right, joined(shape, panels))};
    for (const NodeId values : by_span) operands.push_back(builder_.broadcast(builder_.in_memory(values), shape));
    return builder_.add({Prim::Contract, dtype, joined(shape.slice(0, product_.row_rank), {shape_.back()}), operands,
                         Contraction{.panel_width = width_, .coding = coding_}});
  }

 private:
  PlanBuilder& builder_;
  const Product& product_;
  Coding coding_;
  int64_t width_;
  Dims shape_;
};

NodeId by_dots(PlanBuilder& builder, const Target& target, Product product, DType dtype) {
  const DType left = builder[product.left].dtype;
  const Coding coding{Coding::Dots, left, builder[product.right].dtype, static_cast<int>(4 / size_of(left))};
  const size_t last = builder[product.left].shape.size() - 1;
  product.left = filled_out(builder, product.left, last, coding.span);
  product.right = filled_out(builder, product.right, last, coding.span);
  const Dims shape =
      joined(builder[product.left].shape.slice(0, product.row_rank), {builder[product.right].shape.back()});
  // Fusion finds the columns by their axis, so there must be one.
  if (shape.back() == 1) product.right = filled_out(builder, product.right, last + 1, 2);
  // A product of 16-bit numbers needs a register before it is added, which the wider tiles do not leave.
  const int vectors = choose_tile_vectors(target, dtype, 0, builder[product.right].shape.back(), left != DType::Int16);
  LinePacker packer(builder, product, coding, int64_t{vectors} * target.lanes(dtype));
  const NodeId sums = packer.contract(packer.in_panels(packer.steps_of(product.right, 0, 1, coding.span)), dtype);
  return builder.view(sums, shape, {contiguous_strides(builder[sums].shape)});
}

// One value for each column, as a product's results are.
NodeId by_column(PlanBuilder& builder, const Product& product, NodeId parameter) {
  const Dims shape = builder[parameter].shape;
  const Dims strides = contiguous_strides(shape);
  return builder.copy(builder.view(parameter, joined(shape.slice(0, product.row_rank), {shape.back()}),
                                   {joined(strides.slice(0, product.row_rank), {1})}));
}

NodeId combined(PlanBuilder& builder, Prim prim, NodeId sums, NodeId for_columns) {
  const Node& node = builder[sums];
  const Dims shape = node.shape;
  const DType dtype = node.dtype;
  return builder.elementwise(prim, dtype, {sums, builder.broadcast(builder.cast(for_columns, dtype), shape)});
}

// Whether its elements are those of a bfloat16 array.
bool is_widened_bfloat16(const Graph& graph, NodeId id) {
  while (graph[id].prim == Prim::View || graph[id].prim == Prim::Copy ||
         (graph[id].prim == Prim::Cast && graph[id].dtype == DType::Float32)) {
    id = graph[id].operands[0];
  }
  return graph[id].dtype == DType::BFloat16;
}

int64_t width_for(const Target& target, int64_t columns) {
  return int64_t{target.lanes(DType::Float32)} * choose_tile_vectors(target, DType::Float32, 0, columns, true);
}

// Its span is the longest that divides the group in whole units.
Coding coding_for(Coding::Kind kind, DType left, DType codes, const NarrowWeight& weight, int64_t group, int unit) {
  Coding coding{kind, left, codes, Coding::kLongestSpan};
  while (group % coding.span != 0) coding.span -= unit;
  for (size_t i = 0; i < weight.operations.size(); ++i) {
    coding.operations[i] = {weight.operations[i].prim, weight.operations[i].dtype};
  }
  return coding;
}

// kNoNode unless the weight is (nibbles - zero) * scale, or a part of that, and the left operand was rounded to 16
// bits.
NodeId by_nibble_dots(PlanBuilder& builder, const Target& target, Product product, const NarrowWeight& weight) {
  constexpr int kSteps = 8;  // in a word of nibbles
  // Taking off the zero would round, and weights of 0 would give a little more.
  if (!target.has_fused_multiply_add) return kNoNode;
  std::span rest(weight.operations);
  for (const Prim prim : {Prim::Sub, Prim::Mul}) rest = rest.subspan(!rest.empty() && rest[0].prim == prim ? 1 : 0);
  const std::optional<RoundedRows> left =
      weight.has_nibbles && product.is_matmul && rest.empty() ? find_rounded(builder, product.left) : std::nullopt;
  if (!left) return kNoNode;
  const int64_t left_group = builder[left->codes].count() / builder[left->scales].count();
  const int64_t group = std::gcd(left_group, weight.group);
  if (group % kSteps != 0) return kNoNode;
  product.left = builder.reshape(left->codes, Dims(builder[product.left].shape));
  const DType codes = builder[weight.codes].dtype;
  const Coding coding = coding_for(Coding::NibbleDots, DType::Int16, codes, weight, group, kSteps);

  const int64_t width = width_for(target, builder[weight.codes].shape.back());
  LinePacker words(builder, product, {Coding::Dots, DType::Int16, codes, kSteps}, width);
  // The steps of a word's four bytes start at 0, 4, 1 and 5.
  const auto steps_from = [&](int64_t first) {
    const NodeId all = words.steps_of(weight.codes, 0, 1, kSteps);
    const Dims shape = builder[all].shape;
    const Dims outer = shape.slice(0, shape.size() - 2);
    const int64_t columns = shape.back();
    const Dims strides = contiguous_strides(shape).slice(0, outer.size());
    return builder.view(all, joined(outer, {2, 2, columns}),
                        {joined(strides, {columns, 4 * columns, 1}), first * columns});
  };
  NodeId bytes = words.joined_nibbles(steps_from(0), steps_from(2));
  const Dims pairs = builder[bytes].shape;
  bytes = words.in_panels(builder.reshape(bytes, joined(pairs.slice(0, pairs.size() - 3), {4, pairs.back()})));
  Dims shape = builder[bytes].shape;
  shape[shape.size() - 2] /= coding.span / kSteps;
  shape.back() *= coding.span / kSteps;
  bytes = builder.reshape(bytes, shape);

  Dims spans = builder[product.left].shape;
  spans.back() /= coding.span;
  const NodeId scales = builder.view(left->scales, {builder[left->scales].count(), left_group / coding.span}, {{1, 0}});
  const NodeId reals = builder.cast(builder.reshape(product.left, joined(spans, {coding.span})), DType::Float32);
  const NodeId totals = builder.reduce(Prim::ReduceSum, reals, spans.size());
  spans.push_back(1);
  LinePacker packer(builder, product, coding, width);
  return packer.contract(packer.with_parameters(bytes, weight.operations), DType::Float32,
                         {builder.reshape(scales, spans), builder.reshape(totals, spans)});
}

NodeId by_decoding(PlanBuilder& builder, const Target& target, const Product& product, const NarrowWeight& weight) {
  const bool has_nibbles = weight.has_nibbles && weight.group % 2 == 0;
  const int unit = has_nibbles ? 2 : 1;
  const bool has_parameters =
      std::ranges::any_of(weight.operations, [](const auto& operation) { return operation.prim != Prim::Cast; });
  const Coding coding = coding_for(has_nibbles ? Coding::Nibbles : Coding::Codes, DType::Float32,
                                   builder[weight.codes].dtype, weight, has_parameters ? weight.group : unit, unit);
  if (has_parameters && coding.span < kShortestSpan) return kNoNode;
  LinePacker packer(builder, product, coding, width_for(target, builder[weight.codes].shape.back()));
  NodeId rows = packer.steps_of(weight.codes, 0, unit, coding.span / unit);
  if (has_nibbles) rows = packer.joined_nibbles(rows, packer.steps_of(weight.codes, 1, unit, coding.span / unit));
  return packer.contract(packer.with_parameters(packer.in_panels(rows), weight.operations), DType::Float32);
}

}  // namespace

NodeId lower_decoding_product(PlanBuilder& builder, const Target& target, const Product& product, NarrowWeight weight) {
  const DType codes = builder[weight.codes].dtype;
  if (codes == DType::BFloat16 && target.has_bfloat16_dots && product.is_matmul &&
      is_widened_bfloat16(builder.graph, product.left)) {
    return by_dots(builder, target, {builder.cast(product.left, codes), weight.codes, product.row_rank},
                   DType::Float32);
  }
  // A last factor that is the same all down a column is left to the epilogue.
  std::vector<NarrowWeight::Operation>& operations = weight.operations;
  const bool scales_sums = !operations.empty() && operations.back().prim == Prim::Mul && operations.back().is_by_column;
  const NodeId scale = scales_sums ? builder.kept(by_column(builder, product, operations.back().parameter)) : kNoNode;
  if (scales_sums) operations.pop_back();

  NodeId sums = by_nibble_dots(builder, target, product, weight);
  if (sums == kNoNode) sums = by_decoding(builder, target, product, weight);
  return scales_sums && sums != kNoNode ? combined(builder, Prim::Mul, sums, scale) : sums;
}

DotOperand as_dot_operand(PlanBuilder& builder, NodeId bytes, DType dtype) {
  const DType from = builder[bytes].dtype;
  if (from == dtype) return {bytes, 0};
  const int64_t shift = size_of(dtype) > 1 ? 0 : dtype == DType::UInt8 ? 128 : -128;
  const auto converted = [&](NodeId id) {
    id = add_in_operands_layout(builder, {Prim::Cast, dtype, builder[id].shape, {id}});
    if (shift == 0) return id;
    const Dims shape = builder[id].shape;
    return add_in_operands_layout(builder,
                                  {Prim::Xor, dtype, shape, {id, builder.fill(Prim::Literal, dtype, shape, shift)}});
  };
  // What computes a padded image can then store it as it is needed. Memory that may be written is not read again.
  const Node view = builder[bytes];
  const Node pad = builder[builder.graph.base_of(bytes)];
  if (pad.prim != Prim::Pad || !is_elementwise(builder[builder.graph.base_of(pad.operands[0])].prim)) {
    return {converted(bytes), shift};
  }
  const auto& [low, high, fill_bits] = pad.get<Padding>();
  const NodeId padded =
      builder.pad(converted(pad.operands[0]), low, high, Scalar::from_bits(fill_bits, from).to_int() + shift);
  return {view.prim == Prim::View ? builder.view(padded, view.shape, view.map()) : padded, shift};
}

NodeId lower_integer_product(PlanBuilder& builder, const Target& target, const Product& product) {
  const NodeId sums = by_dots(builder, target, product, DType::Int32);
  if (product.shift == 0) return sums;
  Dims order = all_axes(builder[product.right].shape.size());
  order.insert_at(product.row_rank, order.back());
  order.pop_back();
  const NodeId columns = builder.cast(builder.permute(product.right, order), DType::Int32);
  const NodeId totals = builder.reduce(Prim::ReduceSum, columns, product.row_rank + 1);
  return combined(builder, Prim::Sub, sums, builder.with_literal(Prim::Mul, totals, product.shift));
}

}  // namespace rl
