#pragma once

#include "runtime/operator_traits.h"
#include "runtime/schema.h"

// Which device an operator runs on. No operator needs to know: it runs in a DeviceScope, and whatever it still makes
// elsewhere is moved afterwards. With x on a GPU:
//
//   x.new_zeros(3), x * torch.tensor(2.0)    run there; a CPU tensor with no dimensions counts as a number
//   torch.zeros(3), x.to(device="cpu")       an argument `device` decides; without it, a first argument that is a
//   tensor x + torch.zeros(3)                       is refused
namespace rl {

// The place of the argument that says where the results go, or -1.
int find_device_argument(const Schema& schema);

// `arguments` are in the schema's order. `wanted` is the value of the argument `device`, if it has one.
Device choose_device(const Schema& schema, Traits traits, std::span<const Value* const> arguments,
                     std::span<const Value> rest, const Value* wanted);

// The value, with its tensors on the device, apart from views of an operator's arguments.
Value placed_on(Device device, const Value& value, std::span<const Value* const> arguments = {},
                std::span<const Value> rest = {});

// The GPU of the first tensor that is on one, among the values and the sequences in them. Otherwise the CPU.
Device find_gpu(std::span<const Value> values);

}  // namespace rl
