#include "base/source.h"

#include <algorithm>

#include "base/text.h"
#include "base/utf8.h"

namespace rl {
namespace {

thread_local CallFrame* innermost_frame = nullptr;

Span line_around(const std::string& text, size_t position) {
  position = std::min(position, text.size());
  const size_t begin = position == 0 ? 0 : text.rfind('\n', position - 1) + 1;
  const size_t end = std::min(text.find('\n', position), text.size());
  const size_t indented = std::min({text.find_first_not_of(" \t", begin), position, end});
  return {static_cast<uint32_t>(indented), static_cast<uint32_t>(end)};
}

size_t count_characters(std::string_view text, size_t begin, size_t end) {
  return begin < end ? count_code_points(text.substr(begin, end - begin)) : 0;
}

}  // namespace

Source::Source(std::string name, std::string_view text, int first_line, bool library)
    : name(std::move(name)), first_line(first_line), library(library) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  this->text.reserve(text.size());
  for (size_t end = 0; (end = text.find('\r')) != std::string_view::npos; text.remove_prefix(end + 1)) {
    this->text += text.substr(0, end);
    if (!text.substr(end + 1).starts_with('\n')) this->text += '\n';
  }
  this->text += text;
}

int Site::line() const {
  const std::string_view before = std::string_view(source->text).substr(0, span.begin);
  return source->first_line + static_cast<int>(std::ranges::count(before, '\n'));
}

std::string Site::line_text() const {
  const Span line = line_around(source->text, span.begin);
  return source->text.substr(line.begin, line.end - line.begin);
}

std::string Site::excerpt() const {
  const Span whole = line_around(source->text, span.begin);
  const size_t indent = count_characters(source->text, whole.begin, std::min(span.begin, whole.end));
  const size_t width = count_characters(source->text, span.begin, std::min(span.end, whole.end));
  return format("  File \"{}\", line {}{}\n    {}\n    {}{}", source->name, line(),
                function ? ", in " + function.text() : "", line_text(), std::string(indent, ' '),
                std::string(std::max<size_t>(width, 1), '~'));
}

CallFrame::CallFrame() : caller_(std::exchange(innermost_frame, this)) {}

CallFrame::~CallFrame() { innermost_frame = caller_; }

bool CallFrame::is_running() { return innermost_frame != nullptr; }

CallStack CallFrame::stack() {
  CallStack sites;
  for (const CallFrame* frame = innermost_frame; frame; frame = frame->caller_) {
    for (const Site* site = frame->site; site; site = site->inlined_at.get()) sites.emplace_back(site);
  }
  return sites;
}

Ref<const Site> CallFrame::user_site() {
  const CallStack sites = stack();
  for (const auto& site : sites) {
    if (!site->source->library) return site;
  }
  return sites.empty() ? nullptr : sites.front();
}

}  // namespace rl
