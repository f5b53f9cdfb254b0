#pragma once

#include <span>

#include "archive/exported/writer.h"

namespace rl::exported {

// How a graph's flat inputs or outputs are nested in containers. PyTorch calls it a pytree.
struct Tree {
  enum class Kind : uint8_t { Leaf, Tuple, List, Dict };

  Kind kind = Kind::Leaf;
  std::vector<Tree> children = {};
  std::vector<Value> keys = {};  // of a dict, or the fields of a named tuple
  std::string name = {};         // of a named tuple's class
};

// `named_tuples` has the fields of each class, or is None. An object of any other class becomes a dict if the file
// names its parts, and a tuple if not.
Tree read_tree(const std::string& json, const Value& named_tuples);
size_t count_leaves(const Tree& tree);

// A leaf of the arguments.
struct Input {
  std::string path;  // as in batch['images'][0]
  std::string variable;
};

// Takes a value apart, with checks of its form, and adds its leaves to `leaves`.
void write_unpacking(Writer& out, const Tree& tree, const Input& whole, std::vector<Input>& leaves);

// These two use up the first of `leaves`, which are expressions and annotations.
std::string packed(Writer& out, const Tree& tree, std::span<const std::string>& leaves);
std::string annotation_of(const Tree& tree, std::span<const std::string>& leaves);

}  // namespace rl::exported
