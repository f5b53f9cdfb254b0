#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/value.h"

namespace rl::exported {

// The schema of an operator's overload, as for "lab::bump" and "default". Empty if it has not been registered.
using SchemaFinder = std::function<std::string(const std::string& name, const std::string& overload)>;

// Collects the source that an exported program is translated into. Text from the file gets into it in two ways only:
// through `literal`, or after `is_plain_name` has passed it.
class Writer {
 public:
  // Raises once the source is past its limit.
  void line(std::string_view code);
  void indent() { ++depth_; }
  void dedent() { --depth_; }
  // Raises `error` with the value of the expression `message` if `condition` holds.
  void raise_if(std::string_view condition, std::string_view error, std::string_view message);
  void refuse(const std::string& reason);

  // A name that no other variable has. It looks like `hint`, which may be any text.
  std::string variable(std::string_view hint);
  // The same, set to the value of an expression.
  std::string assign(std::string_view hint, std::string_view code);
  // A global name for a value that has no literal.
  std::string constant(std::string_view hint, Value value);

  SchemaFinder find_schema;
  std::string text;
  std::unordered_map<std::string, Value> constants;

 private:
  size_t depth_ = 0;
  int64_t names_ = 0;
};

// Whether it is an identifier and no keyword.
bool is_plain_name(std::string_view text);
// For None, a bool, a number or a string.
std::string literal(const Value& value);
// It has a closing comma, so it is a tuple even with one item.
std::string tuple_of(const std::vector<std::string>& items);

}  // namespace rl::exported
