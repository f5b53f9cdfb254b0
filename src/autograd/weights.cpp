#include "autograd/weights.h"

namespace rl {
namespace {

thread_local WeightScope* innermost = nullptr;

}  // namespace

WeightScope& WeightScope::current() {
  if (innermost) return *innermost;
  thread_local WeightScope outside_calls;
  return outside_calls;
}

WeightScope::WeightScope() : outer_(std::exchange(innermost, this)) {}

WeightScope::~WeightScope() { innermost = outer_; }

void WeightScope::add_leaf(const AutogradNode& leaf, const Tensor& tensor) {
  if (leaves.try_emplace(&leaf, tensor).second && leaves.size() > next_sweep_) sweep();
}

void WeightScope::sweep() {
  std::erase_if(leaves, [](const auto& entry) {
    const TensorImpl& impl = *entry.second.impl();
    return impl.use_count() == 1 || !impl.history || impl.history->leaf.get() != entry.first;
  });
  next_sweep_ = 2 * leaves.size();
}

AutogradNode* own_leaf(const Tensor& tensor) {
  if (!tensor.impl()->requires_grad) return nullptr;
  WeightScope any_weight;
  any_weight.tracks = true;
  const Edge edge = edge_of(tensor);
  return edge && edge.source->is_leaf ? edge.source.get() : nullptr;
}

}  // namespace rl
