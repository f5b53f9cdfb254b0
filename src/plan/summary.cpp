#include "plan/summary.h"

#include <cctype>

#include "base/text.h"

namespace rl {
namespace {

std::string lower_case(std::string_view name) {
  std::string text(name);
  for (char& letter : text) letter = static_cast<char>(std::tolower(letter));
  return text;
}

// The heaviest node, and the last of equals.
NodeId anchor_of(const Group& group, const Graph& graph) {
  const auto weight = [&](NodeId id) {
    return std::pair(graph[id].prim == Prim::Contract || graph[id].prim == Prim::Winograd ? 3
                     : is_reduction(graph[id].prim)                                       ? 2
                                                    : graph[id].prim != Prim::Copy,
                     id);
  };
  if (group.scatters()) return group.position;
  NodeId anchor = kNoNode;
  for (const Group::Item& item : group.items) {
    if (item.computed && (anchor == kNoNode || weight(item.node) > weight(anchor))) anchor = item.node;
  }
  return anchor == kNoNode ? group.position : anchor;
}

const char* name_of(const VendorCall& call) {
  return call.kind == VendorCall::Product ? "matmul" : call.kind < VendorCall::Attention ? "convolution" : "attention";
}

NodeId origin_of(const Group& group, const Draft& draft) { return draft.origins[anchor_of(group, draft.graph)]; }

LaunchRecord record_of(const Group& group, const Draft& draft, const Graph& recorded) {
  const Graph& graph = draft.graph;
  const Node& anchor = graph[anchor_of(group, graph)];
  const Node& origin = recorded[origin_of(group, draft)];
  LaunchRecord record;
  if (group.items.empty()) {
    const auto* call = anchor.prim == Prim::VendorCall ? &anchor.get<VendorCall>() : nullptr;
    if (call && (call->has_bias || call->has_addend)) record.operations = "add";
    record.kind = anchor.prim == Prim::Pad       ? "fill"
                  : call                         ? name_of(*call)
                  : anchor.prim == Prim::Routine ? std::string(to_text(anchor.get<Routine>().kind))
                                                 : lower_case(to_text(anchor.prim));
    for (const NodeId operand : anchor.prim == Prim::Pad ? NodeIds() : anchor.operands) {
      record.inputs.push_back(graph[operand].shape);
    }
    record.outputs = {group.is_fill() ? group.domain : anchor.shape};
    return record;
  }

  std::vector<NodeId> nodes;
  for (const Group::Item& item : group.items) {
    const Node& node = graph[item.node];
    if (item.computed && node.prim != Prim::Copy && node.prim != Prim::Contract) nodes.push_back(item.node);
    if (!item.computed && (node.prim == Prim::Input || kind_of(node.prim) != PrimKind::Leaf)) {
      record.inputs.push_back(node.shape);
    }
  }
  for (const Group::Store& store : group.stores) {
    record.outputs.push_back(graph[store.offsets >= 0 ? group.position : group.items[store.item].node].shape);
  }
  std::ranges::sort(nodes);
  std::vector<std::string> names;
  for (const NodeId id : nodes) names.push_back(lower_case(to_text(graph[id].prim)));
  record.operations = join(names, " ");

  const bool multiplies = anchor.prim == Prim::Contract || is_reduction(anchor.prim);
  if (multiplies && (origin.prim == Prim::Conv || origin.prim == Prim::MatMul)) {
    // The user knows these operands by their shapes before packing.
    record.kind = origin.prim == Prim::Conv ? "convolution" : "matmul";
    record.inputs = {recorded[origin.operands[0]].shape, recorded[origin.operands[1]].shape};
    record.outputs = {origin.shape};
  } else {
    record.kind = anchor.prim == Prim::Winograd ? "transform"
                  : group.scatters()            ? "scatter"
                  : is_reduction(anchor.prim)   ? "reduction"
                  : nodes.empty()               ? "copy"
                                                : "elementwise";
  }
  return record;
}

}  // namespace

std::pair<LaunchRecord, NodeId> summarize(std::span<const Group> all, std::span<const int> groups, const Draft& draft,
                                          const Graph& recorded) {
  const auto contracts = [&](int group) {
    return draft.graph[anchor_of(all[group], draft.graph)].prim == Prim::Contract;
  };
  const auto product = std::ranges::find_if(groups, contracts);
  const int chief = product == groups.end() ? groups[0] : *product;
  LaunchRecord record = record_of(all[chief], draft, recorded);
  std::vector<std::string> names;
  for (size_t i = 0; groups.size() > 1 && i < groups.size(); ++i) {
    const LaunchRecord part = record_of(all[groups[i]], draft, recorded);
    if (groups[i] != chief && (part.kind == "convolution" || part.kind == "matmul")) names.push_back(part.kind);
    if (!part.operations.empty()) names.push_back(part.operations);
    if (groups[i] > chief && contracts(groups[i])) record.outputs = part.outputs;
  }
  if (groups.size() > 1) record.operations = join(names, " ");
  return {std::move(record), origin_of(all[chief], draft)};
}

}  // namespace rl
