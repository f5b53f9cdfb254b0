#include "graph/effort.h"

#include <algorithm>
#include <cmath>

namespace rl {

double effort_of(const Graph& graph, NodeId id, bool is_compiled) {
  constexpr double kLanes = 32;
  constexpr double kEvaluated = 32;
  const Node& node = graph[id];
  const auto count = [](const Node& of) { return static_cast<double>(of.count()); };
  const auto operand = [&](size_t index) -> const Node& { return graph[node.operands[index]]; };
  const auto products = [&](double each) { return count(node) * each / (is_compiled ? kLanes : 1); };
  const double per_element = is_compiled ? 1 : kEvaluated;
  switch (node.prim) {
    case Prim::Input: return 0;
    case Prim::Scalar:
    case Prim::Literal:
    case Prim::View: return is_compiled ? 0 : count(node);
    case Prim::Update: return count(operand(1));
    case Prim::MatMul: return products(static_cast<double>(operand(0).shape.back()));
    case Prim::Conv: return products(count(operand(1)) / static_cast<double>(node.shape[1]));
    case Prim::Scatter: return per_element * count(operand(1));
    case Prim::ArgSort: return kEvaluated * count(operand(0));
    case Prim::Routine: {
      if (node.get<Routine>().kind >= Routine::Fourier) return count(node) * kEvaluated;
      const double side = std::sqrt(count(operand(0)) / static_cast<double>(node.shape[0]));
      return std::max(count(node), count(operand(0))) * (kEvaluated + side);
    }
    case Prim::Attention: {
      const Dims& keys = operand(AttentionPass::kKey).shape;
      return 2 * count(operand(0)) * static_cast<double>(keys[keys.size() - 2]) / (is_compiled ? kLanes : 1);
    }
    default: return per_element * count(is_reduction(node.prim) ? operand(0) : node);
  }
}

}  // namespace rl
