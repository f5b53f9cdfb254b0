#pragma once

#include "npy.h"

// What a word on the command line means depends on the parameter that takes it. `false` is False for a bool, a string
// for a str, and a mistake for anything else. So such arguments are first read into placeholders, to be resolved later.
namespace rushlight::cli {

struct Arguments {
  std::vector<Value> positional;
  Keywords keywords;
};

// For a word with no quotes that is no number, tensor or constant.
Value bare_word(std::string text);
// For the contents of a .npz file.
Value array_file(std::string path, NamedArrays arrays);

// Gives the arguments with no placeholders in them. Throws for one that does not fit its parameter.
Arguments resolve_arguments(const Module& model, const std::string& method, const Arguments& given);

}  // namespace rushlight::cli
