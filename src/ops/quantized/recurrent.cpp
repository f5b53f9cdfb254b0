// Recurrent layers and cells whose two products are dynamic linear layers.
#include "ops/nn/recurrent.h"

#include "autograd/tape.h"
#include "ops/quantized/quantized.h"

namespace rl {
namespace {

using Input = const Tensor&;
using Layer = const PackedWeights&;
using Tensors = std::vector<Tensor>;

CellWeights weights_of(Layer input, Layer hidden, bool reduces_range) {
  const auto product = [reduces_range](Layer layer) {
    return Affine{.weight = layer.weight, .in_place_of_linear = [&layer, reduces_range](Input x) {
                    return dynamic_linear(x, layer, reduces_range);
                  }};
  };
  return {product(input), product(hidden)};
}

// Before PyTorch 1.6, the list had each cell's two linear layers in place of the cell.
std::vector<CellWeights> weights_of(const Value& parameters) {
  std::vector<CellWeights> all;
  const std::vector<Value>& items = parameters.items();
  for (size_t i = 0; i < items.size(); ++i) {
    Layer packed = unbox(items[i], As<PackedWeights>());
    if (packed.kind == PackedWeights::Kind::Cell) {
      all.push_back(weights_of(*packed.input, *packed.hidden, packed.reduces_range));
    } else if (++i < items.size()) {
      all.push_back(weights_of(packed, unbox(items[i], As<PackedWeights>()), false));
    }
  }
  return all;
}

template <CellKind cell>
Value run_cell(Input x, const Value& states, Layer input, Layer hidden) {
  const GradModeScope untracked(false);
  return run_one_step(cell, x, states, weights_of(input, hidden, /*reduces_range=*/true));
}

template <CellKind cell>
Tensors run_sequence(Input x, const Value& states, const Value& parameters, bool /*has_biases*/, int64_t layers,
                     double probability, bool training, bool bidirectional, bool batch_first) {
  const GradModeScope untracked(false);
  return run_over_sequence({cell, weights_of(parameters), layers, bidirectional, training ? probability : 0}, x, states,
                           batch_first);
}

template <CellKind cell>
Tensors run_packed(Input data, Input batch_sizes, const Value& states, const Value& parameters, bool /*has_biases*/,
                   int64_t layers, double probability, bool training, bool bidirectional) {
  const GradModeScope untracked(false);
  return run_over_packed({cell, weights_of(parameters), layers, bidirectional, training ? probability : 0}, data,
                         batch_sizes, states);
}

#define RL_CELL "PackedLinear w_ih, PackedLinear w_hh, Tensor? b_ih, Tensor? b_hh) -> "
#define RL_LAYERS "[] params, bool has_biases, int num_layers, float dropout, bool train, bool bidirectional"
#define RL_LSTM ", *, ScalarType? dtype=None, bool use_dynamic=False) -> (Tensor, Tensor, Tensor)"
#define RL_SEQUENCES(type)                                                                                  \
  Operators({                                                                                               \
      {"quantized_lstm(Tensor input, Tensor[] hx, " type RL_LAYERS ", bool batch_first" RL_LSTM,            \
       run_sequence<CellKind::Lstm>, kNoGradient},                                                          \
      {"quantized_lstm(Tensor data, Tensor batch_sizes, Tensor[] hx, " type RL_LAYERS RL_LSTM,              \
       run_packed<CellKind::Lstm>, kNoGradient},                                                            \
      {"quantized_gru(Tensor input, Tensor hx, " type RL_LAYERS ", bool batch_first) -> (Tensor, Tensor)",  \
       run_sequence<CellKind::Gru>, kNoGradient},                                                           \
      {"quantized_gru(Tensor data, Tensor batch_sizes, Tensor hx, " type RL_LAYERS ") -> (Tensor, Tensor)", \
       run_packed<CellKind::Gru>, kNoGradient},                                                             \
  })

const Operators over_sequences[] = {
    RL_SEQUENCES("PackedCell"),
    RL_SEQUENCES("PackedLinear"),
};

const Operators operators{
    {"quantized::quantized_lstm_cell_dynamic(Tensor input, Tensor[] hx, " RL_CELL "(Tensor, Tensor)",
     run_cell<CellKind::Lstm>, kNoGradient},
    {"quantized::quantized_gru_cell_dynamic(Tensor input, Tensor hx, " RL_CELL "Tensor", run_cell<CellKind::Gru>,
     kNoGradient},
    {"quantized::quantized_rnn_tanh_cell_dynamic(Tensor input, Tensor hx, " RL_CELL "Tensor", run_cell<CellKind::Tanh>,
     kNoGradient},
    {"quantized::quantized_rnn_relu_cell_dynamic(Tensor input, Tensor hx, " RL_CELL "Tensor", run_cell<CellKind::Relu>,
     kNoGradient},
};

#undef RL_CELL
#undef RL_LAYERS
#undef RL_LSTM
#undef RL_SEQUENCES

}  // namespace
}  // namespace rl
