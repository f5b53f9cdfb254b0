#pragma once

#include "literal.h"

// Matches the arguments on a command line with the parameters of a method, whose types say what each one means.
namespace rushlight::cli {

struct Literals {
  std::vector<Literal> positional;
  std::vector<std::pair<std::string, Literal>> keywords;
  std::vector<Tensor> leaves;  // the tensors in those that require grad, as they were written
};

struct Arguments {
  std::vector<Value> positional;
  Keywords keywords;
};

// Throws for an argument that does not fit its parameter.
Arguments resolve_arguments(const std::vector<MethodParameter>& parameters, const Literals& given);

}  // namespace rushlight::cli
