#include "base/symbol.h"

#include <mutex>
#include <unordered_set>

namespace rl {

Symbol::Symbol(std::string_view text) {
  static auto& names = *new std::unordered_set<std::string>;
  static std::mutex mutex;
  if (text.empty()) return;
  const std::lock_guard lock(mutex);
  text_ = &*names.insert(std::string(text)).first;
}

const std::string& Symbol::text() const {
  static const std::string none;
  return text_ ? *text_ : none;
}

}  // namespace rl
