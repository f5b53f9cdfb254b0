#include "graph/partition.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace rl {
namespace {

void find_host_ranges(DevicePart& part, std::span<Storage* const> slots) {
  std::map<size_t, HostRange> ranges;
  for (Node& node : part.graph.nodes) {
    if (node.prim != Prim::Input) continue;
    auto& input = std::get<InputRange>(node.attributes);
    const Device device = slots[input.slot]->device;
    if (device == part.device) continue;
    if (is_gpu(device)) fail("expected all tensors to be on the same device, but found {} and {}", device, part.device);
    // It is copied for each run, so no plan may keep its address.
    input.constant_id = 0;
    const int64_t begin = input.first * size_of(node.dtype);
    HostRange& range = ranges.try_emplace(input.slot, input.slot, begin, begin).first->second;
    range = {input.slot, std::min(range.begin, begin), std::max(range.end, begin + node.bytes())};
  }
  for (const auto& [slot, range] : ranges) part.graph.host_ranges.push_back(range);
}

}  // namespace

std::vector<DevicePart> partition(const Graph& graph, std::span<Storage* const> slots,
                                  std::span<Storage* const> results) {
  std::map<Device, DevicePart, std::greater<>> by_device;
  const auto part_for = [&](Device device) -> DevicePart& {
    return by_device.try_emplace(device, device, Graph()).first->second;
  };
  for (size_t i = 0; i < results.size(); ++i) {
    DevicePart& part = part_for(results[i]->device);
    part.graph.outputs.push_back(graph.outputs[i]);
    part.results.push_back(results[i]);
  }
  for (const NodeId write : graph.writes) {
    part_for(slots[graph[graph.start_of_chain(write)].input().slot]->device).graph.writes.push_back(write);
  }
  std::vector<DevicePart> parts;
  for (auto& [device, part] : by_device) {
    part.graph.nodes = graph.nodes;
    part.former = part.graph.remove_dead_nodes();
    find_host_ranges(part, slots);
    parts.push_back(std::move(part));
  }
  return parts;
}

}  // namespace rl
