#include "export/listing.h"

#include <algorithm>

#include "base/error.h"
#include "export/script_types.h"

namespace rl {
namespace {

// Parsers recurse over suites.
constexpr int kDeepest = 100;

// An error quotes the saved line, and with it this comment. Of the file's name it keeps what cannot end the comment.
std::string origin_of(const Site* site) {
  if (!site || site->source->library || site->source->name.starts_with("code/")) return "";
  std::string file = site->source->name.substr(site->source->name.find_last_of('/') + 1);
  const auto is_odd = [](char letter) { return letter <= ' ' || letter > '~' || letter == '#' || letter == '\\'; };
  std::ranges::replace_if(file, is_odd, '_');
  return format("  # line {} of {}", site->line(), file);
}

}  // namespace

Listing& Listing::open(std::string header) {
  add(std::move(header), std::make_unique<Listing>());
  return *entries_.back().body;
}

void Listing::take(Listing& other) {
  for (Entry& entry : other.entries_) entries_.push_back(std::move(entry));
  other.entries_.clear();
}

void Listing::drop_last_if(std::string_view statement) {
  if (!entries_.empty() && entries_.back().line == statement) entries_.pop_back();
}

std::string Listing::text(int depth, std::vector<Ref<const Site>>* sites) const {
  if (depth > kDeepest) obstruct("its branches nest too deeply");
  const std::string indent(2 * depth, ' ');
  std::string text = entries_.empty() ? indent + "pass\n" : "";
  if (sites && entries_.empty()) sites->emplace_back();
  for (const auto& [line, body, site] : entries_) {
    if (line == "else:" && body->entries_.empty()) continue;
    if (sites) sites->push_back(site);
    text.append(indent)
        .append(line)
        .append(sites ? "" : origin_of(site.get()))
        .append("\n")
        .append(body ? body->text(depth + 1, sites) : "");
  }
  return text;
}

}  // namespace rl
