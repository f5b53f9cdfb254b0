#include "plan/expression.h"

#include <cmath>

#include "base/error.h"

namespace rl {

RowPasses::RowPasses(std::span<const Term> terms, const std::function<bool(int64_t)>& place_varies_inside) {
  for (const Term& term : terms) {
    bool inherits = false;
    int passes = 0;
    for (const int operand : term.operands) {
      if (operand < 0) continue;
      inherits |= varies_inside[operand] && !is_reduction(term.prim);
      passes = std::max(passes, passes_before[operand]);
    }
    passes_before.push_back(passes + is_reduction(term.prim));
    varies_inside.push_back(inherits || term.prim == Prim::Scan ||
                            (term.has_place() && place_varies_inside(term.index)));
  }
}

ExpressionBuilder::ExpressionBuilder(const Graph& graph, const std::vector<Home>& homes, const Group& group)
    : graph_(graph), homes_(homes), group_(group), terms_(group.items.size(), -1) {
  const size_t most = group.items.size() + group.stores.size();
  expression.terms.reserve(most);
  expression.places.reserve(most);
  expression.strides.reserve(most);
}

int ExpressionBuilder::add_term(Term term) {
  expression.terms.push_back(term);
  return static_cast<int>(expression.terms.size()) - 1;
}

int ExpressionBuilder::add_place(NodeId buffer, DType dtype, IndexMap map) {
  expression.places.push_back({buffer, buffer == kNoNode ? 1 : size_of(dtype), map.offset});
  expression.strides.push_back(std::move(map.strides));
  return static_cast<int>(expression.places.size()) - 1;
}

int ExpressionBuilder::add_scalar(DType dtype, Expression::ScalarArgument argument) {
  expression.scalars.push_back(argument);
  return add_term({.prim = Prim::Scalar, .dtype = dtype, .index = std::ssize(expression.scalars) - 1});
}

int ExpressionBuilder::place_of(const Group::Item& item) {
  const Home& home = homes_[item.node];
  const std::optional<IndexMap> map = compose(group_.domain, item.map, graph_[item.node].shape, home.map).map;
  ensure(home.buffer != kNoNode && map.has_value(), "what a kernel loads is in memory");
  return add_place(home.buffer, graph_[item.node].dtype, *map);
}

int ExpressionBuilder::term_of(int index) {
  if (terms_[index] >= 0) return terms_[index];
  const Group::Item& item = group_.items[index];
  const Node& node = graph_[item.node];
  Term term{node.prim, node.dtype};
  if (node.is_fill()) {
    const int64_t bits = node.get<Fill>().bits;
    if (node.prim == Prim::Literal && is_floating(node.dtype) && std::isnan(node.fill_value().to_double())) {
      return terms_[index] = add_term({.prim = Prim::Literal, .dtype = node.dtype, .index = bits});
    }
    return terms_[index] = add_scalar(node.dtype, {node.prim == Prim::Scalar ? item.node : kNoNode, bits});
  }
  if (node.prim == Prim::Iota) {
    term.index = add_place(kNoNode, node.dtype, item.map);
  } else if (!item.computed) {
    term = {.prim = Prim::Input, .dtype = node.dtype, .index = place_of(item)};
  } else if (node.prim == Prim::Copy) {
    return terms_[index] = term_of(item.operands[0]);
  } else if (node.prim == Prim::Gather) {
    term.operands[0] = term_of(item.operands[1]);
    term.operands[1] = add_scalar(DType::Int64, {kNoNode, graph_.offset_limit(node)});
    term.index = place_of(group_.items[item.operands[0]]);
  } else if (node.prim != Prim::Contract && node.prim != Prim::Winograd) {
    for (size_t i = 0; i < item.operands.size(); ++i) term.operands[i] = term_of(item.operands[i]);
    if (node.prim == Prim::Scan) term.index = static_cast<int64_t>(node.get<Running>().reduction);
  }
  return terms_[index] = add_term(term);
}

void ExpressionBuilder::add_stores() {
  const Node& node = graph_[group_.position];
  for (const Group::Store& store : group_.stores) {
    const int term =
        group_.is_fill() ? add_scalar(node.dtype, {kNoNode, node.get<Padding>().fill_bits}) : term_of(store.item);
    expression.stores.push_back({term, add_place(store.place.buffer, expression.terms[term].dtype, store.place.map)});
  }
  if (!group_.scatters()) return;
  expression.scatter = {node.get<Scattering>().combiner, term_of(group_.stores[0].offsets),
                        add_scalar(DType::Int64, {kNoNode, graph_.offset_limit(node)})};
}

}  // namespace rl
