#pragma once

#include "archive/exported/writer.h"
#include "runtime/object.h"

namespace rl::exported {

// The method that runs an exported program, which is given as its JSON. It reads the weights from its module by name.
Ref<Callable> make_forward(const Value& program, SchemaFinder find_schema);

// What the module calls the weight that an input of the graph is. Empty for any other input.
std::string weight_name(const Value& input_spec);
// The parts of a name such as "layers.0.bias".
std::vector<std::string> split_name(const std::string& name);

}  // namespace rl::exported
