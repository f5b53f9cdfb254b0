#pragma once

#include <string_view>

#include "rushlight/rushlight.h"

namespace rushlight::cli {

// An argument as it was written. What some of its parts mean depends on the parameter that takes it: `false` is False
// for a bool, a string for a str, and a mistake for anything else.
struct Literal {
  // A Word has no quotes, and is no number, tensor or constant. An ArrayFile is a whole .npz file.
  enum class Kind : uint8_t { Plain, Word, ArrayFile, List, Tuple, Dict };

  Kind kind = Kind::Plain;
  Value value = {};                 // of a Plain one
  std::string text = {};            // the word, or the file's path
  NamedTensors arrays = {};         // of the file
  std::vector<Literal> items = {};  // of a list or a tuple, or the values of a dict
  std::vector<Literal> keys = {};   // of a dict
};

// What a word stands for that has no quotes, and is no number or constant.
using Vocabulary = std::function<Literal(const std::string& word)>;

// Reads a Python literal: a number, True, False, None, a string, or a list, tuple or dict of them. Throws
// std::invalid_argument for what is malformed.
Literal parse_literal(std::string_view text, const Vocabulary& vocabulary);

}  // namespace rushlight::cli
