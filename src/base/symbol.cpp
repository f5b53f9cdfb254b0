#include "base/symbol.h"

#include <mutex>
#include <unordered_map>

namespace rl {
namespace {

constexpr int64_t kPermanentBytes = 2 << 20;
// That a name takes beside its text.
constexpr int64_t kOverheadBytes = 128;

struct Entry final : RefCounted {
  Entry(std::string_view text, bool is_counted) : text(text), is_counted(is_counted) {}
  ~Entry() override;

  std::string text;
  bool is_counted;
  bool is_pinned = false;  // by a reference that is never released
};

struct Table {
  std::recursive_mutex mutex;
  std::unordered_map<std::string_view, Entry*> entries;
  int64_t permanent_bytes = 0;
};

Table& table() {
  static auto& instance = *new Table;
  return instance;
}

// Another entry may have taken its place since its count fell to zero.
Entry::~Entry() {
  const std::lock_guard lock(table().mutex);
  const auto place = table().entries.find(text);
  if (place != table().entries.end() && place->second == this) table().entries.erase(place);
}

// A counted entry comes with a reference.
Entry& intern(std::string_view text, bool pins) {
  auto& [mutex, entries, permanent_bytes] = table();
  const std::lock_guard lock(mutex);
  if (const auto place = entries.find(text); place != entries.end()) {
    Entry& known = *place->second;
    if (!known.is_counted) return known;
    if (known.retain_if_alive()) {
      if (pins && !std::exchange(known.is_pinned, true)) known.retain();
      return known;
    }
    entries.erase(place);
  }
  const int64_t bytes = std::ssize(text) + kOverheadBytes;
  Ref<Entry> entry = make_ref<Entry>(text, !pins && permanent_bytes + bytes > kPermanentBytes);
  entries.emplace(entry->text, entry.get());
  if (!entry->is_counted) permanent_bytes += bytes;
  return *entry.detach();
}

uintptr_t bits_of(const Entry& entry) {
  return reinterpret_cast<uintptr_t>(static_cast<const RefCounted*>(&entry)) | static_cast<uintptr_t>(entry.is_counted);
}

}  // namespace

Symbol::Symbol(std::string_view text) : bits_(text.empty() ? 0 : bits_of(intern(text, /*pins=*/false))) {}

Symbol::Symbol(const char* text) : bits_(*text == 0 ? 0 : bits_of(intern(text, /*pins=*/true))) {}

const std::string& Symbol::text() const {
  static const std::string none;
  return bits_ != 0 ? static_cast<const Entry*>(entry())->text : none;
}

}  // namespace rl
