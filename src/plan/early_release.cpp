#include "plan/early_release.h"

#include <map>
#include <utility>

namespace rl {
namespace {

class Orderer {
 public:
  Orderer(const Graph& graph, const Fusion& fusion)
      : graph_(graph), homes_(fusion.homes), buffers_(graph.size()), steps_(fusion.groups.size()) {
    for (size_t step = 0; step < steps_.size(); ++step) link(static_cast<int>(step), fusion.groups[step]);
    for (const NodeId id : graph.outputs) ++buffers_[buffer_of(id)].readers_left;
  }

  std::vector<int> run(int64_t least_saving) {
    for (int step = 0; step < std::ssize(steps_); ++step) {
      if (!steps_[step].is_done) take(step);
      while (!candidates_.empty()) {
        const int candidate = candidates_.back();
        candidates_.pop_back();
        const Step& next = steps_[candidate];
        if (!next.is_done && next.waits_for == 0 && saving_of(next) >= least_saving) take(candidate);
      }
    }
    return std::move(order_);
  }

 private:
  struct BufferState {
    int last_writer = -1;
    RecycledVector<int> readers;  // all of them
    size_t readers_before_write = 0;
    int readers_left = 0;
    bool exists = false;
  };
  struct Step {
    NodeIds reads;
    NodeIds writes;
    RecycledVector<int> followers;
    int waits_for = 0;
    bool is_done = false;
  };

  // Several Inputs may be windows on one slot.
  NodeId buffer_of(NodeId id) {
    const NodeId buffer = homes_[id].buffer;
    const Node& node = graph_[buffer];
    if (node.prim != Prim::Input) return buffer;
    const NodeId first =
        node.is_varying_input() ? slot_buffers_.try_emplace(node.input().slot, buffer).first->second : buffer;
    buffers_[first].exists = true;
    return first;
  }

  void follow(int earlier, int step) {
    if (earlier < 0 || earlier == step) return;
    steps_[earlier].followers.push_back(step);
    ++steps_[step].waits_for;
  }

  void link(int index, const Group& group) {
    Step& step = steps_[index];
    const auto note = [&](NodeIds& list, NodeId id) {
      if (homes_[id].buffer != kNoNode && !list.contains(buffer_of(id))) list.push_back(buffer_of(id));
    };
    for (const Group::Item& item : group.items) {
      if (!item.computed) note(step.reads, item.node);
    }
    for (const Group::Store& store : group.stores) note(step.writes, store.place.buffer);
    if (group.is_opaque()) {
      for (const NodeId operand : graph_[group.position].operands) note(step.reads, graph_.base_of(operand));
      note(step.writes, group.position);
    }
    for (const NodeId id : step.reads) {
      follow(buffers_[id].last_writer, index);
      buffers_[id].readers.push_back(index);
      ++buffers_[id].readers_left;
    }
    for (const NodeId id : step.writes) {
      BufferState& buffer = buffers_[id];
      follow(std::exchange(buffer.last_writer, index), index);
      while (buffer.readers_before_write < buffer.readers.size()) {
        follow(buffer.readers[buffer.readers_before_write++], index);
      }
    }
  }

  int64_t saving_of(const Step& step) const {
    int64_t bytes = 0;
    for (const NodeId id : step.reads) {
      const bool stays = graph_[id].prim == Prim::Input && !graph_.is_spare(id);
      if (buffers_[id].readers_left == 1 && !stays && !step.writes.contains(id)) bytes += graph_[id].bytes();
    }
    for (const NodeId id : step.writes) bytes -= buffers_[id].exists ? 0 : graph_[id].bytes();
    return bytes;
  }

  void take(int index) {
    Step& step = steps_[index];
    step.is_done = true;
    order_.push_back(index);
    for (const NodeId id : step.writes) buffers_[id].exists = true;
    for (const NodeId id : step.reads) {
      BufferState& buffer = buffers_[id];
      if (--buffer.readers_left == 1) {
        candidates_.insert(candidates_.end(), buffer.readers.begin(), buffer.readers.end());
      }
    }
    for (const int follower : step.followers) {
      if (--steps_[follower].waits_for == 0) candidates_.push_back(follower);
    }
  }

  const Graph& graph_;
  const std::vector<Home>& homes_;
  std::vector<BufferState> buffers_;
  std::map<size_t, NodeId> slot_buffers_;
  std::vector<Step> steps_;
  std::vector<int> candidates_;
  std::vector<int> order_;
};

}  // namespace

void hasten_releases(const Graph& graph, const PlanCosts& costs, Fusion& fusion) {
  const auto is_large = [&](const Node& node) { return 4 * node.bytes() >= costs.least_early_saving; };
  if (std::ranges::none_of(graph.nodes, is_large)) return;
  std::vector<Group> ordered;
  ordered.reserve(fusion.groups.size());
  for (const int step : Orderer(graph, fusion).run(costs.least_early_saving)) {
    ordered.push_back(std::move(fusion.groups[step]));
  }
  fusion.groups = std::move(ordered);
}

}  // namespace rl
