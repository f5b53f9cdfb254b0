#include "export/listing.h"

#include "export/script_types.h"

namespace rl {
namespace {

// Parsers recurse over suites.
constexpr int kDeepest = 100;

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
    text.append(indent).append(line).append("\n").append(body ? body->text(depth + 1, sites) : "");
  }
  return text;
}

}  // namespace rl
