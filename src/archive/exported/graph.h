#pragma once

#include "archive/exported/writer.h"

namespace rl::exported {

// Writes the nodes of a graph as statements. `inputs` names a variable for each of its inputs. Gives an expression for
// each of its outputs.
std::vector<std::string> write_graph(Writer& out, const Value& graph, const std::vector<std::string>& inputs);

// The name of the value that an argument refers to. Empty if the argument is anything else.
std::string name_in(const Value& argument);
// The value of an argument that is None, a bool, a number or a string.
std::optional<Value> constant_in(const Value& argument);

}  // namespace rl::exported
