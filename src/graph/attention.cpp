#include "graph/attention.h"

#include "graph/gpu_primitives.h"
#include "graph/math.h"
#include "graph/recorder.h"
#include "graph/views.h"

namespace rl {
namespace {

// The result has the rows of `like`.
Tensor record_pass(AttentionPass pass, const AttentionOperands& given, std::initializer_list<Tensor> others,
                   const Tensor& like, int64_t columns) {
  std::vector operands{given.query, given.key, given.value};
  operands.insert(operands.end(), others);
  if (given.bias) operands.push_back(given.bias);
  Node node{Prim::Attention, like.dtype(), like.sizes(), {}, pass};
  node.shape.back() = columns;
  Recorder& recorder = Recorder::current();
  for (const Tensor& x : operands) recorder.admit(x.storage());
  for (const Tensor& x : operands) node.operands.push_back(recorder.read(x));
  return recorder.wrap_cpu_step(recorder.builder.add(std::move(node)));
}

Tensor total_of(const Tensor& x) {
  return reduce(Prim::ReduceSum, without_repeats(detached(x)), all_axes(x.rank()), false);
}

}  // namespace

Tensor attend(const AttentionOperands& operands, bool keeps_statistics) {
  if (is_gpu(operands.query.device())) return attend_in_blocks(operands, keeps_statistics);
  // Masked blocks are skipped only if this is finite, since a masked NaN still spreads in PyTorch.
  const bool skips = (operands.bias || operands.is_causal) &&
                     (keeps_statistics || !AttentionOperands::is_short(operands.query.sizes(), operands.value.sizes()));
  const Tensor guard = !skips          ? full({}, 0, operands.value.dtype())
                       : operands.bias ? total_of(operands.key) + total_of(operands.value)
                                       : total_of(operands.value);
  return record_pass({AttentionPass::Forward, operands.is_causal, keeps_statistics}, operands, {guard}, operands.query,
                     operands.value.size(-1) + (keeps_statistics ? 2 : 0));
}

Tensor query_gradient(const AttentionOperands& operands, const Tensor& gradient, const Tensor& statistics) {
  if (is_gpu(operands.query.device())) return query_gradient_in_blocks(operands, gradient, statistics);
  return record_pass({AttentionPass::QueryGradient, operands.is_causal}, operands, {gradient, statistics},
                     operands.query, operands.query.size(-1));
}

Tensor key_and_value_gradients(const AttentionOperands& operands, const Tensor& gradient, const Tensor& statistics) {
  if (is_gpu(operands.query.device())) return key_and_value_gradients_in_blocks(operands, gradient, statistics);
  return record_pass({AttentionPass::KeyAndValueGradient, operands.is_causal}, operands, {gradient, statistics},
                     operands.key, operands.key.size(-1) + operands.value.size(-1));
}

}  // namespace rl
