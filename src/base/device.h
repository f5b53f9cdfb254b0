#pragma once

#include <cstdint>

namespace rl {

// Where memory lives. The low byte is the type. The high byte is one more than the index, or 0 if there is none.
enum class Device : uint16_t { Cpu, Cuda, Meta, Mps };

}  // namespace rl
