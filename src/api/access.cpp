#include "api/access.h"

namespace rushlight {

const char* version() { return RUSHLIGHT_VERSION; }

Error::Error(const std::string& type, const std::string& report) : std::runtime_error(report), type_(type) {}

rl::Instance* detail::module_in(const rl::Value& value) {
  auto* instance = value.object_as<rl::Instance>();
  return instance && instance->own_class().declared.is_module ? instance : nullptr;
}

rl::Instance& detail::own_module(const rl::Value& value) {
  rl::Instance* module = module_in(value);
  if (!module) rl::fail_as(rl::kTypeError, "expected a module, but got a '{}'", rl::type_name(value));
  return *module;
}

std::vector<rl::Value> detail::unwrap_all(const std::vector<Value>& values) {
  std::vector<rl::Value> unwrapped;
  unwrapped.reserve(values.size());
  for (const Value& value : values) unwrapped.push_back(Access::unwrap(value));
  return unwrapped;
}

}  // namespace rushlight
