#include "graph/verifier.h"

#include "base/error.h"

namespace rl {
namespace {

template <class T>
bool has_form(const Node& node, size_t fewest, size_t most) {
  return std::holds_alternative<Stored<T>>(node.attributes) && node.operands.size() >= fewest &&
         node.operands.size() <= most;
}

// Whether it has the attributes and the number of operands that its primitive takes.
bool is_well_formed(const Node& node) {
  switch (node.prim) {
    case Prim::Input: return has_form<InputRange>(node, 0, 0);
    case Prim::Scalar:
    case Prim::Literal: return has_form<Fill>(node, 0, 0);
    case Prim::Iota: return has_form<std::monostate>(node, 0, 0);
    case Prim::View: return has_form<IndexMap>(node, 1, 1);
    case Prim::Update:
    case Prim::Gather: return has_form<IndexMap>(node, 2, 2);
    case Prim::Pad: return has_form<Padding>(node, 1, 1);
    case Prim::Concat: return has_form<ConcatAxis>(node, 1, SIZE_MAX);
    case Prim::Scatter: return has_form<Scattering>(node, 3, 3);
    case Prim::Scan: return has_form<Running>(node, 1, 1);
    case Prim::ArgSort: return has_form<SortOrder>(node, 1, 1);
    case Prim::Routine: return has_form<Routine>(node, 1, 3);
    case Prim::Attention: return has_form<AttentionPass>(node, 4, 6);
    case Prim::MatMul: return has_form<std::monostate>(node, 2, 2);
    case Prim::Conv: return has_form<ConvGeometry>(node, 2, 2);
    case Prim::VendorCall: return has_form<VendorCall>(node, 2, 7);
    case Prim::Contract: return has_form<Contraction>(node, 2, 4);
    case Prim::Winograd: return has_form<WinogradMatrix>(node, 1, 3);
    default: return has_form<std::monostate>(node, 1, is_reduction(node.prim) ? 1 : 3);
  }
}

bool stays_within(const Dims& shape, const IndexMap& map, const Node& base) {
  if (map.strides.size() != shape.size()) return false;
  const auto [low, high] = reach_of(shape, map);
  return low >= 0 && high < base.count();
}

bool pads(const Node& pad, const Dims& inside) {
  const auto& [low, high, fill_bits] = pad.get<Padding>();
  if (low.size() != inside.size() || high.size() != inside.size()) return false;
  Dims padded = inside;
  for (size_t axis = 0; axis < padded.size(); ++axis) padded[axis] += low[axis] + high[axis];
  return padded == pad.shape;
}

bool joins(const Graph& graph, const Node& concat) {
  const auto axis = static_cast<size_t>(concat.get<ConcatAxis>().axis);
  if (axis >= concat.shape.size()) return false;
  int64_t length = 0;
  for (const NodeId part : concat.operands) {
    Dims shape = graph[part].shape;
    if (shape.size() != concat.shape.size()) return false;
    length += std::exchange(shape[axis], concat.shape[axis]);
    if (shape != concat.shape) return false;
  }
  return length == concat.shape[axis];
}

bool shapes_fit(const Graph& graph, const Node& node) {
  const Node& first = graph[node.operands[0]];
  if (is_elementwise(node.prim)) {
    return std::ranges::all_of(node.operands, [&](NodeId operand) { return graph[operand].shape == node.shape; });
  }
  if (is_reduction(node.prim)) {
    return first.shape.size() > node.shape.size() && first.shape.slice(0, node.shape.size()) == node.shape;
  }
  switch (node.prim) {
    case Prim::View: return stays_within(node.shape, node.map(), first);
    case Prim::Update:
      return first.count() == node.count() && stays_within(graph[node.operands[1]].shape, node.map(), first);
    case Prim::Gather: return graph[node.operands[1]].shape == node.shape;
    case Prim::Pad: return pads(node, first.shape);
    case Prim::Concat: return joins(graph, node);
    case Prim::Scatter:
      return first.shape == node.shape && graph[node.operands[1]].shape == graph[node.operands[2]].shape &&
             stays_within(graph[node.operands[2]].shape, node.get<Scattering>().map, first);
    case Prim::Scan: return first.shape == node.shape;
    case Prim::ArgSort: return first.count() / first.shape.back() == node.count() / node.shape.back();
    default: return true;
  }
}

bool dtypes_fit(const Graph& graph, const Node& node) {
  const auto all_from = [&](size_t start, DType dtype) {
    return std::all_of(node.operands.begin() + start, node.operands.end(),
                       [&](NodeId operand) { return graph[operand].dtype == dtype; });
  };
  const DType first = graph[node.operands[0]].dtype;
  if (kind_of(node.prim) == PrimKind::Comparison) return node.dtype == DType::Bool && all_from(0, first);
  switch (node.prim) {
    case Prim::Cast: return true;
    case Prim::Bitcast: return size_of(first) == size_of(node.dtype);
    case Prim::Select: return first == DType::Bool && all_from(1, node.dtype);
    case Prim::ArgSort: return node.dtype == DType::Int64;
    case Prim::MatMul:
    case Prim::Conv:
      if (node.dtype == DType::Int32) return size_of(first) == 1 && all_from(1, DType::Int8);
      return all_from(0, node.dtype);
    case Prim::Contract: {
      const Coding& coding = node.get<Contraction>().coding;
      return coding.kind == Coding::Plain ? all_from(0, node.dtype) : first == coding.left;
    }
    case Prim::VendorCall:
      if (node.get<VendorCall>().kind >= VendorCall::Attention) return node.dtype == first && is_half(first);
      return all_from(0, first) && (node.dtype == first || node.dtype == compute_type(first));
    case Prim::Gather:
    case Prim::Scatter: return first == node.dtype && graph[node.operands[1]].dtype == DType::Int64;
    default: return all_from(0, node.dtype);
  }
}

// Null if there is none.
const char* fault_of(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (!is_well_formed(node)) return "has the wrong attributes or number of operands";
  if (node.operands.empty()) return nullptr;
  if (std::ranges::any_of(node.operands, [&](NodeId operand) { return operand < 0 || operand >= id; })) {
    return "comes before one of its operands";
  }
  if (node.prim == Prim::View && graph[node.operands[0]].prim == Prim::View) return "is a view of a view";
  if (!shapes_fit(graph, node)) return "does not fit the shapes of its operands";
  return dtypes_fit(graph, node) ? nullptr : "does not fit the dtypes of its operands";
}

bool writes_a_slot(const Graph& graph, NodeId id) {
  return is_update(graph[id].prim) && graph[graph.start_of_chain(id)].is_varying_input();
}

}  // namespace

void verify(const Graph& graph, std::string_view pass) {
  const auto require = [&](NodeId id, bool holds, const char* fault) {
    if (holds) return;
    fail_as(kUnsupported, "internal error in Rushlight, please report it: after {}, the {} %{} {}", pass,
            graph[id].prim, id, fault);
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    const char* fault = fault_of(graph, id);
    require(id, !fault, fault);
  }
  std::vector<bool> is_output(graph.nodes.size());
  for (const NodeId id : graph.outputs) {
    require(id, !is_output[id] && !graph[id].operands.empty(), "is an output, but is not computed for that one alone");
    is_output[id] = true;
  }
  for (const NodeId id : graph.writes) require(id, writes_a_slot(graph, id), "is a write that does not lead to a slot");
}

}  // namespace rl
