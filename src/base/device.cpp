#include "base/device.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace rl {
namespace {

constexpr std::string_view kDeviceNames[] = {"cpu", "cuda", "meta", "mps", "xpu", "xla", "hpu", "ipu", "mtia", "npu"};

}  // namespace

std::string to_text(Device device) {
  const std::string type(kDeviceNames[static_cast<int>(without_index(device))]);
  return index_of(device) >= 0 ? format("{}:{}", type, index_of(device)) : type;
}

Device device_named(std::string_view name) {
  const size_t colon = name.find(':');
  const auto* known = std::ranges::find(kDeviceNames, name.substr(0, colon));
  int index = -1;
  const bool has_bad_index = colon != std::string_view::npos &&
                             (std::from_chars(name.begin() + colon + 1, name.end(), index).ptr != name.end() ||
                              index < 0 || index > kMaxDeviceIndex);
  if (known == std::end(kDeviceNames) || has_bad_index) fail("'{}' is not a known device", name);
  return with_index(static_cast<Device>(known - std::begin(kDeviceNames)), index);
}

}  // namespace rl
