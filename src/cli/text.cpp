#include "text.h"

#include <filesystem>
#include <iomanip>
#include <sstream>

namespace rushlight::cli {

std::string printable(std::string text, std::string_view allowed) {
  for (size_t i = 0; i < text.size(); ++i) {
    const auto letter = static_cast<unsigned char>(text[i]);
    // These are controls as well. UTF-8 sorts by code point, so there is no need to decode.
    const std::string_view pair = std::string_view(text).substr(i, 2);
    if (pair >= "\u0080" && pair <= "\u009F") text[i] = text[i + 1] = '?';
    if ((letter < ' ' || letter == 0x7F) && allowed.find(text[i]) == std::string_view::npos) text[i] = '?';
  }
  return text;
}

std::string lower_case(std::string text) {
  for (char& letter : text) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return text;
}

bool has_extension(const std::string& path, std::string_view extension) {
  return lower_case(path).ends_with(extension);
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

Answer answer_for_file(const std::string& output) {
  std::error_code unknown;
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(output, unknown));
  return {Value::dict({{"output", output}, {"bytes", unknown ? Value() : bytes}}),
          unknown ? "" : output + ": " + std::to_string(bytes) + " bytes\n"};
}

}  // namespace rushlight::cli
