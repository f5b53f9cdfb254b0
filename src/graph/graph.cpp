#include "graph/graph.h"

#include <bit>

#include "base/hash.h"
#include "base/inlining.h"
#include "base/text.h"
#include "base/words.h"
#include "graph/arithmetic.h"

namespace rl {
namespace {

constexpr size_t kSmallestTable = 256;

// Every recorded node comes here, so the walk is inlined, and the bits are mixed only once.
RL_FLATTEN uint32_t hash_of(const Node& node) {
  uint64_t hash = 0;
  for_each_word(node, [&](int64_t word) { hash = std::rotl(hash, 11) + word; });
  return static_cast<uint32_t>(mix_hash(hash >> 32, hash));
}

}  // namespace

IndexMap Graph::map_of(NodeId id) const {
  return nodes[id].prim == Prim::View ? nodes[id].map() : IndexMap{contiguous_strides(nodes[id].shape)};
}

NodeId Graph::start_of_chain(NodeId id) const {
  while (is_update(nodes[id].prim)) id = nodes[id].operands[0];
  return id;
}

int64_t Graph::offset_limit(const Node& node) const {
  const IndexMap& map = node.prim == Prim::Gather ? node.map() : node.get<Scattering>().map;
  return nodes[node.operands[0]].count() - 1 - reach_of(nodes[node.operands[1]].shape, map).second;
}

bool Graph::is_spare(NodeId id) const {
  const Node& node = nodes[id];
  return node.is_varying_input() && spare_slots.contains(static_cast<int64_t>(node.input().slot));
}

std::vector<NodeId> Graph::remove_dead_nodes() {
  std::vector<NodeId> renamed(nodes.size(), kNoNode);
  for (const NodeId id : outputs) renamed[id] = id;
  for (const NodeId id : writes) renamed[id] = id;
  for (NodeId id = size(); id-- > 0;) {
    if (renamed[id] == kNoNode) continue;
    for (const NodeId operand : nodes[id].operands) renamed[operand] = operand;
  }
  std::vector<NodeId> former;
  former.reserve(nodes.size());
  for (NodeId id = 0; id < size(); ++id) {
    if (renamed[id] == kNoNode) continue;
    renamed[id] = static_cast<NodeId>(former.size());
    former.push_back(id);
    for (NodeId& operand : nodes[id].operands) operand = renamed[operand];
    if (renamed[id] != id) nodes[renamed[id]] = std::move(nodes[id]);
  }
  nodes.resize(former.size());
  for (NodeId& id : outputs) id = renamed[id];
  for (NodeId& id : writes) id = renamed[id];
  return former;
}

std::string to_text(const Graph& graph) {
  const auto names = [](const auto& ids) {
    std::vector<std::string> parts;
    for (const NodeId id : ids) parts.push_back(format("%{}", id));
    return join(parts);
  };
  std::string text;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    text += format("%{} : {}{} = {}({})", id, node.dtype, node.shape, node.prim, names(node.operands));
    if (node.attributes.index() > 0) text += " " + to_text(node.attributes);
    text += '\n';
  }
  return text + format("outputs ({}), writes ({})\n", names(graph.outputs), names(graph.writes));
}

void GraphBuilder::grow_table() {
  std::vector<Entry> larger(std::max(kSmallestTable, 4 * table_.size()), Entry{0, kNoNode});
  for (const Entry& entry : table_) {
    if (entry.id == kNoNode) continue;
    size_t place = entry.hash;
    while (larger[place &= larger.size() - 1].id != kNoNode) ++place;
    larger[place] = entry;
  }
  table_ = std::move(larger);
}

NodeId GraphBuilder::add(Node node) {
  if (node.shape.contains(0)) node = Node{Prim::Scalar, node.dtype, node.shape, {}, Fill()};
  if (2 * graph.nodes.size() >= table_.size()) grow_table();
  const uint32_t hash = hash_of(node);
  for (size_t place = hash;; ++place) {
    Entry& entry = table_[place &= table_.size() - 1];
    if (entry.id == kNoNode) {
      entry = {hash, add_unshared(std::move(node))};
      return entry.id;
    }
    if (entry.hash == hash && graph[entry.id] == node) return entry.id;
  }
}

NodeId GraphBuilder::add_unshared(Node node) {
  graph.nodes.push_back(std::move(node));
  return graph.size() - 1;
}

void GraphBuilder::clear() {
  // The next graph is likely to be as large.
  table_.assign(std::max(kSmallestTable, std::bit_ceil(3 * graph.nodes.size())), Entry{0, kNoNode});
  graph.nodes.clear();
  graph.outputs.clear();
  graph.writes.clear();
  graph.spare_slots.clear();
}

NodeId GraphBuilder::fill(Prim kind, DType dtype, Dims shape, Scalar value) {
  return add({kind, dtype, std::move(shape), {}, Fill{value.to_bits(dtype)}});
}

NodeId GraphBuilder::view(NodeId source, Dims shape, IndexMap map) {
  const Node& base = graph[source];
  if (base.is_fill()) return add({base.prim, base.dtype, std::move(shape), {}, base.attributes});
  if (shape == base.shape && map.offset == 0 && is_row_major(shape, map.strides)) return source;
  if (base.prim == Prim::View && !shape.contains(0)) {
    std::optional<IndexMap> merged = compose(shape, map, base.shape, base.map()).map;
    if (merged) return view(base.operands[0], std::move(shape), std::move(*merged));
    source = copy(source);
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) map.strides[axis] = 0;
  }
  return add({Prim::View, graph[source].dtype, std::move(shape), {source}, std::move(map)});
}

NodeId GraphBuilder::reshape(NodeId source, const Dims& shape) {
  return view(source, shape, {contiguous_strides(shape)});
}

NodeId GraphBuilder::permute(NodeId source, const Dims& order) {
  const Dims& shape = graph[source].shape;
  return view(source, permuted(shape, order), {permuted(contiguous_strides(shape), order)});
}

NodeId GraphBuilder::elementwise(Prim prim, DType dtype, NodeIds operands) {
  const NodeId first = operands[0];
  return add({prim, dtype, graph[first].shape, std::move(operands)});
}

NodeId GraphBuilder::copy(NodeId source) { return elementwise(Prim::Copy, graph[source].dtype, {source}); }

NodeId GraphBuilder::cast(NodeId source, DType dtype) {
  const Node& node = graph[source];
  if (node.dtype == dtype) return source;
  // The bits of a plan's argument are not known.
  if (node.is_fill() && node.get<Fill>().argument == kNoNode) {
    return fill(node.prim, dtype, node.shape, node.fill_value());
  }
  return elementwise(Prim::Cast, dtype, {source});
}

NodeId GraphBuilder::reduce(Prim reduction, NodeId source, size_t kept_axes) {
  const Node& node = graph[source];
  const Dims kept = node.shape.slice(0, kept_axes);
  if (node.count() == 0) return fill(Prim::Scalar, node.dtype, kept, identity_of(reduction, node.dtype));
  if (node.count() == product(kept)) return copy(reshape(source, kept));
  return add({reduction, node.dtype, kept, {source}});
}

NodeId GraphBuilder::pad(NodeId source, const Dims& low, const Dims& high, Scalar fill_value) {
  const Node& node = graph[source];
  Dims shape = node.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] += low[axis] + high[axis];
  if (shape == node.shape) return source;
  check_shape(shape);
  if (node.count() == 0) return fill(Prim::Scalar, node.dtype, shape, fill_value);
  return add({Prim::Pad, node.dtype, shape, {source}, Padding{low, high, fill_value.to_bits(node.dtype)}});
}

NodeId GraphBuilder::concat(const NodeIds& parts, int64_t axis) {
  Node node{Prim::Concat, graph[parts[0]].dtype, graph[parts[0]].shape, {}, ConcatAxis{axis}};
  node.shape[axis] = 0;
  for (const NodeId part : parts) {
    node.shape[axis] += graph[part].shape[axis];
    check_shape(node.shape);
    if (graph[part].count() > 0) node.operands.push_back(part);
  }
  return add(std::move(node));
}

}  // namespace rl
