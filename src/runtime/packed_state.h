#pragma once

#include "runtime/packed_weights.h"

// The state of packed weights, as PyTorch's __getstate__ gives it and an archive holds it. It is the same for all
// engines.
namespace rl {

// Takes each layout that PyTorch has written, and raises for any other.
Ref<PackedWeights> from_state(PackedWeights::Kind kind, const Value& state);
// In the layout that PyTorch writes today. It holds the weights' own tensors, so no program may be given it.
Value state_of(const PackedWeights& packed);

}  // namespace rl
