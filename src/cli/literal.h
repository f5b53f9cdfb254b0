#pragma once

#include <optional>
#include <string_view>

#include "rushlight/rushlight.h"

namespace rushlight::cli {

// What a word without quotes stands for, if not for itself.
using Vocabulary = std::function<std::optional<Value>(const std::string& word)>;

// Reads a Python literal: a number, True, False, None, a string, or a list, tuple or dict of them. Any other word is a
// string, with no need for quotes. Throws std::invalid_argument for what is malformed.
Value parse_literal(std::string_view text, const Vocabulary& vocabulary = nullptr);

}  // namespace rushlight::cli
