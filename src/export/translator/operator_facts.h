#pragma once

#include "runtime/operator.h"

// What the translator needs to know about an operator, beyond its schemas.
namespace rl::translation {

// It only holds or passes on its arguments, so it can run on values that are not known.
bool is_carrier(const Operator& op);
// It acts on the world or asks about it, so it cannot run at translation time.
bool has_effects(const Operator& op);
// It looks at the items of an iterable one by one. The prelude does that instead if they may be unknown.
bool is_walker(const Operator& op);
// It is a method of strings, and in torch.jit it counts bytes or knows only ASCII's letters.
bool is_byte_method(const Operator& op);
// It is in a package of ours, so it is never one that only the host has.
bool is_in_own_package(const Operator& op);
// For the operators that the translator handles itself, with no schema to check the call. 0 for any other.
size_t fewest_arguments(const Operator& op);

bool makes_only_tensors(const Operator& op);
// Its first argument is a tensor in every overload.
bool takes_only_tensors(const Operator& op);

// The "add" of "aten::add".
std::string unqualified_name(const Operator& op);

}  // namespace rl::translation
