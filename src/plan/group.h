#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace rl {

// Where a node's elements lie: a map from its shape into a buffer. Buffers are named by the node that owns them.
struct Home {
  NodeId buffer = kNoNode;
  IndexMap map;
};

inline bool is_packed_product(const Graph& graph, const Node& contract) {
  return graph[contract.operands[1]].shape.size() == graph[contract.operands[0]].shape.size() + 2;
}

// The nodes that one kernel computes, over one domain.
struct Group {
  // A node as the kernel uses it: `map` sends the domain to the node's row-major positions.
  struct Item {
    NodeId node;
    IndexMap map;
    bool computed = false;   // here, from `operands`; otherwise it is loaded
    bool addressed = false;  // by a contraction or a gather, so it must be loaded
    NodeIds operands = {};   // items
  };
  struct Store {
    int item;
    Home place;        // from the domain
    int offsets = -1;  // for a Scatter, the item that moves each element on from its place
  };

  // What the group was before an attempt to compute one more item in it.
  struct Mark {
    int item;
    size_t item_count;
    size_t added_axis_count;
    Dims domain;
    Dims is_inner;
    int column_axis;
    bool keeps_axes;
  };

  Mark mark(int item) const {
    return {item, items.size(), added_axes.size(), domain, is_inner, column_axis, keeps_axes};
  }
  void restore(const Mark& mark);

  // The item for a node under a map, added if it is new.
  int use(NodeId node, IndexMap map, bool addressed = false);
  // The map of an item, carried on through `inner`, which starts at `shape`. Cuts axes of the domain where that helps.
  std::optional<IndexMap> follow(int item, const Dims& shape, const IndexMap& inner);
  void split(Split cut);
  // Appends inner axes, along which nothing that is there so far varies.
  void add_inner_axes(const Dims& sizes);

  int64_t inner_count() const;
  // The product of the axes along which an item does not vary, among the inner ones or the outer ones.
  int64_t repeats(int item, bool among_inner) const;
  // Whether the item meets each of `count` elements once: in the whole domain, or if it is the same along the inner
  // axes, in the outer ones.
  bool covers_once(int item, int64_t count) const;

  // It is the node at `position` alone, which has a kernel or a library step of its own.
  bool is_opaque() const { return stores.empty(); }
  // Its first store is that of the Scatter at `position`.
  bool scatters() const { return !stores.empty() && stores[0].offsets >= 0; }
  // Its one store has no item, and takes the value of the Pad at `position`.
  bool is_fill() const { return items.empty() && !stores.empty(); }

  NodeId position;  // in program order
  Dims domain;
  Dims is_inner;
  RecycledVector<Item> items = {};
  RecycledVector<Store> stores = {};
  int column_axis = -1;     // if it holds a contraction or a Winograd transform
  bool keeps_axes = false;  // none may be cut
  Dims added_axes = {};     // where each was put, for restore()
};

}  // namespace rl
