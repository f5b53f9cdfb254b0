#pragma once

#include <string>
#include <string_view>

// Strings are held as UTF-8, but two things in them may not be valid. A lone surrogate, which Python allows, is encoded
// like any other code point. And torch.jit slices strings by the byte, so an archive can make stray bytes. Each of
// those counts as one character, with a code point beyond Unicode's that turns back into the same byte.
namespace rl {

inline constexpr char32_t kLargestCodePoint = 0x10FFFF;

constexpr bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

struct Character {
  char32_t code_point;
  std::string_view bytes;
};

// `text` must not be empty.
Character first_character(std::string_view text);
std::u32string code_points(std::string_view text);
size_t count_code_points(std::string_view text);

void append_utf8(std::string& text, char32_t code_point);
std::string to_utf8(std::u32string_view points);

}  // namespace rl
