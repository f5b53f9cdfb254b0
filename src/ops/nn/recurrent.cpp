// Recurrent cells, and layers of them over whole sequences.
#include "ops/nn/recurrent.h"

#include "autograd/tape.h"
#include "graph/recorder.h"
#include "ops/nn/layers.h"
#include "ops/nn/lstm_layer.h"
#include "ops/nn/packed_sequences.h"
#include "ops/tensor/random.h"

namespace rl {
namespace {

using Input = const Tensor&;
using Tensors = std::vector<Tensor>;

// The hidden state, and for an LSTM, the memory after it.
Tensors states_of(CellKind cell, const Value& states) {
  if (cell != CellKind::Lstm) return {states.as_tensor()};
  if (states.items().size() != 2) fail("an LSTM expects two hidden states, but got {}", states.items().size());
  return unbox(states, As<Tensors>());
}

void check_step(CellKind cell, const Dims& input, const Tensors& state, const CellWeights& weights) {
  for (const Tensor& part : state) {
    check_rank("a recurrent cell", "the hidden state", part, 2);
    if (part.size(0) != input[input.size() - 2]) {
      fail("the batch size of input {} does not match that of hidden state {}", input, part.sizes());
    }
  }
  const int64_t rows = (cell == CellKind::Lstm ? 4 : cell == CellKind::Gru ? 3 : 1) * state.back().size(1);
  for (const Tensor& weight : {weights.input.weight, weights.hidden.weight}) {
    if (weight.rank() != 2 || weight.size(0) != rows) {
      fail("hidden state {} needs weights with {} rows, but got {}", state.back().sizes(), rows, weight.sizes());
    }
  }
}

// `fed` is the input's share of the gates.
Tensors step(CellKind cell, Input fed, const Tensors& state, const CellWeights& weights) {
  const Tensor recalled = weights.hidden(state[0]);
  const int64_t width = state.back().size(1);
  const auto gate = [&](Input gates, int64_t index) { return slice(gates, 1, index * width, (index + 1) * width); };
  if (cell == CellKind::Gru) {
    const Tensor reset = sigmoid(gate(fed, 0) + gate(recalled, 0));
    const Tensor keep = sigmoid(gate(fed, 1) + gate(recalled, 1));
    const Tensor candidate = tanh(gate(fed, 2) + reset * gate(recalled, 2));
    return {(state[0] - candidate) * keep + candidate};
  }
  const Tensor gates = fed + recalled;
  if (cell != CellKind::Lstm) return {cell == CellKind::Tanh ? tanh(gates) : relu(gates)};
  const Tensor memory = sigmoid(gate(gates, 1)) * state[1] + sigmoid(gate(gates, 0)) * tanh(gate(gates, 2));
  const Tensor output = sigmoid(gate(gates, 3)) * tanh(memory);
  return {weights.projection ? linear(output, weights.projection, {}) : output, memory};
}

template <CellKind cell>
Value run_cell(Input x, const Value& states, Input w_ih, Input w_hh, Input b_ih, Input b_hh) {
  return run_one_step(cell, x, states, {{w_ih, b_ih}, {w_hh, b_hh}});
}

// Gives the output at each time, and leaves the final state in `state`.
Tensor run_direction(CellKind cell, Input sequence, Tensors& state, const CellWeights& weights, bool backward) {
  check_step(cell, sequence.sizes(), state, weights);
  const Tensor fed = weights.input(sequence);
  const Affine& hidden = weights.hidden;
  const int64_t length = sequence.size(0);
  const auto is_plain = [&](Input x) {
    return !x || (x.dtype() == fed.dtype() && !is_half(x.dtype()) && x.numel() > 0);
  };
  if (cell == CellKind::Lstm && !weights.projection && tracks({hidden.weight}) &&
      state[0].sizes() == state[1].sizes() &&
      std::ranges::all_of(std::array{state[0], state[1], hidden.weight, hidden.bias}, is_plain)) {
    const Tensor all = lstm_layer(hidden.bias ? fed + hidden.bias : fed, state[0], state[1], hidden.weight, backward);
    state = {select(all, 0, backward ? 0 : length - 1), select(all, 0, length)};
    return clone(slice(all, 0, 0, length));
  }
  Tensors outputs(length);
  for (int64_t i = 0; i < length; ++i) {
    const int64_t time = backward ? length - 1 - i : i;
    state = step(cell, select(fed, 0, time), state, weights);
    outputs[time] = unsqueeze(state[0], 0);
    Recorder::current().flush_if_long();
  }
  return concat(outputs, 0);
}

// The sequences that are running at a time are the first rows of the state.
Tensor run_packed_direction(CellKind cell, Input data, const std::vector<int64_t>& batch_sizes, Tensors& state,
                            const CellWeights& weights, bool backward) {
  check_step(cell, {batch_sizes[0], data.size(1)}, state, weights);
  const Tensor fed = weights.input(data);
  const int64_t length = std::ssize(batch_sizes);
  Tensors outputs(length);
  for (int64_t i = 0, done = 0; i < length; ++i) {
    const int64_t time = backward ? length - 1 - i : i;
    const int64_t rows = batch_sizes[time];
    const int64_t start = backward ? data.size(0) - done - rows : done;
    Tensors running;
    for (const Tensor& part : state) running.push_back(slice(part, 0, 0, rows));
    running = step(cell, slice(fed, 0, start, start + rows), running, weights);
    for (size_t k = 0; k < state.size(); ++k) {
      state[k] =
          rows == batch_sizes[0] ? running[k] : concat(Tensors{running[k], slice(state[k], 0, rows, INT64_MAX)}, 0);
    }
    outputs[time] = running[0];
    done += rows;
    Recorder::current().flush_if_long();
  }
  return concat(outputs, 0);
}

// `batch_sizes` is empty unless the sequence is packed.
Tensors run_layers(const RecurrentLayers& stack, Tensor sequence, const std::vector<int64_t>& batch_sizes,
                   const Tensors& initial) {
  const CellKind cell = stack.cell;
  const int64_t layers = stack.layers;
  const int64_t directions = stack.is_bidirectional ? 2 : 1;
  if (sequence.size(0) == 0) fail("a recurrent layer needs a sequence that is not empty, but got {}", sequence.sizes());
  for (const Tensor& part : initial) {
    if (part.rank() != 3 || layers <= 0 || layers > part.size(0) || part.size(0) != layers * directions) {
      fail("hidden state {} does not fit {} layers in {} directions", part.sizes(), layers, directions);
    }
  }
  if (std::ssize(stack.weights) != layers * directions) {
    fail("expected the parameters of {} recurrent cells, but got those of {}", layers * directions,
         stack.weights.size());
  }
  std::vector<Tensors> finals(initial.size());
  Tensors outputs;
  for (int64_t run = 0; run < layers * directions; ++run) {
    const CellWeights& weights = stack.weights[run];
    Tensors state;
    for (const Tensor& part : initial) state.push_back(select(part, 0, run));
    const bool backward = run % directions == 1;
    outputs.push_back(batch_sizes.empty()
                          ? run_direction(cell, sequence, state, weights, backward)
                          : run_packed_direction(cell, sequence, batch_sizes, state, weights, backward));
    for (size_t i = 0; i < state.size(); ++i) finals[i].push_back(unsqueeze(state[i], 0));
    if (std::ssize(outputs) < directions) continue;
    sequence = directions == 1 ? outputs[0] : concat(outputs, -1);
    if (run + 1 < layers * directions) sequence = dropout(sequence, stack.dropout);
    outputs.clear();
  }
  Tensors results{sequence};
  for (const Tensors& parts : finals) results.push_back(concat(parts, 0));
  return results;
}

std::vector<CellWeights> grouped(CellKind cell, const Value& states, const Tensors& parameters, bool has_biases) {
  const Tensors initial = states_of(cell, states);
  const bool projects =
      initial[0].rank() == 3 && initial.back().rank() == 3 && initial[0].size(2) != initial.back().size(2);
  const size_t group = (has_biases ? 4 : 2) + projects;
  if (parameters.size() % group != 0) {
    fail("expected {} parameters for each recurrent cell, but got {} in all", group, parameters.size());
  }
  std::vector<CellWeights> all;
  for (size_t first = 0; first < parameters.size(); first += group) {
    const Tensor* own = &parameters[first];
    all.push_back({{own[0], has_biases ? own[2] : Tensor()},
                   {own[1], has_biases ? own[3] : Tensor()},
                   projects ? own[group - 1] : Tensor()});
  }
  return all;
}

template <CellKind cell>
Tensors run_sequence(Input x, const Value& states, const Tensors& parameters, bool has_biases, int64_t layers,
                     double probability, bool training, bool bidirectional, bool batch_first) {
  return run_over_sequence(
      {cell, grouped(cell, states, parameters, has_biases), layers, bidirectional, training ? probability : 0}, x,
      states, batch_first);
}

template <CellKind cell>
Tensors run_packed(Input data, Input batch_sizes, const Value& states, const Tensors& parameters, bool has_biases,
                   int64_t layers, double probability, bool training, bool bidirectional) {
  return run_over_packed(
      {cell, grouped(cell, states, parameters, has_biases), layers, bidirectional, training ? probability : 0}, data,
      batch_sizes, states);
}

#define RL_CELL_WEIGHTS "Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None"
#define RL_LAYER_SETTINGS \
  "Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, bool bidirectional"

const Operators operators{
    {"lstm_cell(Tensor input, Tensor[] hx, " RL_CELL_WEIGHTS ") -> (Tensor, Tensor)", run_cell<CellKind::Lstm>},
    {"gru_cell(Tensor input, Tensor hx, " RL_CELL_WEIGHTS ") -> Tensor", run_cell<CellKind::Gru>},
    {"rnn_tanh_cell(Tensor input, Tensor hx, " RL_CELL_WEIGHTS ") -> Tensor", run_cell<CellKind::Tanh>},
    {"rnn_relu_cell(Tensor input, Tensor hx, " RL_CELL_WEIGHTS ") -> Tensor", run_cell<CellKind::Relu>},
    {"lstm(Tensor input, Tensor[] hx, " RL_LAYER_SETTINGS ", bool batch_first) -> (Tensor, Tensor, Tensor)",
     run_sequence<CellKind::Lstm>},
    {"gru(Tensor input, Tensor hx, " RL_LAYER_SETTINGS ", bool batch_first) -> (Tensor, Tensor)",
     run_sequence<CellKind::Gru>},
    {"rnn_tanh(Tensor input, Tensor hx, " RL_LAYER_SETTINGS ", bool batch_first) -> (Tensor, Tensor)",
     run_sequence<CellKind::Tanh>},
    {"rnn_relu(Tensor input, Tensor hx, " RL_LAYER_SETTINGS ", bool batch_first) -> (Tensor, Tensor)",
     run_sequence<CellKind::Relu>},
    {"lstm(Tensor data, Tensor batch_sizes, Tensor[] hx, " RL_LAYER_SETTINGS ") -> (Tensor, Tensor, Tensor)",
     run_packed<CellKind::Lstm>, kTakesCpuTensors},
    {"gru(Tensor data, Tensor batch_sizes, Tensor hx, " RL_LAYER_SETTINGS ") -> (Tensor, Tensor)",
     run_packed<CellKind::Gru>, kTakesCpuTensors},
    {"rnn_tanh(Tensor data, Tensor batch_sizes, Tensor hx, " RL_LAYER_SETTINGS ") -> (Tensor, Tensor)",
     run_packed<CellKind::Tanh>, kTakesCpuTensors},
    {"rnn_relu(Tensor data, Tensor batch_sizes, Tensor hx, " RL_LAYER_SETTINGS ") -> (Tensor, Tensor)",
     run_packed<CellKind::Relu>, kTakesCpuTensors},
};

#undef RL_CELL_WEIGHTS
#undef RL_LAYER_SETTINGS

}  // namespace

Tensor Affine::operator()(Input x) const {
  return in_place_of_linear ? in_place_of_linear(x) : linear(x, weight, bias);
}

Value run_one_step(CellKind cell, Input x, const Value& states, const CellWeights& weights) {
  const Tensors state = states_of(cell, states);
  check_rank("a recurrent cell", "the input", x, 2);
  check_step(cell, x.sizes(), state, weights);
  const Tensors next = step(cell, weights.input(x), state, weights);
  return cell == CellKind::Lstm ? box(next) : next[0];
}

Tensors run_over_sequence(const RecurrentLayers& stack, Input x, const Value& states, bool batch_first) {
  check_rank("a recurrent layer", "the input", x, 3);
  Tensors results = run_layers(stack, batch_first ? transpose(x, 0, 1) : x, {}, states_of(stack.cell, states));
  if (batch_first) results[0] = transpose(results[0], 0, 1);
  return results;
}

Tensors run_over_packed(const RecurrentLayers& stack, Input data, Input batch_sizes, const Value& states) {
  check_rank("a recurrent layer", "a packed input", data, 2);
  return run_layers(stack, data, checked_batch_sizes(data, batch_sizes), states_of(stack.cell, states));
}

}  // namespace rl
