#pragma once

#include <string>
#include <vector>

#include "base/scalar.h"
#include "graph/attributes.h"

namespace rl {

using NodeIds = SmallVector<NodeId, 4>;

// An immutable, non-empty, row-major array.
//
//   primitive  operands                  attributes
//   Input                                InputRange
//   Scalar                               Fill, which a plan takes as an argument
//   Literal                              Fill, which a plan may rely on
//   Iota
//   Reduce*    x                         (the trailing axes that the result lacks are reduced)
//   View       base                      IndexMap into base
//   Update     base, x                   IndexMap of x into base
//   Pad        x                         Padding
//   Concat     parts...                  ConcatAxis
//   Gather     base, offsets             IndexMap into base, to which each element adds its offset, clamped
//   Scatter    base, offsets, x          Scattering into base; offsets are clamped, and elements apply in order
//   Scan       x                         Running, along the last axis
//   ArgSort    x                         SortOrder, along the last axis; it may give fewer places than x has
//   Routine    matrices...               Routine
//   Attention  query, key, value, ...    AttentionPass
//   MatMul     [..., M, K], [..., K, N]
//   Conv       [N, C, ...], weight       ConvGeometry
//   VendorCall operands...               VendorCall; only for a GPU
//   Contract   left, right, guard        Contraction
//   Winograd   tiles, patches, taps      WinogradMatrix M
//
// A MatMul or a Conv of 8-bit integers, the second of them signed, gives int32.
// Only plans make the last two. A Contract takes [rows..., depth...] and [rows..., depth..., N] to [rows..., N]. The
// right operand may be packed as [rows..., depth..., panels, line].
// A Winograd transform takes [..., down, across, n, n, C] to [..., H, W, C]: each tile T becomes M T M', the results
// lie side by side, and what lies beyond H and W is dropped.
// Their other operands are optional, and are for when a shortcut is unsafe: see margins.h and lowering/winograd.cpp in
// backends/cpu.
struct Node {
  Prim prim;
  DType dtype;
  Dims shape;
  NodeIds operands = {};
  Attributes attributes = {};

  bool operator==(const Node&) const = default;

  int64_t count() const { return product(shape); }
  int64_t bytes() const { return count() * size_of(dtype); }
  bool is_fill() const { return prim == Prim::Scalar || prim == Prim::Literal; }
  bool is_constant_input() const { return prim == Prim::Input && input().is_constant(); }
  bool is_varying_input() const { return prim == Prim::Input && !input().is_constant(); }

  template <class T>
  const T& get() const {
    if constexpr (std::same_as<Stored<T>, T>) {
      return std::get<T>(attributes);
    } else {
      return *std::get<Stored<T>>(attributes);
    }
  }
  const InputRange& input() const { return get<InputRange>(); }
  const IndexMap& map() const { return get<IndexMap>(); }
  Scalar fill_value() const { return Scalar::from_bits(get<Fill>().bits, dtype); }
};

// The bytes of a slot on the CPU that a GPU's graph reads, such as a seed or a table of indices.
struct HostRange {
  size_t slot;
  int64_t begin;
  int64_t end;
};

// Nodes come in program order, and each output is a distinct computed node.
//
// A chain of Updates and Scatters that starts at an Input writes that slot's memory in place. Nothing reads a link of
// such a chain after the next link, and a written slot overlaps no other.
struct Graph {
  const Node& operator[](NodeId id) const { return nodes[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  // The node itself, or what it is a view of.
  NodeId base_of(NodeId id) const { return nodes[id].prim == Prim::View ? nodes[id].operands[0] : id; }
  // Where each element lies in base_of(id).
  IndexMap map_of(NodeId id) const;
  // The Input at which a chain of writes starts.
  NodeId start_of_chain(NodeId id) const;
  // The greatest offset with which a Gather or a Scatter stays inside its base.
  int64_t offset_limit(const Node& node) const;
  // Whether the node is an Input whose memory may be used for anything once it has been read.
  bool is_spare(NodeId id) const;
  // Drops what no output or write needs. Returns the former id of each node that is left.
  std::vector<NodeId> remove_dead_nodes();

  std::vector<Node> nodes;
  std::vector<NodeId> outputs;  // each gets fresh memory
  std::vector<NodeId> writes;   // the last link of each chain that writes a slot
  Dims spare_slots = {};        // large, aligned, and held by nobody else
  std::vector<HostRange> host_ranges = {};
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
