// Finds runs of kernels in which each hands a large array to the next one alone, such as attention's scores, softmax
// and product with the values. Where slicing.h expects a gain, such a run becomes one pipeline.
#include "backends/cpu/chains.h"

#include "backends/cpu/slicing.h"

namespace rl {
namespace {

class Chainer {
 public:
  Chainer(const Graph& graph, const Fusion& fusion, const Target& target, int threads)
      : graph_(graph), target_(target), threads_(threads), users_(graph.size()), fills_(graph.size()) {
    schedules_.reserve(fusion.groups.size());
    for (const Group& group : fusion.groups) {
      const auto step = static_cast<int>(schedules_.size());
      const auto use = [&](NodeId buffer) {
        if (buffer != kNoNode && !users_[buffer].contains(step)) users_[buffer].push_back(step);
      };
      schedules_.push_back(make_schedule(graph, fusion.homes, group, target));
      if (group.is_fill()) {
        fills_[group.position].push_back(step);
        continue;
      }
      for (const Schedule::Place& place : schedules_.back().places) use(place.buffer);
      if (!group.is_opaque()) continue;
      use(fusion.homes[group.position].buffer);
      for (const NodeId operand : graph[group.position].operands) use(fusion.homes[graph.base_of(operand)].buffer);
    }
    for (const NodeId id : graph.outputs) users_[fusion.homes[id].buffer].clear();
  }

  std::vector<Chain> run() {
    std::vector<Chain> chains(schedules_.size());  // by their last steps
    is_taken_.resize(schedules_.size());
    for (int step = 0; step < std::ssize(schedules_); ++step) {
      if (is_taken_[step]) continue;
      Chain chain = best_from(step);
      for (const int member : chain.groups) is_taken_[member] = true;
      for (const int fill : chain.groups.size() > 1 ? fills_[stored_by(step)] : NodeIds()) chains[fill] = {};
      chains[chain.groups.back()] = std::move(chain);
    }
    std::erase_if(chains, [](const Chain& chain) { return chain.groups.empty(); });
    return chains;
  }

 private:
  NodeId stored_by(int step) const { return schedules_[step].places[schedules_[step].kernel.stores[0].access].buffer; }
  bool fills_pad(int step) const { return graph_[stored_by(step)].prim == Prim::Pad; }

  bool can_be_stage(int step) const {
    const Schedule& schedule = schedules_[step];
    return !is_taken_[step] && !schedule.places.empty() && !writes_input(schedule) &&
           !schedule.kernel.is<ScatterForm>() && !schedule.kernel.is<AttentionForm>() &&
           schedule.kernel.scalar_argument(static_cast<int>(schedule.scalars.size())) <= Pipeline::kMostArguments;
  }

  // Several Inputs may be windows on one slot.
  bool writes_input(const Schedule& schedule) const {
    return std::ranges::any_of(schedule.kernel.stores, [&](const Kernel::Store& store) {
      return graph_[schedule.places[store.access].buffer].prim == Prim::Input;
    });
  }

  // The Winograd transform that ends a convolution reads the same patches as the one that starts it, if it does a tile
  // directly.
  bool reads_patches_again(int step, NodeId buffer) const {
    const Schedule& schedule = schedules_[step];
    return schedule.kernel.checks_tiles() && schedule.places[schedule.places.size() - 2].buffer == buffer &&
           std::ranges::count(schedule.places, buffer, &Schedule::Place::buffer) == 1;
  }

  // The one step that reads all that this one stores, or -1. A band of a padded image may be read again as well.
  int follower_of(int step) const {
    const Schedule& schedule = schedules_[step];
    if (schedule.kernel.stores.size() != 1) return -1;
    const NodeId buffer = stored_by(step);
    const NodeIds& users = users_[buffer];
    const bool has_one_reader =
        users.size() == 2 || (users.size() == 3 && fills_pad(step) && reads_patches_again(users[2], buffer));
    const bool is_link = has_one_reader && users[0] == step && graph_[buffer].bytes() >= costs_.least_link_bytes;
    return is_link && users[1] - step <= costs_.farthest_move && can_be_stage(users[1]) ? users[1] : -1;
  }

  // A chain runs where its last step did, so nothing up to there may write what the earlier ones use.
  bool can_wait_for(const std::vector<int>& members, int last) const {
    for (const int member : members) {
      for (int step = member + 1; step <= last; ++step) {
        const Schedule& later = schedules_[step];
        if (later.places.empty() || writes_input(later) || is_taken_[step]) return false;
        for (const Kernel::Store& store : later.kernel.stores) {
          if (std::ranges::count(schedules_[member].places, later.places[store.access].buffer,
                                 &Schedule::Place::buffer) > 0) {
            return false;
          }
        }
      }
    }
    return true;
  }

  Chain best_from(int first) {
    if (schedules_[first].places.empty()) return {{first}, {}};
    if (follower_of(first) < 0) return {{first}, make_launch(graph_, schedules_[first], target_, threads_)};
    std::vector<int> members{first};
    std::vector<const Schedule*> chain{&schedules_[first]};
    while (can_be_stage(first) && members.size() < costs_.longest_chain) {
      const int next = follower_of(members.back());
      if (next < 0 || !can_wait_for(members, next)) break;
      // A Pad can only be a chain's first link, so a step that fills a large one is left to start its own.
      const bool starts_own = fills_pad(next) && follower_of(next) >= 0 &&
                              graph_[stored_by(next)].bytes() > graph_[stored_by(members.back())].bytes();
      if (starts_own || (members.size() > 1 && fills_pad(members.back()))) break;
      members.push_back(next);
      chain.push_back(&schedules_[next]);
    }
    std::optional<Slicing> best;
    size_t length = 1;
    // What the first step stores exists only inside the pipeline, so that must reach its last reader.
    const size_t shortest =
        members.size() == 1 ? 2 : std::ranges::find(members, users_[stored_by(first)].back()) - members.begin() + 1;
    for (size_t count = shortest; count <= chain.size(); ++count) {
      std::optional<Slicing> slicing = best_slicing(graph_, std::span(chain).first(count), target_, threads_);
      if (!slicing || (best && best->gain >= slicing->gain)) continue;
      best = std::move(slicing);
      length = count;
    }
    // The rest may do better without the first step.
    const std::optional<Slicing> rest =
        best && chain.size() > 2 ? best_slicing(graph_, std::span(chain).subspan(1), target_, threads_) : std::nullopt;
    if (!best || (rest && rest->gain > best->gain)) {
      return {{first}, make_launch(graph_, schedules_[first], target_, threads_)};
    }
    members.resize(length);
    return {members, make_pipeline(graph_, std::span(chain).first(length), *best, target_, threads_)};
  }

  const Graph& graph_;
  const Target& target_;
  const CostModel& costs_ = target_.costs;
  int threads_;
  std::vector<Schedule> schedules_;  // with no places for a library step
  std::vector<NodeIds> users_;       // the steps that touch each buffer
  std::vector<NodeIds> fills_;       // apart from those that fill a Pad
  std::vector<bool> is_taken_;
};

}  // namespace

std::vector<Chain> make_chains(const Graph& graph, const Fusion& fusion, const Target& target, int threads) {
  return Chainer(graph, fusion, target, threads).run();
}

}  // namespace rl
