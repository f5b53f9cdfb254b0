// Strings as torch.jit has them. Every index and length counts bytes, so len("é") is 2, and only ASCII has cases and
// classes. Several methods also stray from Python's at their edges.
#include "base/utf8.h"
#include "ops/legacy/script.h"

namespace rl {
namespace {

using Text = const std::string&;
using View = std::string_view;

constexpr size_t kNotFound = std::string::npos;
// The last five are the bytes of Unicode's line ends, which also split other characters.
constexpr View kLineEnds = "\n\r\v\f\x1c\x1d\x1e\x85\xe2\x80\xa8\xa9";

Value list_of(const std::vector<View>& parts) {
  std::vector<Value> items;
  items.reserve(parts.size());
  for (const View part : parts) items.emplace_back(std::string(part));
  return Value::list(std::move(items));
}

Value byte_at(Text text, int64_t index) { return text.substr(wrap_index(index, text.size(), "string"), 1); }

Value sliced(Text text, const Value& start, const Value& stop, const Value& step) {
  const Selection selection(slice_bound(start), slice_bound(stop), step, text.size());
  std::string result;
  for (int64_t i = 0; i < selection.count; ++i) result += text[selection.at(i)];
  return result;
}

Value bytes_of(Text text) {
  std::vector<View> parts;
  for (const char& letter : text) parts.emplace_back(&letter, 1);
  return list_of(parts);
}

Value code_of(Text text) {
  if (text.size() != 1) fail_as(kTypeError, "ord() expected a string of one byte, but got one of {}", text.size());
  return static_cast<uint8_t>(text[0]);
}

Value character_of(int64_t code) {
  if (code < 0 || code >= 0x10FFFF) fail_as(kValueError, "chr() arg {} not in range(0x10ffff)", code);
  return std::string(1, static_cast<char>(code));
}

// The bounds of a search. An end of -1 is the end of the string, and not the byte before it.
struct Bounds {
  Bounds(Text text, int64_t first, int64_t last)
      : start(first < 0 ? std::max<int64_t>(first + std::ssize(text), 0) : first),
        end(last < 0 ? std::max<int64_t>(last + std::ssize(text) + 1, 0) : last) {}

  // If the end lies before the start, the rest of the string.
  View within(View text) const {
    if (start > text.size()) fail_as(kIndexError, "the start {} lies past the end of the string", start);
    return text.substr(start, end - start);
  }

  size_t start;
  size_t end;
};

template <bool from_right>
int64_t find(Text text, Text part, int64_t start, int64_t end) {
  const Bounds bounds(text, start, end);
  const View region = bounds.end > bounds.start ? bounds.within(text) : View();
  const size_t found = from_right ? region.rfind(part) : region.find(part);
  return found == kNotFound ? -1 : static_cast<int64_t>(bounds.start + found);
}

template <bool from_right>
int64_t must_find(Text text, Text part, int64_t start, int64_t end) {
  const int64_t place = find<from_right>(text, part, start, end);
  if (place < 0) fail_as(kValueError, "substring not found");
  return place;
}

// Where torch.jit would search for ever.
void require_separator(Text separator) {
  if (separator.empty()) fail_as(kValueError, "empty separator");
}

// A part counts if it starts before the end.
int64_t count_parts(Text text, Text part, int64_t start, int64_t end) {
  const Bounds bounds(text, start, end);
  int64_t count = 0;
  for (size_t at = bounds.start; (at = text.find(part, at)) < bounds.end; at += part.size(), ++count) {
    require_separator(part);
  }
  return count;
}

template <bool left, bool right>
Value strip(Text text, const Value& characters) {
  const View unwanted = characters.is_none() ? " \n\t\f\v" : View(characters.as_str());
  View rest = text;
  if (right) rest = rest.substr(0, rest.find_last_not_of(unwanted) + 1);
  if (left) rest.remove_prefix(std::min(rest.find_first_not_of(unwanted), rest.size()));
  return std::string(rest);
}

// With no separator, the limit is ignored.
Value split(Text text, const Value& separator, int64_t limit) {
  std::vector<View> parts;
  View rest = text;
  if (separator.is_none()) {
    const std::string spaces = " \t" + std::string(kLineEnds);
    for (size_t at = 0; (at = rest.find_first_not_of(spaces, at)) != kNotFound; at += parts.back().size()) {
      parts.push_back(rest.substr(at, rest.find_first_of(spaces, at) - at));
    }
    return list_of(parts);
  }
  require_separator(separator.as_str());
  for (size_t at = 0; std::ssize(parts) != limit && (at = rest.find(separator.as_str())) != kNotFound;) {
    parts.push_back(rest.substr(0, at));
    rest.remove_prefix(at + separator.as_str().size());
  }
  parts.push_back(rest);
  return list_of(parts);
}

Value split_from_right(Text text, Text separator, int64_t limit) {
  const auto mirrored = [](Text part) { return std::string(part.rbegin(), part.rend()); };
  std::vector<Value> parts = split(mirrored(text), mirrored(separator), limit).items();
  for (Value& part : parts) part = mirrored(part.as_str());
  return Value::list({parts.rbegin(), parts.rend()});
}

// "\r\n" is two ends, and an end that is kept is an item of its own.
Value split_lines(Text text, bool keeps_ends) {
  std::vector<View> lines;
  View rest = text;
  for (size_t at = 0; (at = rest.find_first_of(kLineEnds)) != kNotFound; rest.remove_prefix(at + 1)) {
    lines.push_back(rest.substr(0, at));
    if (keeps_ends) lines.push_back(rest.substr(at, 1));
  }
  if (!rest.empty()) lines.push_back(rest);
  return list_of(lines);
}

template <bool from_right>
Value partition(Text text, Text separator) {
  const size_t at = from_right ? text.rfind(separator) : text.find(separator);
  if (at == kNotFound) return from_right ? Value::tuple({"", "", text}) : Value::tuple({text, "", ""});
  return Value::tuple({text.substr(0, at), separator, text.substr(at + separator.size())});
}

std::string repeated(Text text, int64_t times) { return call_operator("aten::mul", {text, times}).as_str(); }

// The empty string is found at the start, again and again.
Value replace(Text text, const Value& old_part, Text new_part, int64_t limit) {
  if (old_part.as_str().empty() && limit >= 0) return repeated(new_part, limit) + text;
  return call_operator("aten::join", {new_part, split(text, old_part, limit)});
}

template <char alignment>
Value justify(Text text, int64_t width, Text fill) {
  if (fill.size() != 1) fail_as(kTypeError, "the fill must be one byte, not {}", fill.size());
  const int64_t room = std::max(width, std::ssize(text)) - std::ssize(text);
  const int64_t before = alignment == '<' ? 0 : alignment == '>' ? room : room / 2 + (room & width & 1);
  return repeated(fill, before) + text + repeated(fill, room - before);
}

// A new line does not start the columns again.
Value expand_tabs(Text text, int64_t width) {
  std::string result;
  for (const char letter : text) {
    if (letter != '\t') {
      result += letter;
    } else if (width > 0) {
      result.append(repeated_size(1, width - std::ssize(result) % width), ' ');
    }
  }
  return result;
}

// Python's method, on a text in which a control character stands for each byte that is beyond ASCII.
template <OperatorName name>
Value on_ascii(Text text) {
  std::string plain = text;
  std::ranges::replace_if(plain, std::not_fn(is_ascii), '\1');
  Value argument = std::move(plain);
  Value result = with_python_meaning<name>({&argument, 1});
  if (!result.is_str()) return result;
  std::string changed = result.as_str();
  for (size_t i = 0; i < text.size(); ++i) changed[i] = is_ascii(text[i]) ? changed[i] : text[i];
  return changed;
}

const Operators operators{
    {"script10::len(str a) -> int", +[](Text text) { return std::ssize(text); }, kTotal},
    {"script10::__getitem__(str self, int index) -> str", byte_at},
    {"script10::slice(str string, int? start=None, int? end=None, int step=1) -> str", sliced},
    {"script10::list(str text) -> str[]", bytes_of},
    {"script10::ord(str c) -> int", code_of},
    {"script10::chr(int i) -> str", character_of},

    {"script10::find(str self, str substr, int start=0, int end=-1) -> int", find<false>},
    {"script10::rfind(str self, str substr, int start=0, int end=-1) -> int", find<true>},
    {"script10::index(str self, str substr, int start=0, int end=-1) -> int", must_find<false>},
    {"script10::rindex(str self, str substr, int start=0, int end=-1) -> int", must_find<true>},
    {"script10::count(str self, str substr, int start=0, int end=-1) -> int", count_parts},
    {"script10::startswith(str self, str substr, int start=0, int end=-1) -> bool",
     +[](Text text, Text part, int64_t start, int64_t end) {
       return Bounds(text, start, end).within(text).starts_with(part);
     }},
    {"script10::endswith(str self, str substr, int start=0, int end=-1) -> bool",
     +[](Text text, Text part, int64_t start, int64_t end) {
       return Bounds(text, start, end).within(text).ends_with(part);
     }},

    {"script10::strip(str self, str? chars=None) -> str", strip<true, true>, kTotal},
    {"script10::lstrip(str self, str? chars=None) -> str", strip<true, false>, kTotal},
    {"script10::rstrip(str self, str? chars=None) -> str", strip<false, true>, kTotal},
    {"script10::split(str self, str? separator=None, int max=-1) -> str[]", split},
    {"script10::rsplit(str self, str separator=' ', int max=-1) -> str[]", split_from_right},
    {"script10::splitlines(str self, bool keepends=False) -> str[]", split_lines},
    {"script10::partition(str self, str separator) -> (str, str, str)", partition<false>},
    {"script10::rpartition(str self, str separator) -> (str, str, str)", partition<true>},
    {"script10::replace(str self, str old, str new, int max=-1) -> str", replace},
    {"script10::ljust(str self, int width, str fillchar=' ') -> str", justify<'<'>},
    {"script10::rjust(str self, int width, str fillchar=' ') -> str", justify<'>'>},
    {"script10::center(str self, int width, str fillchar=' ') -> str", justify<'^'>},
    {"script10::zfill(str self, int width) -> str",
     +[](Text text, int64_t width) { return justify<'>'>(text, width, "0"); }},
    {"script10::expandtabs(str self, int tabsize=8) -> str", expand_tabs},

    {"script10::lower(str self) -> str", on_ascii<"aten::lower">},
    {"script10::upper(str self) -> str", on_ascii<"aten::upper">},
    {"script10::capitalize(str self) -> str", on_ascii<"aten::capitalize">},
    {"script10::swapcase(str self) -> str", on_ascii<"aten::swapcase">},
    {"script10::title(str self) -> str", on_ascii<"aten::title">},
    {"script10::islower(str self) -> bool", on_ascii<"aten::islower">},
    {"script10::isupper(str self) -> bool", on_ascii<"aten::isupper">},
    {"script10::istitle(str self) -> bool", on_ascii<"aten::istitle">},
    {"script10::isalpha(str self) -> bool", on_ascii<"aten::isalpha">},
    {"script10::isalnum(str self) -> bool", on_ascii<"aten::isalnum">},
    {"script10::isdigit(str self) -> bool", on_ascii<"aten::isdigit">},
    {"script10::isdecimal(str self) -> bool", on_ascii<"aten::isdecimal">},
    {"script10::isnumeric(str self) -> bool", on_ascii<"aten::isnumeric">},
    {"script10::isprintable(str self) -> bool", on_ascii<"aten::isprintable">},
    {"script10::isspace(str self) -> bool",
     +[](Text text) { return !text.empty() && text.find_first_not_of(" \t\n\v\f\r") == kNotFound; }},
    {"script10::isidentifier(str self) -> bool",
     +[](Text text) { return text.find('_') == kNotFound && on_ascii<"aten::isidentifier">(text).as_bool(); }},
};

}  // namespace
}  // namespace rl
