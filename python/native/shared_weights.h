#pragma once

#include "autograd/tape.h"
#include "python.h"
#include "runtime/value.h"

// The weights of frozen and loaded modules that have been handed out ("lent") to Python. Python may then change them,
// so each is read from its torch tensor on every call.
namespace rl {

// The torch tensor behind a lent weight or a foreign tensor. Null for any other value.
nb::handle tensor_behind(const Value& value);

// The "host leaf" of one of our leaves: the torch tensor that receives its gradient. It is made over `data` on first
// use. A weight needs no `data`: its host leaf is the Parameter that will be handed out, and it stays a constant until
// then.
nb::handle make_host_leaf(const Tensor& tensor, nb::handle data = {});
// For a leaf that came from Python: its tensor, or an anchor (history_border.h) of the history that it had there.
void set_host_leaf(AutogradNode& leaf, nb::object tensor, Domain domain);
// Null if it has none.
nb::handle host_leaf_of(const AutogradNode& leaf);
Domain domain_of_host_leaf(const AutogradNode& leaf);

void bind_shared_weights(nb::module_& module);

}  // namespace rl
