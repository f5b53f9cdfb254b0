// Step by step, the chain rule would leave each step a dozen small kernels and a product of its own for the weights'
// gradient. Here only what is truly recurrent stays in the loop. The slopes of all steps are found before it, and the
// weights' gradient is one product after it.
#include "ops/nn/lstm_layer.h"

#include <array>

#include "autograd/tape.h"
#include "graph/recorder.h"
#include "ops/nn/layers.h"
#include "ops/tensor/rearranging.h"

namespace rl {
namespace {

using Input = const Tensor&;
using Tensors = std::vector<Tensor>;

// Their order is that of lstm_layer's arguments.
using Operands = std::array<Tensor, 4>;
enum Argument : uint8_t { kFed, kHidden, kMemory, kWeight };
enum Gate : uint8_t { kInputGate, kForgetGate, kCandidate, kOutputGate };

Tensor gate(Input gates, Gate which) {
  const int64_t width = gates.size(-1) / 4;
  const Tensor sums = slice(gates, -1, which * width, (which + 1) * width);
  return which == kCandidate ? tanh(sums) : sigmoid(sums);
}

// Each by time.
struct States {
  Tensor gates;  // before their functions
  Tensor memories;
  Tensor outputs;
};

int64_t time_of(int64_t step, int64_t length, bool backward) { return backward ? length - 1 - step : step; }

States run_forward(const Operands& given, bool backward) {
  const int64_t length = given[kFed].size(0);
  Tensors gates(length);
  Tensors memories(length);
  Tensors outputs(length);
  Tensor hidden = given[kHidden];
  Tensor memory = given[kMemory];
  const Tensor weight = transpose(given[kWeight], 0, 1);
  for (int64_t step = 0; step < length; ++step) {
    const int64_t time = time_of(step, length, backward);
    const Tensor sums = gates[time] = select(given[kFed], 0, time) + batched_matmul(hidden, weight);
    memory = memories[time] = gate(sums, kForgetGate) * memory + gate(sums, kInputGate) * gate(sums, kCandidate);
    hidden = outputs[time] = gate(sums, kOutputGate) * tanh(memory);
    Recorder::current().flush_if_long();
  }
  const auto by_time = [&](const Tensors& parts) {
    return view(concat(parts, 0), {length, hidden.size(0), parts[0].size(1)});
  };
  return {by_time(gates), by_time(memories), by_time(outputs)};
}

// For each time, the state that its step started from.
Tensor states_before(Input states, Input first, bool backward) {
  return backward ? cat({slice(states, 0, 1, INT64_MAX), unsqueeze(first, 0)}, 0)
                  : cat({unsqueeze(first, 0), slice(states, 0, 0, -1)}, 0);
}

Operands run_backward(const Operands& given, const States& states, Input gradient, bool backward) {
  const Tensor input = gate(states.gates, kInputGate);
  const Tensor forget = gate(states.gates, kForgetGate);
  const Tensor candidate = gate(states.gates, kCandidate);
  const Tensor output = gate(states.gates, kOutputGate);
  const Tensor shown = tanh(states.memories);
  // The slopes of the output by the memory and by the last gate, and those of the memory by the other three.
  const Tensor by_memory = output * (1 - shown * shown);
  const Tensor by_last = shown * (output * (1 - output));
  const Tensor by_others = stack({candidate * (input * (1 - input)),
                                  states_before(states.memories, given[kMemory], backward) * (forget * (1 - forget)),
                                  input * (1 - candidate * candidate)},
                                 2);
  const int64_t length = states.gates.size(0);
  const int64_t batch = states.gates.size(1);
  Tensors for_gates(length);
  Tensor for_hidden = full(given[kHidden].sizes(), 0, gradient.dtype());
  Tensor for_memory = select(gradient, 0, length);
  for (int64_t step = length; step-- > 0;) {
    const int64_t time = time_of(step, length, backward);
    const auto now = [&](Input sequence) { return select(sequence, 0, time); };
    for_hidden = for_hidden + now(gradient);
    for_memory = for_memory + for_hidden * now(by_memory);
    const Tensors parts{unsqueeze(for_memory, 1) * now(by_others), unsqueeze(for_hidden * now(by_last), 1)};
    for_gates[time] = view(concat(parts, 1), {batch, states.gates.size(2)});
    for_hidden = batched_matmul(for_gates[time], given[kWeight]);
    for_memory = for_memory * now(forget);
    Recorder::current().flush_if_long();
  }
  const Tensor rows = concat(for_gates, 0);
  const Tensor recalled = flatten(states_before(states.outputs, given[kHidden], backward), 0, 1);
  return {view(rows, states.gates.sizes()), for_hidden, for_memory, batched_matmul(transpose(rows, 0, 1), recalled)};
}

}  // namespace

Tensor lstm_layer(const Tensor& fed, const Tensor& hidden, const Tensor& memory, const Tensor& weight, bool backward) {
  const Operands given{fed, hidden, memory, weight};
  const States states = (GradModeScope(false), run_forward(given, backward));
  const int64_t last = time_of(fed.size(0) - 1, fed.size(0), backward);
  const Tensor result = cat({states.outputs, slice(states.memories, 0, last, last + 1)}, 0);
  // A backward pass asks for its inputs in their order, and gets them all from one walk.
  struct Found {
    Tensor for_gradient;
    Operands gradients;
  };
  const auto rule = [backward, saved = std::vector<Saved>(given.begin(), given.end()), gates = Saved(states.gates),
                     memories = Saved(states.memories),
                     found = std::make_shared<Found>()](Input g, size_t input, Input kept) {
    if (found->for_gradient.impl() != g.impl() || !found->gradients[input]) {
      const Operands operands{saved[kFed].get(), saved[kHidden].get(), saved[kMemory].get(), saved[kWeight].get()};
      // A pass that is itself recorded needs states that have history.
      const States known =
          grad_enabled() ? run_forward(operands, backward) : States{gates.get(), memories.get(), slice(kept, 0, 0, -1)};
      *found = {g, run_backward(operands, known, g, backward)};
    }
    Tensor gradient = std::exchange(found->gradients[input], {});
    if (input == kWeight) *found = {};
    return gradient;
  };
  return record(result, given, rule, true);
}

}  // namespace rl
