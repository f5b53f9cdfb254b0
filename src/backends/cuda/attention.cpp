// Attention through cuDNN. It has no one operation for that, but recognises these graphs, step for step, and compiles
// each to a kernel that never stores the scores:
//
//   forward    scores = Q K' * scale + bias;   result = dropout(softmax(scores)) V;   statistics = logsumexp(scores)
//   backward   weights = exp(scores - statistics);   dV = dropout(weights)' dO
//              slopes = weights * (dropout(dO V') - sum(dO * result)) * scale;   dK = slopes' Q;   dQ = slopes K
#include <bit>
#include <limits>

#include "backends/cuda/dnn_graph.h"
#include "backends/cuda/kernel.h"

namespace rl::cuda {
namespace {

// Earlier ones have faults in the gradients, at lengths that their blocks do not divide.
constexpr size_t kOldestVersion = 91501;
constexpr int64_t kWidestHead = 256;

Dims with_last_two_swapped(const Dims& dims) { return permuted(dims, {0, 1, 3, 2}); }

class AttentionGraph {
 public:
  AttentionGraph(const Graph& graph, const Node& node, bool is_deterministic)
      : graph_(graph), node_(node), call_(node.get<VendorCall>()), is_deterministic_(is_deterministic) {
    call_.kind == VendorCall::Attention ? add_forward() : add_backward();
  }

  DnnGraph work;

 private:
  enum Operand : uint8_t { kQuery, kKey, kValue, kBias };

  bool drops() const { return how_.dropout_bits != 0; }
  double kept_share() const { return 1 - std::bit_cast<double>(how_.dropout_bits); }
  const Dims& shape_of(size_t operand) const { return graph_[node_.operands[operand]].shape; }

  // The stride of an axis of size one means nothing, but cuDNN checks it too.
  Dims strides_of(size_t operand) const {
    const Dims& shape = shape_of(operand);
    Dims strides = graph_.map_of(node_.operands[operand]).strides;
    const int64_t reach = round_up(reach_of(shape, {strides}).second + 1, kWidestAccess);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) strides[axis] = axis + 1 < shape.size() ? reach : 1;
    }
    return strides;
  }

  DnnArray given(size_t operand) { return work.at(operand, node_.dtype, shape_of(operand), strides_of(operand)); }

  DnnArray transposed(size_t operand) {
    return work.at(operand, node_.dtype, with_last_two_swapped(shape_of(operand)),
                   with_last_two_swapped(strides_of(operand)));
  }

  // A result or a gradient, which starts at that element of a packed array.
  DnnArray part(size_t address, const Dims& shape, int64_t first) {
    const Dims strides = permuted(contiguous_strides(permuted(shape, how_.order)), inverse_permutation(how_.order));
    return work.at(address, node_.dtype, shape, strides, first * size_of(node_.dtype));
  }

  static int64_t room_for(const Dims& shape) { return round_up(product(shape), VendorAttention::kPartAlignment); }

  DnnArray statistics(size_t address) {
    return work.at(address, DType::Float32, rows_, contiguous_strides(rows_), room_for(query_) * size_of(node_.dtype));
  }

  DnnArray times(const DnnArray& x, const DnnArray& y, const DnnArray& result = {}) {
    return work.pointwise(dnn::kMultiply, {x, y}, result);
  }

  DnnArray scores(const DnnArray& query, const DnnArray& keys) {
    const DnnArray scaled = times(work.product(query, keys), scale_);
    return call_.has_bias ? work.pointwise(dnn::kAdd, {scaled, given(kBias)}) : scaled;
  }

  DnnArray masked(const DnnArray& scores) {
    if (!how_.is_causal) return scores;
    const DnnArray row = work.indices(scores, 2);
    const DnnArray is_seen = work.pointwise(dnn::kAtLeast, {row, work.indices(scores, 3)}, {}, DType::Bool);
    return work.pointwise(dnn::kSelect, {scores, work.number(-std::numeric_limits<double>::infinity()), is_seen});
  }

  DnnArray dropout_mask() {
    const Dims ones{1, 1, 1, 1};
    const size_t address = kBias + call_.has_bias;
    const DnnArray seed = work.at(address, DType::Int64, ones, ones);
    return work.random_mask(scores_, kept_share(), seed, work.at(address, DType::Int64, ones, ones, kWidestAccess));
  }

  void add_forward() {
    const size_t result = node_.operands.size();
    const DnnArray query = given(kQuery);
    const DnnArray all = masked(scores(query, transposed(kKey)));
    const DnnArray peak = work.reduce(dnn::kLargest, all, work.temporary(rows_));
    const DnnArray powers = work.pointwise(dnn::kExp, {work.pointwise(dnn::kSubtract, {all, peak})});
    const DnnArray total = work.reduce(dnn::kSum, powers, work.temporary(rows_));
    work.pointwise(dnn::kAdd, {peak, work.pointwise(dnn::kLog, {total})},
                   how_.keeps_statistics ? statistics(result) : DnnArray());
    const DnnArray narrow = work.temporary(scores_, node_.dtype);
    const DnnArray weights = work.pointwise(dnn::kDivide, {powers, total}, drops() ? DnnArray() : narrow);
    if (drops()) {
      const DnnArray kept = times(weights, dropout_mask());
      times(kept, work.number(1 / kept_share()), narrow);
    }
    work.product(narrow, given(kValue), part(result, query_, 0));
  }

  // `by_query` is [..., queries, keys]. The heads that share a key add up.
  void add_gradient_by_key(const DnnArray& by_query, const DnnArray& factor, const DnnArray& result) {
    const DnnArray by_key = work.reshape(by_query, work.temporary(with_last_two_swapped(scores_), node_.dtype,
                                                                  with_last_two_swapped(contiguous_strides(scores_))));
    const bool is_shared = query_[1] != keys_[1];
    const DnnArray each = work.product(
        by_key, factor, is_shared ? work.temporary({keys_[0], query_[1], keys_[2], keys_[3]}, node_.dtype) : result);
    if (is_shared) work.reduce(dnn::kSum, each, result);
  }

  void add_backward() {
    const size_t result = node_.operands.size();
    const size_t forwards = result - 2;
    const DnnArray query = given(kQuery);
    const DnnArray keys = transposed(kKey);
    const DnnArray gradient = given(result - 1);
    const DnnArray mask = drops() ? dropout_mask() : DnnArray();
    const DnnArray rescale = drops() ? work.number(1 / kept_share()) : DnnArray();

    const DnnArray sums = work.reduce(dnn::kSum, times(gradient, part(forwards, query_, 0)), work.temporary(rows_));
    const DnnArray mean_pulls = times(sums, work.number(kept_share()), work.scratch(rows_));
    const DnnArray raw = scores(query, keys);
    const DnnArray weights =
        work.pointwise(dnn::kExp, {masked(work.pointwise(dnn::kSubtract, {raw, statistics(forwards)}))});
    add_gradient_by_key(drops() ? times(times(weights, mask), rescale) : weights, gradient,
                        part(result, keys_, room_for(query_) + room_for(keys_)));

    DnnArray slopes = work.product(gradient, transposed(kValue));
    if (drops()) slopes = times(slopes, mask);
    slopes = times(work.pointwise(dnn::kSubtract, {slopes, mean_pulls}), weights);
    slopes = times(drops() ? times(slopes, rescale) : slopes, scale_);
    add_gradient_by_key(slopes, query, part(result, keys_, room_for(query_)));

    // Blocks of keys add to the float32 sums with atomics. Without those sums, cuDNN stores all the slopes.
    const DnnArray plain_keys = work.reshape(keys, work.temporary(keys_, DType::Float32, strides_of(kKey)));
    const DnnArray of_query = part(result, query_, 0);
    const DnnArray total = work.product(slopes, plain_keys, is_deterministic_ ? of_query : work.scratch(query_));
    if (!is_deterministic_) work.pointwise(dnn::kIdentity, {total}, of_query);
  }

  const Graph& graph_;
  const Node& node_;
  const VendorCall& call_;
  bool is_deterministic_;
  const VendorAttention& how_ = call_.attention;
  Dims query_ = shape_of(kQuery);
  Dims keys_ = shape_of(kKey);
  Dims scores_{query_[0], query_[1], query_[2], keys_[2]};
  Dims rows_{query_[0], query_[1], query_[2], 1};
  DnnArray scale_ = work.number(std::bit_cast<double>(how_.scale_bits));
};

}  // namespace

bool has_attention(Context& context, const Graph& graph, const Node& node) {
  const int64_t width = graph[node.operands[0]].shape.back();
  if (!context.has_newer_floats() || cudnn().version() < kOldestVersion || width > kWidestHead ||
      width * size_of(node.dtype) % kWidestAccess != 0 || graph[node.operands[1]].shape[2] == 1) {
    return false;
  }
  AttentionGraph attention(graph, node, /*is_deterministic=*/false);
  return attention.work.is_supported(context, {});
}

std::unique_ptr<VendorStep> make_attention(Context& context, const Graph& graph, const Node& node, const Queue& queue) {
  AttentionGraph attention(graph, node, queue.is_deterministic);
  std::unique_ptr<VendorStep> step =
      std::move(attention.work).build(context, {.is_deterministic = queue.is_deterministic});
  if (!step) fail("cuDNN has no kernel for this attention in {} on {}", node.dtype, context.device);
  return step;
}

}  // namespace rl::cuda
