#pragma once

#include <optional>

#include "runtime/type.h"

namespace rl {

// One overload of an operator as TorchScript's type checker sees it, from a schema of PyTorch's or of ours.
struct Signature {
  struct Argument {
    Symbol name;
    Type type;        // a Class is a type variable if its name starts with "t", and otherwise a type that we lack
    int repeats = 0;  // the 2 of int[2]: a single number stands for a list of that many
    bool keyword_only = false;
    bool goes_by_name = false;  // the saved code passes it by name, even if the program did not
    bool has_default = false;
    bool is_written = false;
  };

  explicit Signature(std::string_view text);

  std::vector<Argument> arguments;
  bool variadic = false;
  Type result;
};

// How the arguments of a call go to one overload.
struct Match {
  struct Passed {
    std::vector<size_t> sources;  // indices of the call's arguments; several if they are gathered into a list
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
