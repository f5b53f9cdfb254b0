#pragma once

#include "runtime/operator.h"

// What the translator needs to know about an operator, beyond its traits.
namespace rl::translation {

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
