#include "archive/exported/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace rl::exported {
namespace {

constexpr uint64_t kMaxJsonMebibytes = 512;
constexpr size_t kMaxDepth = 200;
constexpr int64_t kMaxValues = 1 << 24;

// Takes the parser's events. The parser does not recurse, and neither does this.
class Builder {
 public:
  explicit Builder(std::string_view name) : name_(name) {}

  bool null() { return add({}); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) {
    if (value > INT64_MAX) fail("{} holds an integer of more than 64 bits", name_);
    return add(value);
  }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& text) { return add(std::move(text)); }
  bool key(std::string& text) { return add(std::move(text)); }
  bool binary(nlohmann::json::binary_t& /*bytes*/) { return add({}); }
  bool start_object(size_t /*size*/) { return open(); }
  bool start_array(size_t /*size*/) { return open(); }
  bool end_array() { return add(Value::tuple(close())); }

  bool end_object() {
    std::vector<Value> parts = close();
    Value object = Value::dict();
    for (size_t i = 0; i + 1 < parts.size(); i += 2) object.as_dict().set(std::move(parts[i]), std::move(parts[i + 1]));
    return add(std::move(object));
  }

  bool parse_error(size_t place, const std::string& /*token*/, const nlohmann::json::exception& /*error*/) {
    fail("{} is not valid JSON at byte {}", name_, place);
  }

  Value result() { return close().at(0); }

 private:
  bool add(Value value) {
    if (++count_ > kMaxValues) fail("{} holds more than {} values", name_, kMaxValues);
    open_.back().push_back(std::move(value));
    return true;
  }

  bool open() {
    if (open_.size() > kMaxDepth) fail("{} nests values more than {} deep", name_, kMaxDepth);
    open_.emplace_back();
    return true;
  }

  std::vector<Value> close() {
    std::vector<Value> parts = std::move(open_.back());
    open_.pop_back();
    return parts;
  }

  std::string_view name_;
  std::vector<std::vector<Value>> open_{1};
  int64_t count_ = 0;
};

// PyTorch 2.6 writes the numbers that are not finite as bare words, which are not JSON. Later ones write strings.
std::string with_quoted_reals(std::string_view text) {
  std::string quoted;
  size_t done = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') in_string = !in_string;
    if (text[at] == '\\') ++at;
    if (in_string || at >= text.size() || (text[at] != '-' && text[at] != 'I' && text[at] != 'N')) continue;
    for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
      if (!text.substr(at).starts_with(word)) continue;
      quoted.append(text.substr(done, at - done)) += format("\"{}\"", word);
      done = at + word.size();
      at = done - 1;
      break;
    }
  }
  return quoted.append(text.substr(done));
}

constexpr std::pair<int64_t, DType> kDTypes[] = {
    {1, DType::UInt8},      {2, DType::Int8},        {3, DType::Int16},   {4, DType::Int32},
    {5, DType::Int64},      {6, DType::Float16},     {7, DType::Float32}, {8, DType::Float64},
    {10, DType::Complex64}, {11, DType::Complex128}, {12, DType::Bool},   {13, DType::BFloat16},
};

constexpr std::pair<int64_t, std::string_view> kOtherDTypes[] = {
    {9, "complex32"},       {28, "uint16"},          {29, "float8_e4m3fn"},
    {30, "float8_e5m2"},    {31, "float8_e4m3fnuz"}, {32, "float8_e5m2fnuz"},
    {33, "float8_e8m0fnu"}, {34, "uint32"},          {35, "uint64"},
};

}  // namespace

Value parse_json(std::string_view text, std::string_view name) {
  Builder builder(name);
  nlohmann::json::sax_parse(text, &builder);
  return builder.result();
}

Value read_json(const Zip& zip, const std::string& record) {
  if (zip.contains(record) && zip.size_of(record) > kMaxJsonMebibytes << 20) {
    fail("{} has {} bytes, but is limited to {} MiB", record, zip.size_of(record), kMaxJsonMebibytes);
  }
  return parse_json(with_quoted_reals(text_of(*zip.read(record))), record);
}

const Value& field(const Value& object, const char* name) {
  const Value* found = object.is_dict() ? object.as_dict().find(name) : nullptr;
  if (!found) fail("the program lacks a field '{}'", name);
  return *found;
}

const std::string& text_field(const Value& object, const char* name) {
  const Value& found = field(object, name);
  if (!found.is_str()) fail("the program's field '{}' is not a string", name);
  return found.as_str();
}

const std::vector<Value>& list_field(const Value& object, const char* name) {
  const Value& found = field(object, name);
  if (!found.is_tuple()) fail("the program's field '{}' is not a list", name);
  return found.items();
}

Value optional_field(const Value& object, const char* name) { return object.as_dict().get(name).value_or(Value()); }

Variant::Variant(const Value& object) {
  if (!object.is_dict() || object.as_dict().size() != 1) fail("the program has a value that does not tell its kind");
  const auto& [key, item] = object.as_dict().entries()[0];
  kind = key.as_str();
  value = item;
}

DType dtype_numbered(int64_t number) {
  for (const auto& [known, dtype] : kDTypes) {
    if (number == known) return dtype;
  }
  for (const auto& [known, name] : kOtherDTypes) {
    if (number == known) fail_as(kUnsupported, "the dtype {} is not supported", name);
  }
  fail_as(kUnsupported, "the dtype numbered {} is not supported", number);
}

std::string device_name(const Value& device) {
  const Value index = optional_field(device, "index");
  return text_field(device, "type") + (index.is_none() ? "" : format(":{}", index.as_int()));
}

}  // namespace rl::exported
