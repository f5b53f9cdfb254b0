#include "text.h"

#include <algorithm>
#include <iomanip>
#include <sstream>

namespace rushlight::cli {

std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char letter) { return letter < ' ' || letter == '\x7f'; }, '?');
  return text;
}

std::string milliseconds(double seconds) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(3) << 1e3 * seconds;
  return text.str();
}

std::string key_text(const Value& key) { return key.kind() == Value::Kind::String ? key.to_string() : key.repr(); }

Value field(const Value& dict, const std::string& name) {
  for (const auto& [key, value] : dict.entries()) {
    if (key_text(key) == name) return value;
  }
  return {};
}

}  // namespace rushlight::cli
