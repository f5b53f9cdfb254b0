#define FMT_HEADER_ONLY
#include "base/text.h"

#include <fmt/format.h>

#include <clocale>
#include <cstdlib>

namespace rl {

std::string fill_pattern(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string joined;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) joined += separator;
    joined += parts[i];
  }
  return joined;
}

double parse_real(const std::string& text) {
  static const auto plain = newlocale(LC_ALL_MASK, "C", nullptr);
  return strtod_l(text.c_str(), nullptr, plain);
}

}  // namespace rl
