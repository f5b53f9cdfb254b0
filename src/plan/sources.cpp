#include "plan/sources.h"

#include <map>

#include "base/text.h"
#include "plan/memory.h"

namespace rl {

Sources::Source Sources::of_leaf(const Node& leaf) {
  if (leaf.prim == Prim::Scalar) return {Source::Kind::Scalar, leaf.get<Fill>().argument};
  const InputRange& input = leaf.input();
  if (input.argument != kNoNode) return {Source::Kind::Input, input.argument};
  if (input.folded >= 0) return {Source::Kind::Constant, input.folded};
  return {Source::Kind::Slot, static_cast<int64_t>(input.slot), input.first * size_of(leaf.dtype)};
}

Sources::Sources(const Graph& graph, const std::vector<Home>& homes, std::span<LaunchOperands* const> launches) {
  std::vector<int> last_step(graph.size());
  std::map<int64_t, Lifetime> spares;  // by slot
  for (int step = 0; step < std::ssize(launches); ++step) {
    for (const LaunchOperands::Patch& patch : launches[step]->patches) {
      last_step[patch.node] = step;
      if (!graph.is_spare(patch.node)) continue;
      const Node& input = graph[patch.node];
      Lifetime& spare = spares[static_cast<int64_t>(input.input().slot)];
      spare = {input.input().is_whole ? input.bytes() : spare.bytes, 0, step};
    }
  }

  std::vector<int> source_of(graph.size(), -1);
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    source_of[homes[graph.outputs[i]].buffer] = static_cast<int>(sources_.size());
    sources_.push_back({Source::Kind::Output, static_cast<int64_t>(i)});
  }
  std::vector<Lifetime> lifetimes;
  for (int step = 0; step < std::ssize(launches); ++step) {
    for (const auto& [read, written] : launches[step]->overwritable) {
      const int source = source_of[read];
      if (source_of[written] >= 0 || source < 0 || sources_[source].kind != Source::Kind::Arena) continue;
      if (last_step[read] != step || graph[written].prim == Prim::Input) continue;
      last_step[read] = -1;
      source_of[written] = source;
      lifetimes[sources_[source].index].last = last_step[written];
    }
    for (LaunchOperands::Patch& patch : launches[step]->patches) {
      const Node& node = graph[patch.node];
      if (source_of[patch.node] < 0) {
        const bool is_leaf = node.prim == Prim::Scalar || node.prim == Prim::Input;
        source_of[patch.node] = static_cast<int>(sources_.size());
        sources_.push_back(is_leaf ? of_leaf(node) : Source{Source::Kind::Arena, std::ssize(lifetimes)});
        if (!is_leaf) lifetimes.push_back({node.bytes(), step, last_step[patch.node]});
      }
      patch.node = source_of[patch.node];
    }
  }

  std::vector<Lifetime> donors;
  std::vector<int64_t> donor_slots;
  for (const auto& [slot, spare] : spares) {
    donors.push_back(spare);
    donor_slots.push_back(slot);
  }
  const Arena arena = plan_memory(lifetimes, donors);
  arena_bytes_ = arena.bytes;
  for (Source& source : sources_) {
    if (source.kind != Source::Kind::Arena) continue;
    const auto [donor, offset] = arena.places[source.index];
    source =
        donor < 0 ? Source{Source::Kind::Arena, 0, offset} : Source{Source::Kind::Slot, donor_slots[donor], offset};
  }
}

std::string Sources::to_text() const {
  constexpr const char* kKinds[] = {"arena", "output", "slot", "input", "scalar", "constant"};
  std::string text = format("arena bytes={}\n", arena_bytes_);
  for (size_t i = 0; i < sources_.size(); ++i) {
    const auto& [kind, index, offset] = sources_[i];
    text += format("${} = {} {} offset={}\n", i, kKinds[static_cast<int>(kind)],
                   kind == Source::Kind::Constant ? 0 : index, offset);
  }
  return text;
}

void Sources::resolve(const Job& job, std::span<std::byte* const> constants, const std::byte* arena,
                      std::span<int64_t> values) const {
  const auto address = [](const std::byte* pointer) { return reinterpret_cast<int64_t>(pointer); };
  std::ranges::transform(sources_, values.begin(), [&](const Source& source) {
    switch (source.kind) {
      case Source::Kind::Arena: return address(arena) + source.offset;
      case Source::Kind::Output: return address(job.outputs[source.index]);
      case Source::Kind::Slot: return address(job.slots[source.index]) + source.offset;
      case Source::Kind::Input: return address(job.address_of(job.graph.nodes[source.index]));
      case Source::Kind::Scalar: return job.graph.nodes[source.index].get<Fill>().bits;
      default: return address(constants[source.index]);
    }
  });
}

}  // namespace rl
