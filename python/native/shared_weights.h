#pragma once

#include "autograd/tape.h"
#include "python.h"
#include "runtime/value.h"

// The weights of frozen and loaded modules, once Python has them. Each is then read from Python on every call.
namespace rl {

// The torch tensor that a lent or a foreign tensor stands for. Null for any other value.
nb::handle tensor_behind(const Value& value);

// The torch tensor that keeps the gradient of one of our leaves, made over `data` on first use. A weight needs no data:
// its host leaf is the Parameter that will be handed out, and until then it stays a constant.
nb::handle make_host_leaf(const Tensor& tensor, nb::handle data = {});
// For a leaf that came from Python: its tensor, or an anchor of the history that it had there.
void set_host_leaf(AutogradNode& leaf, nb::object tensor, Domain domain);
// Null if it has none.
nb::handle host_leaf_of(const AutogradNode& leaf);
Domain domain_of_host_leaf(const AutogradNode& leaf);

void bind_shared_weights(nb::module_& module);

}  // namespace rl
