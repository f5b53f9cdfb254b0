#include "api/access.h"

#include "api/engine.h"
#include "vm/entry.h"

namespace rushlight {

const char* version() { return RUSHLIGHT_VERSION; }

Error::Error(const std::string& type, const std::string& report) : std::runtime_error(report), type_(type) {}

rl::Value detail::run_on_engine(const std::function<rl::Value()>& body) {
  return guarded([&] { return rl::run_call({.mode = {.executor = &rl::engine()}}, body); });
}

std::vector<rl::Value> detail::unwrap_all(const std::vector<Value>& values) {
  std::vector<rl::Value> unwrapped;
  unwrapped.reserve(values.size());
  for (const Value& value : values) unwrapped.push_back(Access::unwrap(value));
  return unwrapped;
}

}  // namespace rushlight
