// Recurrent cells, and layers of them over whole sequences.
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

enum class Cell : uint8_t { Tanh, Relu, Gru, Lstm };

// All but the two weights may be absent.
struct Weights {
  Tensor input;
  Tensor hidden;
  Tensor input_bias;
  Tensor hidden_bias;
  Tensor projection = {};
};

// The hidden state, and for an LSTM, the memory after it.
Tensors states_of(Cell cell, const Value& states) {
  if (cell != Cell::Lstm) return {states.as_tensor()};
  if (states.items().size() != 2) fail("an LSTM expects two hidden states, but got {}", states.items().size());
  return unbox(states, As<Tensors>());
}

void check_step(Cell cell, const Dims& input, const Tensors& state, const Weights& weights) {
  for (const Tensor& part : state) {
    check_rank("a recurrent cell", "the hidden state", part, 2);
    if (part.size(0) != input[input.size() - 2]) {
      fail("the batch size of input {} does not match that of hidden state {}", input, part.sizes());
    }
  }
  const int64_t rows = (cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1) * state.back().size(1);
  for (const Tensor& weight : {weights.input, weights.hidden}) {
    if (weight.rank() != 2 || weight.size(0) != rows) {
      fail("hidden state {} needs weights with {} rows, but got {}", state.back().sizes(), rows, weight.sizes());
    }
  }
}

// `fed` is the input's share of the gates.
Tensors step(Cell cell, Input fed, const Tensors& state, const Weights& weights) {
  const Tensor recalled = linear(state[0], weights.hidden, weights.hidden_bias);
  const int64_t width = state.back().size(1);
  const auto gate = [&](Input gates, int64_t index) { return slice(gates, 1, index * width, (index + 1) * width); };
  if (cell == Cell::Gru) {
    const Tensor reset = sigmoid(gate(fed, 0) + gate(recalled, 0));
    const Tensor keep = sigmoid(gate(fed, 1) + gate(recalled, 1));
    const Tensor candidate = tanh(gate(fed, 2) + reset * gate(recalled, 2));
    return {(state[0] - candidate) * keep + candidate};
  }
  const Tensor gates = fed + recalled;
  if (cell != Cell::Lstm) return {cell == Cell::Tanh ? tanh(gates) : relu(gates)};
  const Tensor memory = sigmoid(gate(gates, 1)) * state[1] + sigmoid(gate(gates, 0)) * tanh(gate(gates, 2));
  const Tensor output = sigmoid(gate(gates, 3)) * tanh(memory);
  return {weights.projection ? linear(output, weights.projection, {}) : output, memory};
}

template <Cell cell>
Value run_cell(Input x, const Value& states, Input w_ih, Input w_hh, Input b_ih, Input b_hh) {
  const Weights weights{w_ih, w_hh, b_ih, b_hh};
  const Tensors state = states_of(cell, states);
  check_rank("a recurrent cell", "the input", x, 2);
  check_step(cell, x.sizes(), state, weights);
  const Tensors next = step(cell, linear(x, w_ih, b_ih), state, weights);
  return cell == Cell::Lstm ? box(next) : next[0];
}

// Gives the output at each time, and leaves the final state in `state`.
Tensor run_direction(Cell cell, Input sequence, Tensors& state, const Weights& weights, bool backward) {
  check_step(cell, sequence.sizes(), state, weights);
  const Tensor fed = linear(sequence, weights.input, weights.input_bias);
  const int64_t length = sequence.size(0);
  const auto is_plain = [&](Input x) {
    return !x || (x.dtype() == fed.dtype() && !is_half(x.dtype()) && x.numel() > 0);
  };
  if (cell == Cell::Lstm && !weights.projection && tracks({weights.hidden}) && state[0].sizes() == state[1].sizes() &&
      std::ranges::all_of(std::array{state[0], state[1], weights.hidden, weights.hidden_bias}, is_plain)) {
    const Tensor all =
        lstm_layer(weights.hidden_bias ? fed + weights.hidden_bias : fed, state[0], state[1], weights.hidden, backward);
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
Tensor run_packed_direction(Cell cell, Input data, const std::vector<int64_t>& batch_sizes, Tensors& state,
                            const Weights& weights, bool backward) {
  check_step(cell, {batch_sizes[0], data.size(1)}, state, weights);
  const Tensor fed = linear(data, weights.input, weights.input_bias);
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
Tensors run_layers(Cell cell, Tensor sequence, const std::vector<int64_t>& batch_sizes, const Tensors& initial,
                   const Tensors& parameters, bool has_biases, int64_t layers, int64_t directions, double probability) {
  if (sequence.size(0) == 0) fail("a recurrent layer needs a sequence that is not empty, but got {}", sequence.sizes());
  for (const Tensor& part : initial) {
    if (part.rank() != 3 || layers <= 0 || layers > part.size(0) || part.size(0) != layers * directions) {
      fail("hidden state {} does not fit {} layers in {} directions", part.sizes(), layers, directions);
    }
  }
  const bool projects = initial[0].size(2) != initial.back().size(2);
  const int64_t group = (has_biases ? 4 : 2) + projects;
  if (std::ssize(parameters) != layers * directions * group) {
    fail("expected {} parameters for the recurrent layers, but got {}", layers * directions * group, parameters.size());
  }
  std::vector<Tensors> finals(initial.size());
  Tensors outputs;
  for (int64_t run = 0; run < layers * directions; ++run) {
    const Tensor* own = &parameters[run * group];
    const Weights weights{own[0], own[1], has_biases ? own[2] : Tensor(), has_biases ? own[3] : Tensor(),
                          projects ? own[group - 1] : Tensor()};
    Tensors state;
    for (const Tensor& part : initial) state.push_back(select(part, 0, run));
    const bool backward = run % directions == 1;
    outputs.push_back(batch_sizes.empty()
                          ? run_direction(cell, sequence, state, weights, backward)
                          : run_packed_direction(cell, sequence, batch_sizes, state, weights, backward));
    for (size_t i = 0; i < state.size(); ++i) finals[i].push_back(unsqueeze(state[i], 0));
    if (std::ssize(outputs) < directions) continue;
    sequence = directions == 1 ? outputs[0] : concat(outputs, -1);
    if (run + 1 < layers * directions) sequence = dropout(sequence, probability);
    outputs.clear();
  }
  Tensors results{sequence};
  for (const Tensors& parts : finals) results.push_back(concat(parts, 0));
  return results;
}

template <Cell cell>
Tensors run_sequence(Input x, const Value& states, const Tensors& parameters, bool has_biases, int64_t layers,
                     double probability, bool training, bool bidirectional, bool batch_first) {
  check_rank("a recurrent layer", "the input", x, 3);
  Tensors results = run_layers(cell, batch_first ? transpose(x, 0, 1) : x, {}, states_of(cell, states), parameters,
                               has_biases, layers, bidirectional ? 2 : 1, training ? probability : 0);
  if (batch_first) results[0] = transpose(results[0], 0, 1);
  return results;
}

template <Cell cell>
Tensors run_packed(Input data, Input batch_sizes, const Value& states, const Tensors& parameters, bool has_biases,
                   int64_t layers, double probability, bool training, bool bidirectional) {
  check_rank("a recurrent layer", "a packed input", data, 2);
  return run_layers(cell, data, checked_batch_sizes(data, batch_sizes), states_of(cell, states), parameters, has_biases,
                    layers, bidirectional ? 2 : 1, training ? probability : 0);
}

#define RL_CELL_WEIGHTS "Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None"
#define RL_LAYER_SETTINGS \
  "Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, bool bidirectional"

const Operators operators{
    {"lstm_cell(Tensor input, Tensor[] hx, " RL_CELL_WEIGHTS ") -> (Tensor, Tensor)", run_cell<Cell::Lstm>},
    {"gru_cell(Tensor input, Tensor hx, " RL_CELL_WEIGHTS ") -> Tensor", run_cell<Cell::Gru>},
    {"rnn_tanh_cell(Tensor input, Tensor hx, " RL_CELL_WEIGHTS ") -> Tensor", run_cell<Cell::Tanh>},
    {"rnn_relu_cell(Tensor input, Tensor hx, " RL_CELL_WEIGHTS ") -> Tensor", run_cell<Cell::Relu>},
    {"lstm(Tensor input, Tensor[] hx, " RL_LAYER_SETTINGS ", bool batch_first) -> (Tensor, Tensor, Tensor)",
     run_sequence<Cell::Lstm>},
    {"gru(Tensor input, Tensor hx, " RL_LAYER_SETTINGS ", bool batch_first) -> (Tensor, Tensor)",
     run_sequence<Cell::Gru>},
    {"rnn_tanh(Tensor input, Tensor hx, " RL_LAYER_SETTINGS ", bool batch_first) -> (Tensor, Tensor)",
     run_sequence<Cell::Tanh>},
    {"rnn_relu(Tensor input, Tensor hx, " RL_LAYER_SETTINGS ", bool batch_first) -> (Tensor, Tensor)",
     run_sequence<Cell::Relu>},
    {"lstm(Tensor data, Tensor batch_sizes, Tensor[] hx, " RL_LAYER_SETTINGS ") -> (Tensor, Tensor, Tensor)",
     run_packed<Cell::Lstm>, kTakesCpuTensors},
    {"gru(Tensor data, Tensor batch_sizes, Tensor hx, " RL_LAYER_SETTINGS ") -> (Tensor, Tensor)",
     run_packed<Cell::Gru>, kTakesCpuTensors},
    {"rnn_tanh(Tensor data, Tensor batch_sizes, Tensor hx, " RL_LAYER_SETTINGS ") -> (Tensor, Tensor)",
     run_packed<Cell::Tanh>, kTakesCpuTensors},
    {"rnn_relu(Tensor data, Tensor batch_sizes, Tensor hx, " RL_LAYER_SETTINGS ") -> (Tensor, Tensor)",
     run_packed<Cell::Relu>, kTakesCpuTensors},
};

#undef RL_CELL_WEIGHTS
#undef RL_LAYER_SETTINGS

}  // namespace
}  // namespace rl
