#include "base/utf8.h"

#include <gtest/gtest.h>

namespace rl {
namespace {

TEST(Utf8, EachLengthOfSequenceIsOneCharacter) {
  EXPECT_EQ(code_points("aé€𝄞"), U"aé€𝄞");
  EXPECT_EQ(count_code_points("aé€𝄞"), 4);
  EXPECT_EQ(first_character("€a").bytes, "€");
}

TEST(Utf8, EveryCodePointComesBackEvenASurrogate) {
  std::u32string points;
  for (char32_t point = 0; point <= kLargestCodePoint; ++point) points += point;
  EXPECT_TRUE(code_points(to_utf8(points)) == points);
  EXPECT_EQ(to_utf8(points.substr(0xD800, 1)), "\xED\xA0\x80");
}

TEST(Utf8, EachStrayByteIsOneCharacterAndComesBack) {
  // Cut short, with no start, interrupted, longer than need be, beyond Unicode, and never a start.
  for (const std::string_view text :
       {"\xE2\x82", "\xF0", "\xA9z", "\xC3z", "\xC0\x80", "\xC1\xA1", "\xF4\x90\x80\x80", "\xFF"}) {
    EXPECT_EQ(count_code_points(text), text.size());
    EXPECT_EQ(to_utf8(code_points(text)), text);
  }
}

}  // namespace
}  // namespace rl
