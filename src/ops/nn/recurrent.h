#pragma once

#include <functional>

#include "runtime/value.h"

// Recurrent cells and layers, over any way to compute their two products.
namespace rl {

enum class CellKind : uint8_t { Tanh, Relu, Gru, Lstm };

struct Affine {
  Tensor operator()(const Tensor& x) const;

  Tensor weight;
  Tensor bias = {};
  // If it is set, the weight only gives its shape.
  std::function<Tensor(const Tensor&)> in_place_of_linear = {};
};

struct CellWeights {
  Affine input;
  Affine hidden;
  Tensor projection = {};
};

struct RecurrentLayers {
  CellKind cell;
  std::vector<CellWeights> weights;  // for each direction of each layer
  int64_t layers;
  bool is_bidirectional;
  double dropout;
};

// `states` is a tensor, or for an LSTM, two. The layers give their output, and then the final states.
Value run_one_step(CellKind cell, const Tensor& x, const Value& states, const CellWeights& weights);
std::vector<Tensor> run_over_sequence(const RecurrentLayers& stack, const Tensor& x, const Value& states,
                                      bool batch_first);
std::vector<Tensor> run_over_packed(const RecurrentLayers& stack, const Tensor& data, const Tensor& batch_sizes,
                                    const Value& states);

}  // namespace rl
