#include "reference/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace rl {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

template <class Real>
class AttentionEvaluator {
 public:
  AttentionEvaluator(const Graph& graph, const Node& node, std::span<const std::byte* const> operands)
      : graph_(graph), node_(node), operands_(operands), pass_(node.get<AttentionPass>()) {}

  void run(Real* result) {
    const int64_t columns = node_.shape.back();
    const bool by_keys = pass_.kind == AttentionPass::KeyAndValueGradient;
    std::vector<double> totals((by_keys ? keys_ : queries_) * columns);
    for (int64_t head = 0; head < node_.count() / std::ssize(totals); ++head) {
      std::ranges::fill(totals, 0);
      for (int64_t i = 0; i < queries_; ++i) {
        find_scores(head, i);
        double* target = by_keys ? totals.data() : &totals[i * columns];
        pass_.kind == AttentionPass::Forward ? forward(head, target) : backward(head, i, target);
      }
      result = std::ranges::transform(totals, result, [](double total) { return static_cast<Real>(total); }).out;
    }
  }

 private:
  using enum AttentionPass::Operand;

  const Dims& shape_of(size_t operand) const { return graph_[node_.operands[operand]].shape; }
  int64_t rows_of(size_t operand) const { return shape_of(operand)[shape_of(operand).size() - 2]; }

  std::span<const Real> row(size_t operand, int64_t head, int64_t index) const {
    const int64_t length = shape_of(operand).back();
    return {reinterpret_cast<const Real*>(operands_[operand]) + (head * rows_of(operand) + index) * length,
            static_cast<size_t>(length)};
  }

  static double dot(std::span<const Real> a, std::span<const Real> b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus<>(), std::multiplies<double>());
  }

  static void add(double* totals, double factor, std::span<const Real> terms) {
    for (const Real term : terms) *totals++ += factor * term;
  }

  void find_scores(int64_t head, int64_t i) {
    for (int64_t j = 0; j < keys_; ++j) {
      auto score = static_cast<Real>(dot(row(kQuery, head, i), row(kKey, head, j)));
      if (operands_.size() > pass_.bias_operand()) score += row(pass_.bias_operand(), head, i)[j];
      scores_[j] = pass_.is_causal && j > i ? kMasked : score;
    }
  }

  void forward(int64_t head, double* totals) {
    double peak = std::ranges::max(scores_);
    if (peak == kMasked) peak = 0;
    double sum = 0;
    for (double& score : scores_) sum += score = std::exp(score - peak);
    const double scale = sum == 0 ? 0 : 1 / sum;
    for (int64_t j = 0; j < keys_; ++j) add(totals, scores_[j] * scale, row(kValue, head, j));
    if (pass_.keeps_statistics) std::ranges::copy(std::array{peak, scale}, totals + shape_of(kValue).back());
  }

  void backward(int64_t head, int64_t i, double* totals) {
    const std::span<const Real> statistics = row(kStatistics, head, i);
    const std::span<const Real> gradient = row(kGradient, head, i);
    for (int64_t j = 0; j < keys_; ++j) {
      const double weight = std::exp(scores_[j] - statistics[0]) * statistics[1];
      const double slope = weight * (dot(gradient, row(kValue, head, j)) - statistics[2]);
      if (pass_.kind == AttentionPass::QueryGradient) {
        add(totals, slope, row(kKey, head, j));
        continue;
      }
      add(totals + j * node_.shape.back(), slope, row(kQuery, head, i));
      add(totals + j * node_.shape.back() + shape_of(kKey).back(), weight, gradient);
    }
  }

  const Graph& graph_;
  const Node& node_;
  std::span<const std::byte* const> operands_;
  AttentionPass pass_;
  int64_t queries_ = rows_of(kQuery);
  int64_t keys_ = rows_of(kKey);
  std::vector<double> scores_ = std::vector<double>(keys_);
};

}  // namespace

void evaluate_attention(const Graph& graph, const Node& node, std::span<const std::byte* const> operands,
                        std::byte* result) {
  if (node.dtype == DType::Float32) {
    AttentionEvaluator<float>(graph, node, operands).run(reinterpret_cast<float*>(result));
  } else {
    AttentionEvaluator<double>(graph, node, operands).run(reinterpret_cast<double*>(result));
  }
}

}  // namespace rl
