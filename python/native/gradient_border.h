#pragma once

#include "graph/backward.h"
#include "python.h"

namespace rl {

// A tensor of PyTorch's that a history starts from.
struct GradientSource {
  Ref<Derivation> leaf;
  nb::object tensor;  // or a stand-in with its former history, if the call has written to it
  Domain domain;
};

// Where PyTorch's autograd meets ours: one of its nodes, which stands for our history between some sources and some
// results. rushlight._autograd has the Python side.
struct Joint {
  struct Result {
    Edge edge;
    Domain domain;
  };

  std::vector<GradientSource> sources;
  std::vector<Result> results;
  std::vector<std::pair<nb::object, Value>> mirrors = {};  // Python's containers, where hooks have captured them
};

nb::object autograd_function(const char* name);
void bind_gradients(nb::module_& module);

}  // namespace rl
