#pragma once

#include <optional>

#include "runtime/type.h"

namespace rl {

// One overload of an operator as TorchScript's type checker sees it, from a schema of PyTorch's or of ours.
struct Signature {
  struct Argument {
    Symbol name;
    Type type;  // a Class is a variable if its name starts with "t", and otherwise a type that we have no value of
    int repeats = 0;
    bool keyword_only = false;
    bool goes_by_name = false;  // in the saved code, however it was given
    bool has_default = false;
    bool is_written = false;
  };

  explicit Signature(std::string_view schema);

  std::vector<Argument> arguments;
  bool variadic = false;
  Type result;
};

// How the arguments of a call go to one overload.
struct Match {
  struct Passed {
    std::vector<size_t> sources;  // several, or one that is repeated, make a list
    bool makes_list = false;
    Symbol keyword = {};
    Type type = {};
    bool is_written = false;
  };

  std::vector<Passed> arguments;
  Type result;
};

struct CallTypes {
  std::vector<Type> types;  // lists and tuples whose items are known one by one come as Tuples
  std::span<const Symbol> keywords;
};

// The first overload that takes the arguments as they are, or else the first that takes them converted.
std::optional<Match> match_overload(std::span<const Signature> overloads, const CallTypes& call);

}  // namespace rl
