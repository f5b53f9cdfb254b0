#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "archive/zip.h"
#include "runtime/containers.h"

// The JSON records of a .pt2 file, as values: an object is a dict, and an array is a tuple.
namespace rl::exported {

// The depth and the number of values are limited. `name` is for errors.
Value parse_json(std::string_view text, std::string_view name);
Value read_json(const Zip& zip, const std::string& record);

// Each raises if the value has another form.
const Value& field(const Value& object, const char* name);
const std::string& text_field(const Value& object, const char* name);
const std::vector<Value>& list_field(const Value& object, const char* name);
// None if it is absent.
Value optional_field(const Value& object, const char* name);

// A union is an object with one field, whose name tells its kind: {"as_int": 3}.
struct Variant {
  explicit Variant(const Value& object);

  std::string kind;
  Value value;
};

// Raises for a dtype that we lack.
DType dtype_numbered(int64_t number);
// As in "cuda:1".
std::string device_name(const Value& device);

}  // namespace rl::exported
