#include "archive/npy_header.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <map>

#include "base/error.h"

namespace rl {
namespace {

using Text = std::string_view;

constexpr size_t kAlignment = 64;
// That of the largest array that we can hold has under 1,500 bytes.
constexpr uint64_t kLargestHeader = 1 << 16;
constexpr char kOwnOrder = std::endian::native == std::endian::little ? '<' : '>';

constexpr std::pair<Text, DType> kTypeCodes[] = {
    {"b1", DType::Bool},    {"u1", DType::UInt8},     {"i1", DType::Int8},        {"i2", DType::Int16},
    {"i4", DType::Int32},   {"i8", DType::Int64},     {"f2", DType::Float16},     {"f4", DType::Float32},
    {"f8", DType::Float64}, {"c8", DType::Complex64}, {"c16", DType::Complex128},
};

[[noreturn]] void fail_damaged(const std::string& cause) { fail_as(kValueError, "its header is damaged: {}", cause); }

uint64_t little_endian(Text bytes) {
  uint64_t number = 0;
  for (size_t i = 0; i < bytes.size(); ++i) number |= uint64_t{static_cast<uint8_t>(bytes[i])} << (8 * i);
  return number;
}

Text trimmed(Text text) {
  constexpr Text kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// The items between a pair of brackets, as text. A comma within inner brackets separates nothing.
std::vector<Text> items_of(Text text, Text brackets) {
  if (!text.starts_with(brackets[0]) || !text.ends_with(brackets[1])) {
    fail_damaged(format("expected brackets like {}", brackets));
  }
  text = text.substr(1, text.size() - 2);
  std::vector<Text> items;
  size_t start = 0;
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    depth += (text[i] == '(' || text[i] == '[') - (text[i] == ')' || text[i] == ']');
    if (depth > 0 || text[i] != ',') continue;
    items.push_back(trimmed(text.substr(start, i - start)));
    start = i + 1;
  }
  if (depth != 0) fail_damaged("its brackets do not match");
  if (const Text last = trimmed(text.substr(start)); !last.empty()) items.push_back(last);
  return items;
}

// Empty for what is no string. Python 2 wrote a unicode one as u'<f4'.
Text unquoted(Text text) {
  if (text.starts_with('u')) text.remove_prefix(1);
  const bool is_string = text.size() >= 2 && (text[0] == '\'' || text[0] == '"') && text.ends_with(text[0]);
  return is_string ? text.substr(1, text.size() - 2) : "";
}

// Python 2 wrote a long int as 2L.
int64_t parse_int(Text text) {
  if (text.ends_with('L')) text.remove_suffix(1);
  int64_t number = 0;
  const auto [end, problem] = std::from_chars(text.begin(), text.end(), number);
  if (problem != std::errc() || end != text.end()) fail_damaged(format("'{}' is no int of 64 bits", text));
  return number;
}

NpyHeader parse_dict(Text text) {
  std::map<Text, Text> entries;
  for (const Text entry : items_of(trimmed(text), "{}")) {
    const size_t colon = entry.find(':');
    if (colon == Text::npos) fail_damaged("expected a colon");
    entries[unquoted(trimmed(entry.substr(0, colon)))] = trimmed(entry.substr(colon + 1));
  }
  const auto required = [&](Text key) {
    if (entries[key].empty()) fail_damaged(format("it lacks '{}'", key));
    return entries[key];
  };

  NpyHeader header;
  const Text description = required("descr");
  const Text order = required("fortran_order");
  header.is_fortran_order = order == "True" || (order != "False" && parse_int(order) != 0);
  const Text shape = required("shape");
  for (const Text size : items_of(shape, shape.starts_with('[') ? "[]" : "()")) header.shape.push_back(parse_int(size));
  const Text code = unquoted(description);
  for (const auto& [known, dtype] : kTypeCodes) {
    if (code.find_first_of("<>|=") != 0 || code.substr(1) != known) continue;
    header.dtype = dtype;
    header.is_swapped = (code[0] == '<' || code[0] == '>') && code[0] != kOwnOrder;
    return header;
  }
  fail_as(kValueError, "its dtype {} is not supported; use bool, uint8, a signed int, a float or a complex",
          description);
}

}  // namespace

NpyHeader read_npy_header(const std::function<std::string(uint64_t count)>& next) {
  const uint64_t major = little_endian(next(2).substr(0, 1));
  if (major < 1 || major > 3) fail_as(kValueError, "its format version, {}, is not supported", major);
  const uint64_t size = little_endian(next(major == 1 ? 2 : 4));
  if (size > kLargestHeader) fail_as(kValueError, "its header is longer than {} bytes", kLargestHeader);
  return parse_dict(next(size));
}

// In version 1, whose 16-bit length is enough for any rank that a tensor can have.
std::string npy_header_for(DType dtype, const std::vector<int64_t>& shape) {
  const auto* entry = std::ranges::find(kTypeCodes, dtype, &std::pair<Text, DType>::second);
  if (entry == std::end(kTypeCodes)) fail_as(kTypeError, "NumPy has no dtype {}", dtype);
  std::string sizes;
  for (const int64_t size : shape) sizes += format("{},", size);
  std::string dict = format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({})}}",
                            size_of(dtype) == 1 ? '|' : kOwnOrder, entry->first, sizes);
  std::string header(kNpyMagic);
  const size_t unpadded = header.size() + 4 + dict.size() + 1;
  dict += std::string(-unpadded % kAlignment, ' ') + '\n';
  header += {1, 0, static_cast<char>(dict.size() & 0xFF), static_cast<char>(dict.size() >> 8)};
  return header + dict;
}

}  // namespace rl
