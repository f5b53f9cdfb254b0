#pragma once

#include <functional>
#include <map>

#include "archive/exported/writer.h"

namespace rl::exported {

// A call of an operator that writes to its arguments, which a decomposed graph has it do to copies.
struct CallOnCopies {
  std::vector<std::pair<std::string, std::string>> arguments;  // the name and the code of each
  std::vector<std::string> copies;                             // the node's last outputs
};

struct FunctionalizedNode {
  std::map<std::string, Value> arguments;  // by name, without the operator
  std::function<std::string(const Value&)> code_of;
  // The offset that a tensor had in its storage when it was exported.
  std::function<std::string(const Value&)> offset_of;
};

// These write the statements that make the copies. The first is for auto_functionalized, whose node leaves it to the
// operator's schema to say what is written, and the second for auto_functionalized_v2.
CallOnCopies copy_written_arguments(Writer& out, FunctionalizedNode node, const std::string& schema);
CallOnCopies copy_bases(Writer& out, FunctionalizedNode node);

}  // namespace rl::exported
