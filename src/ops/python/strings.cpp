// Strings. They are held as UTF-8, and every index and length counts code points.
#include "base/utf8.h"
#include "ops/python/python.h"

namespace rl {
namespace {

using Points = std::u32string;
using Text = const Value&;

constexpr size_t kNotFound = Points::npos;
constexpr std::u32string_view kSpaces =
    U" \t\n\r\f\v\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    U"\u2028\u2029\u202f\u205f\u3000";
constexpr std::u32string_view kLineEnds = U"\n\r\f\v\x1c\x1d\x1e\x85\u2028\u2029";

Points points_of(Text text) { return code_points(text.as_str()); }

bool has_a_byte_each(Text text) { return text.str_length() == text.as_str().size(); }

Value character_at(Text text, const Value& index) {
  const size_t place = wrap_index(as_index(index), text.str_length(), "string");
  return has_a_byte_each(text) ? text.as_str().substr(place, 1) : to_utf8(text.str_points().substr(place, 1));
}

Value sliced(Text text, const Value& start, const Value& stop, const Value& step) {
  const Selection selection(start, stop, step, text.str_length());
  if (has_a_byte_each(text) && selection.step == 1) return text.as_str().substr(selection.start, selection.count);
  const std::u32string_view points = text.str_points();
  std::string result;
  for (int64_t i = 0; i < selection.count; ++i) append_utf8(result, points[selection.at(i)]);
  return result;
}

Value repeated(Text text, const Value& times) {
  const size_t size = repeated_size(text.as_str().size(), as_index(times));
  std::string result;
  while (result.size() < size) result += text.as_str();
  return result;
}

// The part of a string that a search looks at.
struct Region {
  Region(Text text, const Value& start, const Value& end) : points(text.str_points()) {
    const Selection selection(start, end, {}, points.size());
    exists = selection.start <= selection.stop && (start.is_none() || as_index(start) <= std::ssize(points));
    offset = selection.start;
    points = points.substr(offset, selection.count);
  }

  Value place(size_t found) const { return exists && found != kNotFound ? offset + static_cast<int64_t>(found) : -1; }

  std::u32string_view points;
  int64_t offset;
  bool exists;  // otherwise not even the empty string is found in it
};

Value find_first(Text text, Text part, const Value& start, const Value& end) {
  const Region region(text, start, end);
  return region.place(region.points.find(points_of(part)));
}

Value find_last(Text text, Text part, const Value& start, const Value& end) {
  const Region region(text, start, end);
  return region.place(region.points.rfind(points_of(part)));
}

using Search = Value (*)(Text, Text, const Value&, const Value&);

template <Search search>
Value must_find(Text text, Text part, const Value& start, const Value& end) {
  Value place = search(text, part, start, end);
  if (place.as_int() < 0) fail_as(kValueError, "substring {} not found", repr(part));
  return place;
}

Value count_parts(Text text, Text part, const Value& start, const Value& end) {
  const Region region(text, start, end);
  const Points wanted = points_of(part);
  int64_t count = 0;
  for (size_t at = 0; region.exists && (at = region.points.find(wanted, at)) != kNotFound; ++count) {
    at += std::max<size_t>(wanted.size(), 1);
  }
  return count;
}

template <bool at_start>
Value has_affix(Text text, const Value& affixes, const Value& start, const Value& end) {
  const Region region(text, start, end);
  return std::ranges::any_of(affixes.is_tuple() ? affixes.items() : std::vector{affixes}, [&](Text affix) {
    const Points wanted = points_of(affix);
    return region.exists && (at_start ? region.points.starts_with(wanted) : region.points.ends_with(wanted));
  });
}

template <bool left, bool right>
Value strip(Text text, const Value& characters) {
  const Points unwanted = characters.is_none() ? Points(kSpaces) : points_of(characters);
  Points points = points_of(text);
  if (right) points.resize(points.find_last_not_of(unwanted) + 1);
  if (left) points.erase(0, points.find_first_not_of(unwanted));
  return to_utf8(points);
}

std::vector<Points> split_points(const Points& points, const std::optional<Points>& separator, int64_t limit) {
  if (separator && separator->empty()) fail_as(kValueError, "empty separator");
  std::vector<Points> parts;
  for (size_t at = 0; at != kNotFound;) {
    if (!separator) at = points.find_first_not_of(kSpaces, at);
    if (at == kNotFound) break;
    const size_t end = std::ssize(parts) == limit ? kNotFound
                       : separator                ? points.find(*separator, at)
                                                  : points.find_first_of(kSpaces, at);
    parts.push_back(points.substr(at, end - at));
    at = separator && end != kNotFound ? end + separator->size() : end;
  }
  return parts;
}

// Splitting from the right is splitting the mirror image.
template <bool from_right>
Value split(Text text, const Value& separator, const Value& limit) {
  const auto facing = [](Points points) {
    if (from_right) std::ranges::reverse(points);
    return points;
  };
  const auto mark = separator.is_none() ? std::nullopt : std::optional(facing(points_of(separator)));
  std::vector<Value> parts;
  for (const Points& part : split_points(facing(points_of(text)), mark, as_index(limit))) {
    parts.emplace_back(to_utf8(facing(part)));
  }
  if (from_right) std::ranges::reverse(parts);
  return Value::list(std::move(parts));
}

template <bool from_right>
Value partition(Text text, Text separator) {
  const std::vector<Value> parts = split<from_right>(text, separator, 1).items();
  if (parts.size() == 2) return Value::tuple({parts[0], separator, parts[1]});
  return from_right ? Value::tuple({"", "", text}) : Value::tuple({text, "", ""});
}

Value split_lines(Text text, const Value& keep_ends) {
  const Points points = points_of(text);
  std::vector<Value> lines;
  for (size_t at = 0; at < points.size();) {
    const size_t end = std::min(points.find_first_of(kLineEnds, at), points.size());
    const size_t next = end + (points.compare(end, 2, U"\r\n") == 0 ? 2 : 1);
    lines.emplace_back(to_utf8(points.substr(at, (truth(keep_ends) ? next : end) - at)));
    at = next;
  }
  return Value::list(std::move(lines));
}

Value join_items(Text separator, const Value& iterable) {
  std::vector<std::string> parts;
  for (const Value& item : collect(iterable)) parts.push_back(item.as_str());
  return join(parts, separator.as_str());
}

Value replace(Text text, Text old_part, Text new_part, const Value& limit) {
  if (!old_part.as_str().empty()) return join_items(new_part, split<false>(text, old_part, limit));
  std::string result;
  int64_t left = as_index(limit) < 0 ? INT64_MAX : as_index(limit);
  for (const char32_t point : points_of(text)) {
    if (left-- > 0) result += new_part.as_str();
    append_utf8(result, point);
  }
  return left > 0 ? result + new_part.as_str() : result;
}

Value remove_prefix(Text text, Text prefix) {
  return text.as_str().starts_with(prefix.as_str()) ? text.as_str().substr(prefix.as_str().size()) : text;
}

Value remove_suffix(Text text, Text suffix) {
  const std::string& whole = text.as_str();
  return whole.ends_with(suffix.as_str()) ? whole.substr(0, whole.size() - suffix.as_str().size()) : text;
}

template <char alignment>
Value justify(Text text, const Value& width, Text fill) {
  if (count_code_points(fill.as_str()) != 1) fail_as(kTypeError, "the fill must be one character, not {}", repr(fill));
  const auto length = static_cast<int64_t>(count_code_points(text.as_str()));
  const int64_t total = std::max(as_index(width), length);
  const int64_t room = total - length;
  const int64_t before = alignment == '<' ? 0 : alignment == '>' ? room : room / 2 + (room & total & 1);
  return repeated(fill, before).as_str() + text.as_str() + repeated(fill, room - before).as_str();
}

Value zero_fill(Text text, const Value& width) {
  std::string result = justify<'>'>(text, width, "0").as_str();
  const size_t first = result.size() - text.as_str().size();
  if (result[first] == '+' || result[first] == '-') std::swap(result[0], result[first]);
  return result;
}

bool is_lower(char letter) { return letter >= 'a' && letter <= 'z'; }
bool is_upper(char letter) { return letter >= 'A' && letter <= 'Z'; }
bool is_letter(char letter) { return is_lower(letter) || is_upper(letter); }
bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_alphanumeric(char letter) { return is_letter(letter) || is_digit(letter); }

// Common punctuation, arrows, mathematical signs and shapes, which have no case and are part of no word.
bool is_sign(char32_t point) {
  constexpr std::pair<char32_t, char32_t> kRanges[] = {
      {0x2010, 0x2027}, {0x2030, 0x203e}, {0x2190, 0x23ff}, {0x2500, 0x2775}};
  return std::ranges::any_of(kRanges, [&](const auto& range) { return range.first <= point && point <= range.second; });
}

// Cases and classes of other characters would need Unicode's tables.
const std::string& ascii(Text text) {
  const auto is_known = [](char32_t point) { return point < 0x80 || is_sign(point); };
  if (!has_a_byte_each(text) && !std::ranges::all_of(points_of(text), is_known)) {
    fail_as(kUnsupported, "cases and classes of characters are known for ASCII only, not for {}", repr(text));
  }
  return text.as_str();
}

template <bool (*belongs)(char)>
Value consists_of(Text text) {
  return !text.as_str().empty() && std::ranges::all_of(ascii(text), belongs);
}

template <bool (*wanted)(char), bool (*other)(char)>
Value has_case(Text text) {
  return std::ranges::any_of(ascii(text), wanted) && std::ranges::none_of(text.as_str(), other);
}

Value change_case(Text text, bool (*goes_up)(const std::string& text, size_t place)) {
  std::string result = ascii(text);
  for (size_t i = 0; i < result.size(); ++i) {
    if (is_letter(result[i])) result[i] = static_cast<char>(goes_up(result, i) ? result[i] & ~0x20 : result[i] | 0x20);
  }
  return result;
}

Value lower(Text text) {
  return change_case(text, [](const std::string&, size_t) { return false; });
}
Value upper(Text text) {
  return change_case(text, [](const std::string&, size_t) { return true; });
}
Value capitalize(Text text) {
  return change_case(text, [](const std::string&, size_t i) { return i == 0; });
}
Value swap_case(Text text) {
  return change_case(text, [](const std::string& all, size_t i) { return is_lower(all[i]); });
}
Value title(Text text) {
  return change_case(text, [](const std::string& all, size_t i) { return i == 0 || !is_letter(all[i - 1]); });
}

Value is_space(Text text) { return truth(text) && points_of(text).find_first_not_of(kSpaces) == kNotFound; }

Value is_title(Text text) {
  return std::ranges::any_of(ascii(text), is_letter) && title(text).as_str() == text.as_str();
}

Value is_identifier(Text text) {
  return truth(text) && !is_digit(text.as_str()[0]) &&
         std::ranges::all_of(ascii(text), [](char letter) { return is_alphanumeric(letter) || letter == '_'; });
}

Value is_printable(Text text) {
  return std::ranges::all_of(ascii(text),
                             [](char letter) { return !is_ascii(letter) || (letter >= ' ' && letter <= '~'); });
}

Value expand_tabs(Text text, const Value& size) {
  const int64_t width = as_index(size);
  std::string result;
  int64_t column = 0;
  for (const char32_t point : points_of(text)) {
    if (point != '\t') {
      append_utf8(result, point);
      column = point == '\n' || point == '\r' ? 0 : column + 1;
    } else if (width > 0) {
      result.append(repeated_size(1, width - column % width), ' ');
      column = 0;
    }
  }
  return result;
}

Value code_of(Text text) {
  const Points points = points_of(text);
  if (points.size() != 1) fail_as(kTypeError, "ord() expected a character, but got {}", repr(text));
  return points[0];
}

Value character_of(const Value& code) {
  const int64_t point = as_index(code);
  if (point < 0 || point > kLargestCodePoint) fail_as(kValueError, "chr() arg {} not in range(0x110000)", point);
  return to_utf8(Points(1, static_cast<char32_t>(point)));
}

const Operators operators{
    {"len(str a) -> int", +[](Text text) -> Value { return text.str_length(); }, kTotal},
    {"__getitem__(str self, int index) -> str", character_at},
    {"__getitem__(str self, slice index) -> str",
     +[](Text text, const Value& index) {
       return sliced(text, index.as_slice().start, index.as_slice().stop, index.as_slice().step);
     }},
    {"slice(str string, int? start=None, int? end=None, int step=1) -> str", sliced},
    {"__contains__(str self, str part) -> bool",
     +[](Text text, Text part) -> Value { return text.as_str().find(part.as_str()) != kNotFound; }, kTotal},
    {"add(str a, str b) -> str", +[](Text a, Text b) { return a.followed_by(b); }, kTotal},
    {"mul(str a, int times) -> str", repeated},
    {"mul(int times, str a) -> str", +[](const Value& times, Text text) { return repeated(text, times); }},
    {"eq(str a, str b) -> bool", +[](Text a, Text b) -> Value { return a.as_str() == b.as_str(); }, kTotal},
    {"ne(str a, str b) -> bool", +[](Text a, Text b) -> Value { return a.as_str() != b.as_str(); }, kTotal},
    {"lt(str a, str b) -> bool", +[](Text a, Text b) -> Value { return a.as_str() < b.as_str(); }, kTotal},
    {"le(str a, str b) -> bool", +[](Text a, Text b) -> Value { return a.as_str() <= b.as_str(); }, kTotal},
    {"gt(str a, str b) -> bool", +[](Text a, Text b) -> Value { return a.as_str() > b.as_str(); }, kTotal},
    {"ge(str a, str b) -> bool", +[](Text a, Text b) -> Value { return a.as_str() >= b.as_str(); }, kTotal},
    {"prim::ord(str c) -> int", code_of},
    {"prim::chr(int i) -> str", character_of},
    {"script::ord(str c) -> int", code_of},
    {"script::chr(int i) -> str", character_of},

    {"find(str self, str sub, int? start=None, int? end=None) -> int", find_first, kBytewiseInScript},
    {"rfind(str self, str sub, int? start=None, int? end=None) -> int", find_last, kBytewiseInScript},
    {"index(str self, str sub, int? start=None, int? end=None) -> int", must_find<find_first>, kBytewiseInScript},
    {"rindex(str self, str sub, int? start=None, int? end=None) -> int", must_find<find_last>, kBytewiseInScript},
    {"count(str self, str sub, int? start=None, int? end=None) -> int", count_parts},
    {"startswith(str self, Any prefix, int? start=None, int? end=None) -> bool", has_affix<true>},
    {"endswith(str self, Any suffix, int? start=None, int? end=None) -> bool", has_affix<false>},

    {"strip(str self, str? chars=None) -> str", strip<true, true>, kTotal},
    {"lstrip(str self, str? chars=None) -> str", strip<true, false>, kTotal},
    {"rstrip(str self, str? chars=None) -> str", strip<false, true>, kTotal},
    {"split(str self, str? sep=None, int maxsplit=-1) -> str[]", split<false>},
    {"rsplit(str self, str? sep=None, int maxsplit=-1) -> str[]", split<true>},
    {"partition(str self, str sep) -> (str, str, str)", partition<false>},
    {"rpartition(str self, str sep) -> (str, str, str)", partition<true>},
    {"splitlines(str self, bool keepends=False) -> str[]", split_lines, kTotal},
    {"join(str self, Any iterable) -> str", join_items},
    {"replace(str self, str old, str new, int count=-1) -> str", replace},
    {"removeprefix(str self, str prefix) -> str", remove_prefix, kTotal},
    {"removesuffix(str self, str suffix) -> str", remove_suffix, kTotal},
    {"ljust(str self, int width, str fillchar=' ') -> str", justify<'<'>, kBytewiseInScript},
    {"rjust(str self, int width, str fillchar=' ') -> str", justify<'>'>, kBytewiseInScript},
    {"center(str self, int width, str fillchar=' ') -> str", justify<'^'>, kBytewiseInScript},
    {"zfill(str self, int width) -> str", zero_fill, kBytewiseInScript},

    {"lower(str self) -> str", lower, kBytewiseInScript},
    {"upper(str self) -> str", upper, kBytewiseInScript},
    {"capitalize(str self) -> str", capitalize, kBytewiseInScript},
    {"swapcase(str self) -> str", swap_case, kBytewiseInScript},
    {"title(str self) -> str", title, kBytewiseInScript},
    {"islower(str self) -> bool", has_case<is_lower, is_upper>, kBytewiseInScript},
    {"isupper(str self) -> bool", has_case<is_upper, is_lower>, kBytewiseInScript},
    {"isalpha(str self) -> bool", consists_of<is_letter>, kBytewiseInScript},
    {"isalnum(str self) -> bool", consists_of<is_alphanumeric>, kBytewiseInScript},
    {"isdigit(str self) -> bool", consists_of<is_digit>, kBytewiseInScript},
    {"isdecimal(str self) -> bool", consists_of<is_digit>, kBytewiseInScript},
    {"isnumeric(str self) -> bool", consists_of<is_digit>, kBytewiseInScript},
    {"casefold(str self) -> str", lower},
    {"istitle(str self) -> bool", is_title, kBytewiseInScript},
    {"isidentifier(str self) -> bool", is_identifier, kBytewiseInScript},
    {"isprintable(str self) -> bool", is_printable, kBytewiseInScript},
    {"isascii(str self) -> bool", +[](Text text) -> Value { return std::ranges::all_of(text.as_str(), is_ascii); },
     kTotal},
    {"expandtabs(str self, int tabsize=8) -> str", expand_tabs},
    {"isspace(str self) -> bool", is_space, kTotal | kBytewiseInScript},
};

}  // namespace
}  // namespace rl
