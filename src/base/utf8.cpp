#include "base/utf8.h"

#include <utf8.h>

#include <algorithm>
#include <array>
#include <iterator>

namespace rl {
namespace {

constexpr char32_t kFirstStrayByte = kLargestCodePoint + 1;

using Sequence = std::array<char, 4>;

}  // namespace

// The library's checked functions refuse surrogates. So this decodes a padded copy without checks, and takes the
// sequence for well formed if encoding the result gives the same bytes.
Character first_character(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  if (is_ascii(text[0])) return {first, text.substr(0, 1)};
  Sequence bytes{};
  text.copy(bytes.data(), bytes.size());
  const char32_t point = utf8::unchecked::peek_next(bytes.data());
  const size_t size = utf8::unchecked::append(point, bytes.data()) - bytes.data();
  if (point <= kLargestCodePoint && text.starts_with({bytes.data(), size})) return {point, text.substr(0, size)};
  return {kFirstStrayByte + first, text.substr(0, 1)};
}

std::u32string code_points(std::string_view text) {
  if (std::ranges::all_of(text, is_ascii)) return {text.begin(), text.end()};
  std::u32string points;
  while (!text.empty()) {
    const Character character = first_character(text);
    points += character.code_point;
    text.remove_prefix(character.bytes.size());
  }
  return points;
}

size_t count_code_points(std::string_view text) {
  size_t count = std::ranges::find_if_not(text, is_ascii) - text.begin();
  for (text.remove_prefix(count); !text.empty(); ++count) text.remove_prefix(first_character(text).bytes.size());
  return count;
}

void append_utf8(std::string& text, char32_t code_point) {
  if (code_point >= kFirstStrayByte) {
    text += static_cast<char>(code_point - kFirstStrayByte);
  } else {
    utf8::unchecked::append(code_point, std::back_inserter(text));
  }
}

std::string to_utf8(std::u32string_view points) {
  std::string text;
  for (const char32_t point : points) append_utf8(text, point);
  return text;
}

}  // namespace rl
