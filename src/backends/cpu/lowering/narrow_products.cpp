#include "backends/cpu/lowering/narrow_products.h"

#include <bit>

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

  NodeId contract(NodeId lines, DType dtype) {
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
    right = builder_.broadcast(right, joined(shape, panels));
    return builder_.add({Prim::Contract,
                         dtype,
                         joined(shape.slice(0, product_.row_rank), {shape_.back()}),
                         {left, right},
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

  const bool has_nibbles = weight.has_nibbles && weight.group % 2 == 0;
  Coding coding{has_nibbles ? Coding::Nibbles : Coding::Codes, DType::Float32, codes, has_nibbles ? 2 : 1};
  if (std::ranges::any_of(operations, [](const auto& operation) { return operation.prim != Prim::Cast; })) {
    const int unit = coding.span;
    for (coding.span = Coding::kLongestSpan; weight.group % coding.span != 0;) coding.span -= unit;
    if (coding.span < kShortestSpan) return kNoNode;
  }
  for (size_t i = 0; i < operations.size(); ++i) coding.operations[i] = {operations[i].prim, operations[i].dtype};

  const int vectors = choose_tile_vectors(target, DType::Float32, 0, builder[weight.codes].shape.back(), true);
  LinePacker packer(builder, product, coding, int64_t{vectors} * target.lanes(DType::Float32));
  NodeId rows = packer.steps_of(weight.codes, 0, 1 + has_nibbles, coding.span / (1 + has_nibbles));
  if (has_nibbles) {
    // They are joined as they lie, and only then laid out.
    const auto in_place = [&](Prim prim, NodeId a, NodeId b) {
      return add_in_operands_layout(builder, {prim, codes, builder[a].shape, {a, b}});
    };
    const NodeId odd = packer.steps_of(weight.codes, 1, 2, coding.span / 2);
    const auto literal = [&](int64_t number) { return builder.fill(Prim::Literal, codes, builder[odd].shape, number); };
    rows = in_place(Prim::Or, in_place(Prim::And, rows, literal(15)), in_place(Prim::Shl, odd, literal(4)));
  }
  NodeIds parts{packer.in_panels(rows)};
  for (const NarrowWeight::Operation& operation : operations) {
    if (operation.prim == Prim::Cast) continue;
    parts.push_back(packer.as_bytes(packer.in_panels(packer.steps_of(operation.parameter, 0, 1, 1))));
  }
  const NodeId lines = parts.size() == 1 ? parts[0] : builder.concat(parts, std::ssize(builder[parts[0]].shape) - 1);
  const NodeId sums = packer.contract(builder.kept(lines), DType::Float32);
  return scales_sums ? combined(builder, Prim::Mul, sums, scale) : sums;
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
