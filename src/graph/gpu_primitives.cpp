#include "graph/gpu_primitives.h"

#include <limits>

#include "graph/arithmetic.h"
#include "graph/devices.h"
#include "graph/math.h"
#include "graph/recorder.h"
#include "graph/views.h"

namespace rl {
namespace {

using Input = const Tensor&;

constexpr int64_t kScanBlock = 256;
constexpr double kMasked = -std::numeric_limits<double>::infinity();

NodeId add_call(const VendorCall& call, std::span<const Tensor> operands, const Dims& shape, DType dtype) {
  Recorder& recorder = Recorder::current();
  Node node{Prim::VendorCall, dtype, shape, {}, call};
  for (Input x : operands) recorder.admit(x.storage());
  for (Input x : operands) node.operands.push_back(recorder.read(x));
  return recorder.builder.add(std::move(node));
}

Tensor record_call(const VendorCall& call, Input a, Input b, const Dims& shape, DType dtype) {
  return Recorder::current().wrap(add_call(call, {{a, b}}, shape, dtype), device_of({{a, b}}));
}

int64_t room_for(Input x) { return round_up(x.numel(), VendorAttention::kPartAlignment); }

std::vector<Tensor> operands_of(const VendorAttentionCall& call) {
  std::vector operands{call.query, call.key, call.value, call.bias, call.seed};
  std::erase_if(operands, [](Input x) { return !x; });
  return operands;
}

VendorCall attributes_of(const VendorAttentionCall& call, VendorCall::Kind kind) {
  return {.kind = kind, .has_bias = static_cast<bool>(call.bias), .attention = call.how};
}

// Each statistic takes the place of two elements.
int64_t packed_count(Input query) { return room_for(query) + 2 * query.numel() / query.size(-1); }

Tensor part_of(Input packed, int64_t first, Input like, const Dims& order) {
  return permute(view(slice(packed, 0, first, first + like.numel()), permuted(like.sizes(), order)),
                 inverse_permutation(order));
}

Dims with_last(Dims shape, size_t dropped, const Dims& last) {
  shape.resize(shape.size() - dropped);
  shape.append(last);
  return shape;
}

Tensor transposed(Input x) { return transpose(x, -1, -2); }

// The queries from `first` on, and what attention computes for them. Products take 16-bit operands as they are, and
// give float32.
class QueryBlock {
 public:
  // How many queries a block has, so that its scores stay small beside a GPU's memory.
  static int64_t height(const AttentionOperands& given) {
    constexpr int64_t kMostScores = 1 << 25;
    constexpr int64_t kFewestQueries = 64;
    const int64_t per_query = product(with_last(given.key.sizes(), 1, {}));
    return std::max(kMostScores / per_query / kFewestQueries, int64_t{1}) * kFewestQueries;
  }

  QueryBlock(const AttentionOperands& given, int64_t first, int64_t count)
      : given_(given), first_(first), end_(std::min(first + count, given.query.size(-2))) {}

  Tensor rows_of(Input x) const { return slice(detached(x), -2, first_, end_); }

  // The keys or the values that any of these queries sees.
  Tensor seen(Input x) const { return given_.is_causal ? slice(detached(x), -2, 0, end_) : x; }

  Tensor times(Input a, Input b) const {
    const DType narrow = given_.query.dtype();
    return gpu_product(cast(a, narrow), cast(b, narrow), compute_type(narrow));
  }

  Tensor scores() const {
    Tensor result = times(rows_of(given_.query), transposed(seen(given_.key))) * given_.scale;
    if (given_.bias) result = result + rows_of(given_.bias);
    if (!given_.is_causal) return result;
    return where(iota(result.size(-1)) <= unsqueeze(iota(end_ - first_) + first_, 1), result, kMasked);
  }

  Tensor weights(Input statistics) const { return exp(scores() - column(statistics, 0)) * column(statistics, 1); }

  // The gradient of the scores before their scaling.
  Tensor slopes(Input gradient, Input statistics) const {
    const Tensor pulls = times(rows_of(gradient), transposed(seen(given_.value)));
    return weights(statistics) * (pulls - column(statistics, 2)) * given_.scale;
  }

 private:
  Tensor column(Input statistics, int64_t index) const { return slice(rows_of(statistics), -1, index, index + 1); }

  const AttentionOperands& given_;
  int64_t first_;
  int64_t end_;
};

Tensor join_blocks(const AttentionOperands& given, const std::function<Tensor(const QueryBlock&)>& compute) {
  const int64_t height = QueryBlock::height(given);
  std::vector<Tensor> parts;
  for (int64_t first = 0; first < given.query.size(-2); first += height) {
    parts.push_back(compute({given, first, height}));
  }
  return parts.size() == 1 ? parts[0] : concat(parts, -2);
}

}  // namespace

Tensor call_vendor(const VendorCall& call, Input a, Input b, const Dims& shape) {
  if (std::max({a.numel(), b.numel(), product(shape)}) > INT32_MAX) {
    fail_as(kUnsupported, "a convolution on a GPU takes arrays of fewer than 2^31 elements");
  }
  if (call.geometry.strides.size() > 3) fail_as(kUnsupported, "a convolution on a GPU has at most 3 dimensions");
  return record_call(call, a, b, shape, a.dtype());
}

Tensor gpu_product(Input a, Input b, DType result) {
  const Dims batch = broadcast_shapes(with_last(a.sizes(), 2, {}), with_last(b.sizes(), 2, {}));
  const auto matrices = [&](int64_t rows, int64_t columns) { return with_last(batch, 0, {rows, columns}); };
  return record_call({VendorCall::Product}, expand(detached(a), matrices(a.size(-2), a.size(-1))),
                     expand(detached(b), matrices(b.size(-2), b.size(-1))), matrices(a.size(-2), b.size(-1)), result);
}

bool is_tiny_product(Input a, Input b) {
  constexpr int64_t kTinySide = 8;
  return a.size(-1) == 1 || std::max({a.size(-2), a.size(-1), b.size(-1)}) <= kTinySide;
}

bool is_scanned_in_blocks(Input x, int64_t axis) {
  constexpr int64_t kEnoughRows = 2048;
  const int64_t length = x.size(axis);
  return is_gpu(x.device()) && length > 4 * kScanBlock && x.numel() > 0 && x.numel() / length < kEnoughRows;
}

// Floats are taken in float64, so that the step from one block to the next is as even as any other.
Tensor scan_in_blocks(Prim reduction, Input x, int64_t axis) {
  const DType wide = is_floating(x.dtype()) ? DType::Float64 : x.dtype();
  const Scalar identity = identity_of(reduction, wide);
  const Tensor rows = cast(move_axis(x, axis, -1), wide);
  const int64_t length = rows.size(-1);
  const int64_t blocks = ceil_div(length, kScanBlock);
  const auto edge = [&](int64_t width) { return with_last(Dims(rows.rank()), 1, {width}); };
  const Tensor padded = pad(rows, edge(0), edge(blocks * kScanBlock - length), identity);
  const Tensor within = scan(reduction, view(padded, with_last(rows.sizes(), 1, {blocks, kScanBlock})), -1);
  const Tensor before = pad(scan(reduction, select(within, -1, -1), -1), edge(1), edge(-1), identity);
  const Tensor whole = reshape(apply(combiner_of(reduction), wide, {unsqueeze(before, -1), within}), padded.sizes());
  return contiguous_copy(move_axis(cast(slice(whole, -1, 0, length), x.dtype()), -1, axis));
}

bool VendorAttentionCall::is_supported() const {
  // Fewer queries come with a cache that grows, and each length would need a new plan of cuDNN's.
  constexpr int64_t kFewestQueries = 16;
  if (query.size(-2) < kFewestQueries || std::max(query.numel(), key.numel()) > INT32_MAX) return false;
  Graph graph;
  Node call{Prim::VendorCall, query.dtype(), {packed_count(query)}};
  const auto add_input = [&](DType dtype, const Dims& shape) {
    call.operands.push_back(graph.size());
    graph.nodes.push_back({Prim::Input, dtype, shape, {}, InputRange{}});
  };
  const auto is_possible = [&](VendorCall::Kind kind) {
    call.attributes = attributes_of(*this, kind);
    Graph whole = graph;
    whole.nodes.push_back(call);
    return gpu_at(query.device()).supports(whole);
  };
  for (Input x : operands_of(*this)) add_input(x.dtype(), x.sizes());
  if (!is_possible(VendorCall::Attention)) return false;
  add_input(call.dtype, call.shape);
  add_input(call.dtype, query.sizes());
  return !how.keeps_statistics || is_possible(VendorCall::AttentionGradients);
}

Tensor VendorAttentionCall::run() const {
  const Dims shape = how.keeps_statistics ? Dims{packed_count(query)} : permuted(query.sizes(), how.order);
  const NodeId node = add_call(attributes_of(*this, VendorCall::Attention), operands_of(*this), shape, query.dtype());
  return Recorder::current().wrap(node, query.device(), how.keeps_statistics ? Dims{0} : how.order);
}

Tensor VendorAttentionCall::result_in(Input packed) const {
  return how.keeps_statistics ? copy_in_order(part_of(packed, 0, query, how.order), how.order) : packed;
}

Tensor VendorAttentionCall::gradient_of(size_t input, Input packed, Input gradient) const {
  std::vector<Tensor> operands = operands_of(*this);
  operands.insert(operands.end(), {packed, cast(gradient, query.dtype())});
  const int64_t starts[] = {0, room_for(query), room_for(query) + room_for(key)};
  const NodeId node = add_call(attributes_of(*this, VendorCall::AttentionGradients), operands,
                               {starts[2] + value.numel()}, query.dtype());
  return part_of(Recorder::current().wrap(node, query.device()), starts[input], operands[input], how.order);
}

Tensor attend_in_blocks(const AttentionOperands& given, bool keeps_statistics) {
  return join_blocks(given, [&](const QueryBlock& block) {
    const Tensor scores = block.scores();
    const Tensor largest = reduce(Prim::ReduceMax, scores, {-1}, true);
    const Tensor is_blind = eq(largest, kMasked);
    const Tensor peak = where(is_blind, 0, largest);
    const Tensor powers = exp(scores - peak);
    const Tensor share = 1 / (reduce(Prim::ReduceSum, powers, {-1}, true) + is_blind);
    const Tensor result = block.times(powers * share, block.seen(given.value));
    return keeps_statistics ? concat({{result, peak, share}}, -1) : result;
  });
}

Tensor query_gradient_in_blocks(const AttentionOperands& given, Input gradient, Input statistics) {
  return join_blocks(given, [&](const QueryBlock& block) {
    return block.times(block.slopes(gradient, statistics), block.seen(given.key));
  });
}

Tensor key_and_value_gradients_in_blocks(const AttentionOperands& given, Input gradient, Input statistics) {
  // With the other pass's blocks it would share their scores, and all of those would be kept from one to the other.
  const int64_t queries = given.query.size(-2);
  const int64_t height = QueryBlock::height(given) >= queries ? queries : QueryBlock::height(given) / 2;
  Tensor of_keys;
  Tensor of_values;
  const auto add = [&](Tensor& total, Input of_seen) {
    const Dims none(of_seen.rank());
    const int64_t unseen = given.key.size(-2) - of_seen.size(-2);
    const Tensor term = unseen == 0 ? of_seen : pad(of_seen, none, with_last(none, 2, {unseen, 0}), 0);
    total = total ? total + term : term;
  };
  for (int64_t first = 0; first < queries; first += height) {
    const QueryBlock block(given, first, height);
    add(of_keys, block.times(transposed(block.slopes(gradient, statistics)), block.rows_of(given.query)));
    add(of_values, block.times(transposed(block.weights(statistics)), block.rows_of(gradient)));
  }
  return concat({{of_keys, of_values}}, -1);
}

}  // namespace rl
