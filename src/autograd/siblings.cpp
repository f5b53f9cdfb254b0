#include "autograd/siblings.h"

#include "autograd/tape.h"
#include "graph/primitives.h"
#include "graph/views.h"

namespace rl {

WriteListener*& WriteListener::current() {
  thread_local WriteListener* listener = nullptr;
  return listener;
}

void before_write(const Tensor& target, const Tensor& source) {
  record_write(target, source);
  if (WriteListener* listener = WriteListener::current(); listener && grad_enabled()) listener->on_write(target);
  preserve_saved(target.storage());
}

void follow_write(const Tensor& sibling, const Tensor& written) {
  const Edge old = edge_of(sibling);
  if (old && old.source->is_leaf && !old.source->is_computed) return;
  const int64_t count = sibling.storage().count;
  const auto grad_node = make_ref<AutogradNode>(Tensor(sibling.impl()->storage, {count}, {{1}}));
  grad_node->inputs = {edge_of(written)};
  if (old) grad_node->inputs.push_back({old.source, grad_node->sizes, grad_node->map});

  // Positions count from the start of the memory that the two cover together.
  const int64_t distance =
      (written.storage().buffer->data() - sibling.storage().buffer->data()) / size_of(written.dtype());
  const int64_t first = std::max<int64_t>(-distance, 0);
  const int64_t length = first + std::max(count, distance + written.storage().count);
  IndexMap map = written.impl()->map;
  map.offset += first + distance;
  grad_node->rule = [=, sizes = written.sizes()](const Tensor& gradient, size_t input, const Tensor& /*result*/) {
    const Tensor both = full({length}, 0, gradient.dtype());
    const Tensor own = slice(both, 0, first, first + count);
    assign(own, gradient);
    const Tensor region = as_strided(both, sizes, map.strides, map.offset);
    if (input == 1) assign(region, full({}, 0, both.dtype()));
    return input == 0 ? region : own;
  };
  Ref<History>& history = sibling.impl()->history;
  if (!history) history = make_ref<History>();
  history->latest = grad_node;
}

}  // namespace rl
