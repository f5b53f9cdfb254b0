#pragma once

#include <string>
#include <vector>

#include "base/scalar.h"
#include "graph/index_map.h"
#include "graph/primitive.h"

namespace rl {

using NodeId = int32_t;
using NodeIds = SmallVector<NodeId, 4>;
inline constexpr NodeId kNoNode = -1;
// Set in the id of a constant whose convolutions keep to the direct method.
inline constexpr int64_t kForbidsWinograd = int64_t{1} << 62;

// An immutable, non-empty, row-major array. Beside its operands, a node holds:
//
//   primitive  operands               params                      value
//   Input                             slot, whole, constant id    first element in the slot
//   Scalar                                                        bits, which a plan takes as an argument
//   Literal                                                       bits, which a plan may rely on
//   Iota
//   Reduce*    x                                                  (the axes that the result lacks are reduced)
//   View       base                   strides                     offset
//   Update     base, x                strides of x in base        offset
//   Pad        x                      low edges, then high edges  bits of the fill
//   Concat     parts...                                           axis
//   Gather     base, offsets          strides                     offset; each element adds its own, clamped
//   Scatter    base, offsets, x                                   the combining Prim, or Copy
//   Scan       x                                                  the reduction's Prim, along the last axis
//   ArgSort    x                                                  whether descending, along the last axis
//   MatMul     [..., M, K], [..., K, N]
//   Conv       [N, C, ...], weight    strides, padding, dilations groups
//   Contract   left, right, guard     the padded operand, if any  the width of a tile, or 0 for dot products
//   Winograd   tiles, patches, taps                               the code of a matrix M
//
// Only plans make the last two. A Contract takes [rows..., depth...] and [rows..., depth..., N] to [rows..., N]. The
// right operand may be packed as [rows..., depth..., panels, width].
// A Winograd transform takes [..., down, across, n, n, C] to [..., H, W, C]: each tile T becomes M T M', the results
// lie side by side, and what lies beyond H and W is dropped.
// Their other operands are optional, and are for when a shortcut is unsafe: see margins.h and lowering/winograd.cpp in
// backends/cpu.
struct Node {
  Prim prim;
  DType dtype;
  Dims shape;
  NodeIds operands = {};
  Dims params = {};
  int64_t value = 0;

  bool operator==(const Node&) const = default;

  int64_t count() const { return product(shape); }
  int64_t bytes() const { return count() * size_of(dtype); }
  IndexMap map() const { return {params, value}; }
  bool is_fill() const { return prim == Prim::Scalar || prim == Prim::Literal; }

  size_t input_slot() const { return params[0]; }
  bool input_is_whole() const { return params[1] != 0; }
  int64_t input_constant_id() const { return params[2]; }
};

struct ConvGeometry {
  Dims strides;
  Dims padding;
  Dims dilations;
  int64_t groups = 1;

  static ConvGeometry of(const Node& conv);
  Dims params() const;
};

// Nodes come in program order, and each output is a distinct computed node.
//
// A chain of Updates that starts at an Input writes that slot's memory in place. Nothing reads a link of such a
// chain after the next link, and a written slot overlaps no other.
struct Graph {
  const Node& operator[](NodeId id) const { return nodes[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  // The node itself, or what it is a view of.
  NodeId base_of(NodeId id) const { return nodes[id].prim == Prim::View ? nodes[id].operands[0] : id; }
  // Where each element lies in base_of(id).
  IndexMap map_of(NodeId id) const;
  // Whether the node is an Input whose memory may be used for anything once it has been read.
  bool is_spare(NodeId id) const;
  // Drops what no output or write needs. Returns the former id of each node that is left.
  std::vector<NodeId> remove_dead_nodes();

  std::vector<Node> nodes;
  std::vector<NodeId> outputs;  // each gets fresh memory
  std::vector<NodeId> writes;   // the last link of each chain that writes a slot
  Dims spare_slots = {};        // large, aligned, and held by nobody else
};

std::string to_text(const Graph& graph);

// Appends to a graph. Equal nodes are shared, a view of a view becomes one view, and empty arrays become fills.
class GraphBuilder {
 public:
  const Node& operator[](NodeId id) const { return graph.nodes[id]; }

  NodeId add(Node node);
  NodeId add_unshared(Node node);

  NodeId fill(Prim kind, DType dtype, Dims shape, Scalar value);
  NodeId view(NodeId source, Dims shape, IndexMap map);
  NodeId reshape(NodeId source, const Dims& shape);
  NodeId permute(NodeId source, const Dims& order);
  NodeId elementwise(Prim prim, DType dtype, NodeIds operands);
  NodeId copy(NodeId source);
  NodeId cast(NodeId source, DType dtype);
  NodeId reduce(Prim reduction, NodeId source, size_t kept_axes);
  NodeId pad(NodeId source, const Dims& low, const Dims& high, Scalar fill_value);
  NodeId concat(const NodeIds& parts, int64_t axis);

  // Starts again, and keeps the memory.
  void clear();

  Graph graph;

 private:
  struct Entry {
    uint32_t hash;
    NodeId id;
  };
  void grow_table();

  std::vector<Entry> table_;  // open addressing
};

}  // namespace rl
