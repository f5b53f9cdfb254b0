#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace rl {

// Where memory lives. The low byte is the type. The high byte is one more than the index, or 0 if there is none.
// Memory itself is on Cpu, or on a GPU with an index.
enum class Device : uint16_t { Cpu, Cuda, Meta, Mps };

inline constexpr int kMaxDeviceIndex = 127;

constexpr Device without_index(Device device) { return static_cast<Device>(static_cast<int>(device) & 0xFF); }
// -1 if there is none.
constexpr int index_of(Device device) { return (static_cast<int>(device) >> 8) - 1; }
constexpr Device with_index(Device type, int index) {
  return static_cast<Device>(static_cast<int>(type) | (index + 1) << 8);
}
constexpr bool is_gpu(Device device) { return without_index(device) == Device::Cuda; }

// Such as "cuda:1".
std::string to_text(Device device);
Device device_named(std::string_view name);

}  // namespace rl
