#pragma once

#include <string_view>

#include "rushlight/rushlight.h"

namespace rushlight::cli {

// What a word stands for that has no quotes, and is no number or constant.
using Vocabulary = std::function<Value(const std::string& word)>;

// Reads a Python literal: a number, True, False, None, a string, or a list, tuple or dict of them. Throws
// std::invalid_argument for what is malformed.
Value parse_literal(std::string_view text, const Vocabulary& vocabulary);

}  // namespace rushlight::cli
