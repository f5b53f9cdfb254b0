#pragma once

#include "archive/exported/trees.h"

namespace rl::exported {

// Writes the checks that the inputs are those which `program` was exported for. `arguments` has the graph's input for
// each of `inputs`.
void write_checks(Writer& out, const Value& program, std::span<const Input> inputs, std::span<const Value> arguments);

// The type of a graph's input or output, as an annotation.
std::string annotation_of(const Value& argument);

}  // namespace rl::exported
