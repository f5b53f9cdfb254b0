#include "archive/source_text.h"

#include <charconv>

#include "archive/loaded_source.h"
#include "base/text.h"
#include "base/utf8.h"
#include "runtime/script_versions.h"

namespace rl {
namespace {

// Python's keywords that TorchScript lacks may name attributes, whose declarations would read as statements.
void quote_keywords(std::string& text) {
  for (const char* word : {"async", "await", "except", "finally", "from", "lambda", "nonlocal", "try", "yield"}) {
    const std::string declaration = format("\n  {} : ", std::string_view(word));
    std::string quoted;
    size_t done = 0;
    for (size_t at = 0; (at = text.find(declaration, done)) != std::string::npos; done = at + declaration.size()) {
      quoted.append(text, done, at - done) += format("\n  __annotations__[\"{}\"] = ", std::string_view(word));
    }
    if (done > 0) text = quoted.append(text, done);
  }
}

// An octal escape is a byte, so "\303\251" is one character where Python would read two.
void unescape_bytes(std::string& text) {
  std::string plain;
  size_t done = 0;
  for (size_t at = 0; (at = text.find('\\', at)) != std::string::npos && at + 4 <= text.size(); at += 2) {
    const char* digits = text.data() + at + 1;
    uint8_t byte = 0;
    if (std::from_chars(digits, digits + 3, byte, 8).ptr != digits + 3 || is_ascii(static_cast<char>(byte))) continue;
    plain.append(text, done, at - done) += static_cast<char>(byte);
    done = at + 4;
  }
  if (done > 0) text = plain.append(text, done);
}

}  // namespace

bool is_own_source(std::string_view text) {
  if (text.ends_with(kOwnSourceMark)) return true;
  // The first release's files have only their comments of origin. A string's closing quote would follow on its line.
  const size_t at = text.find("  # line ");
  return at != std::string_view::npos && text.find('"', at) >= text.find('\n', at);
}

Ref<const Source> as_python(const Ref<const Source>& source) {
  std::string text = source->text;
  quote_keywords(text);
  unescape_bytes(text);
  return text == source->text ? source : Ref<const Source>(make_ref<LoadedSource>(source->name, text));
}

}  // namespace rl
