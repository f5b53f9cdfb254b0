#pragma once

#include "graph/tensor.h"

namespace rl {

// One direction of an LSTM layer, whose derivative is taken for the whole sequence at once. `fed` is [time, batch, 4 *
// width]: all of the gates but the hidden state's share. Gives [time + 1, batch, width]: each output, and the last
// memory.
Tensor lstm_layer(const Tensor& fed, const Tensor& hidden, const Tensor& memory, const Tensor& weight, bool backward);

}  // namespace rl
