#pragma once

#include "commands.h"

namespace rushlight::cli {

// Of a value that is read or written. A result may even hold itself.
inline constexpr int kMaxDepth = 64;

// Names come from files, and must not steer a terminal. Replaces each control character that is not `allowed`.
std::string printable(std::string text, std::string_view allowed = "");
// Of ASCII's letters.
std::string lower_case(std::string text);
// In any case of letters. `extension` is in lower case.
bool has_extension(const std::string& path, std::string_view extension);
// To three decimals.
std::string milliseconds(double seconds);
// A dict's key as a name.
std::string key_text(const Value& key);
// For a command that has written it.
Answer answer_for_file(const std::string& output);
// None if the dict lacks it.
Value field(const Value& dict, const std::string& name);

}  // namespace rushlight::cli
