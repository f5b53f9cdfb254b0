#include "plan/stages.h"

#include <bit>

#include "base/inlining.h"
#include "base/words.h"
#include "graph/staging.h"
#include "plan/plan.h"

namespace rl {
namespace {

// Two sizes may be all that a program has.
constexpr int kFirstStagedSighting = 3;
constexpr size_t kMostHistories = 64;
constexpr size_t kRoomForInputs = 24;

// Leaves out what a plan takes as arguments.
RL_FLATTEN uint64_t hash_of_sizes(const Node& node) {
  uint64_t hash = 0;
  const auto add = [&](int64_t word) { hash = (std::rotl(hash, 23) + word) * 0x9E3779B97F4A7C15; };
  for_each_word(node.shape, add);
  if (node.prim != Prim::Scalar && !node.is_varying_input()) for_each_word(node.attributes, add);
  return hash;
}

Digest structure_of(const Graph& graph) {
  std::vector<int64_t> words(graph.outputs.begin(), graph.outputs.end());
  words.reserve(4 * graph.nodes.size());
  words.insert(words.end(), graph.writes.begin(), graph.writes.end());
  for (const Node& node : graph.nodes) {
    words.push_back(-1 - static_cast<int64_t>(node.prim));
    words.insert(words.end(), node.operands.begin(), node.operands.end());
    if (node.prim == Prim::Input) words.push_back(node.input().constant_id);
  }
  return digest_of(words);
}

struct Stage {
  Graph graph;
  std::vector<size_t> slots;    // for each of its own, the array that it is
  std::vector<size_t> outputs;  // likewise
  std::shared_ptr<const void> plan = nullptr;
};

// Its arrays are the job's slots, then the job's outputs, then what the stages hand on.
struct Stages final : Runnable {
  struct Handed {
    int64_t bytes;
    size_t last_stage;
  };

  bool is_current(const Job& job) const override {
    return std::ranges::all_of(stages, [&](const Stage& stage) {
      return stage.plan && static_cast<const Runnable*>(stage.plan.get())->is_current(job);
    });
  }

  void run(const Job& job) const override {
    run_each(job, [&](size_t index, Job& part) { static_cast<const Runnable*>(stages[index].plan.get())->run(part); });
  }

  void run_each(const Job& job, const std::function<void(size_t index, Job& part)>& run_stage) const {
    std::vector<std::byte*> arrays = job.slots;
    arrays.insert(arrays.end(), job.outputs.begin(), job.outputs.end());
    const size_t given = arrays.size();
    arrays.resize(given + handed.size());
    std::vector<Ref<Buffer>> buffers(handed.size());
    for (size_t index = 0; index < stages.size(); ++index) {
      const Stage& stage = stages[index];
      Job part{.graph = stage.graph, .options = job.options, .queue = job.queue};
      if (job.has_written && !*job.has_written) part.has_written = job.has_written;
      for (const size_t array : stage.outputs) {
        if (array >= given) {
          arrays[array] =
              (buffers[array - given] = backend->allocate_between_stages(handed[array - given].bytes))->data();
        }
        part.outputs.push_back(arrays[array]);
      }
      for (const size_t array : stage.slots) {
        part.slots.push_back(arrays[array]);
        part.constant_lives.push_back(array < job.slots.size() ? job.constant_lives[array] : nullptr);
      }
      run_stage(index, part);
      for (const size_t array : stage.slots) {
        if (array >= given && handed[array - given].last_stage == index) buffers[array - given] = nullptr;
      }
    }
  }

  Backend* backend = nullptr;
  std::vector<Stage> stages;
  std::vector<Handed> handed;
};

// The nodes keep their order, so no read moves past a write.
class Cutter {
 public:
  Cutter(const Job& job, std::vector<bool> varies)
      : graph_(job.graph),
        slot_count_(job.slots.size()),
        varies_(std::move(varies)),
        facts_(graph_.size()),
        own_slots_(slot_count_ + graph_.outputs.size()) {
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      facts_[graph_.outputs[i]].array = static_cast<int>(slot_count_ + i);
    }
    for (NodeId id = 0; id < graph_.size(); ++id) classify(id);
  }

  // Null if that would not pay.
  std::shared_ptr<Stages> run(const PlanCosts& costs) {
    const int64_t varying = assign_stages();
    if (varying * costs.nodes_per_varying_one > graph_.size()) return nullptr;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (facts_[id].is_free) continue;
      if (made_->stages.empty() || facts_[id].stage != stage_) begin_stage(facts_[id].stage);
      add(id);
    }
    return made_;
  }

 private:
  struct Facts {
    bool is_fixed = false;  // it follows from weights and fills alone
    bool is_free = false;   // each stage that needs it has it again
    bool is_read_later = false;
    bool is_replaced = false;  // by a later write in its own stage
    int stage = -1;
    int written_slot = -1;
    int array = -1;
    int copied_in = -1;  // the stage in which `copy` stands for it
    NodeId copy = kNoNode;
  };
  struct OwnSlot {
    int stage = -1;
    size_t slot = 0;
  };

  // Such as the row for one position. It is taken as an ordinary input, whose start is an argument.
  bool is_moving_window(NodeId id) const { return graph_[id].is_constant_input() && varies_[id]; }

  void classify(NodeId id) {
    const Node& node = graph_[id];
    Facts& facts = facts_[id];
    const auto is_fixed = [&](NodeId operand) { return facts_[operand].is_fixed; };
    const auto has_weight = [&](NodeId operand) { return weighted_[operand]; };
    facts.is_fixed = !is_update(node.prim) && !node.is_varying_input() && !is_moving_window(id) &&
                     std::ranges::all_of(node.operands, is_fixed);
    weighted_.push_back(node.is_constant_input() || std::ranges::any_of(node.operands, has_weight));
    facts.is_free =
        facts.array < 0 && (node.operands.empty() || node.prim == Prim::View || (facts.is_fixed && weighted_[id]));
    if (!is_update(node.prim)) return;
    const Node& base = graph_[node.operands[0]];
    facts.written_slot =
        base.is_varying_input() ? static_cast<int>(base.input().slot) : facts_[node.operands[0]].written_slot;
  }

  // Between two products that stay the same, one stage reaches from the first node that varies to the last. Gives the
  // number of nodes in such stages.
  int64_t assign_stages() {
    std::vector<std::pair<NodeId, NodeId>> runs;
    bool is_open = false;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      const auto varies = [&](NodeId operand) {
        return facts_[operand].is_free && varies_[operand] && !is_moving_window(operand);
      };
      if (std::ranges::any_of(node.operands, varies)) varies_[id] = true;
      if (facts_[id].is_free) continue;
      if (!varies_[id]) {
        is_open &= node.prim != Prim::MatMul && node.prim != Prim::Conv;
      } else if (std::exchange(is_open, true)) {
        runs.back().second = id;
      } else {
        runs.emplace_back(id, id);
      }
    }
    int64_t varying = runs.empty() ? graph_.size() : 0;
    sizes_.resize(2 * runs.size() + 1);
    auto run = runs.begin();
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (run != runs.end() && id > run->second) ++run;
      const bool is_inside = run != runs.end() && id >= run->first;
      varying += is_inside;
      const int stage = static_cast<int>(2 * (run - runs.begin())) + is_inside;
      ++sizes_[stage];
      if (facts_[id].is_free) continue;
      facts_[id].stage = stage;
      for (const NodeId operand : graph_[id].operands) {
        Facts& base = facts_[graph_.base_of(operand)];
        base.is_read_later |= base.stage != stage;
      }
      if (is_update(graph_[id].prim)) {
        facts_[graph_[id].operands[0]].is_replaced = facts_[graph_[id].operands[0]].stage == stage;
      }
    }
    return varying;
  }

  void begin_stage(int number) {
    stage_ = number;
    made_->stages.emplace_back().graph.nodes.reserve(sizes_[number] + kRoomForInputs);
  }

  NodeId append(Node node) {
    std::vector<Node>& nodes = made_->stages.back().graph.nodes;
    nodes.push_back(std::move(node));
    return static_cast<NodeId>(nodes.size()) - 1;
  }

  size_t slot_for(size_t array) {
    OwnSlot& own = own_slots_[array];
    std::vector<size_t>& slots = made_->stages.back().slots;
    if (own.stage != stage_) {
      own = {stage_, slots.size()};
      slots.push_back(array);
    }
    return own.slot;
  }

  // What stands for the node in the present stage.
  NodeId copy_of(NodeId id) {
    Facts& facts = facts_[id];
    if (facts.copied_in == stage_) return facts.copy;
    const Node& node = graph_[id];
    facts.copied_in = stage_;
    if (facts.is_free || facts.stage == stage_) return facts.copy = append(with_copies(id));
    const size_t array = facts.written_slot >= 0 ? facts.written_slot : facts.array;
    const size_t given = slot_count_ + graph_.outputs.size();
    if (array >= given) made_->handed[array - given].last_stage = made_->stages.size() - 1;
    return facts.copy =
               append({Prim::Input, node.dtype, node.shape, {}, InputRange{.slot = slot_for(array), .is_whole = true}});
  }

  Node with_copies(NodeId id) {
    Node node = graph_[id];
    if (auto* input = std::get_if<InputRange>(&node.attributes)) {
      input->slot = slot_for(input->slot);
      if (varies_[id]) input->constant_id = 0;
    }
    for (NodeId& operand : node.operands) operand = copy_of(operand);
    // Only a slot of the whole job is written in place.
    const Graph& part = made_->stages.back().graph;
    if (is_update(node.prim) && facts_[id].written_slot < 0 && part[node.operands[0]].is_varying_input()) {
      node.operands[0] = append({Prim::Copy, node.dtype, node.shape, {node.operands[0]}});
    }
    return node;
  }

  void add(NodeId id) {
    const NodeId copy = copy_of(id);
    Facts& facts = facts_[id];
    Stage& stage = made_->stages.back();
    if (facts.written_slot >= 0) {
      if (!facts.is_replaced) stage.graph.writes.push_back(copy);
      return;
    }
    if (facts.array < 0 && !facts.is_read_later) return;
    if (facts.array < 0) {
      facts.array = static_cast<int>(own_slots_.size());
      own_slots_.emplace_back();
      made_->handed.push_back({graph_[id].bytes(), 0});
    }
    stage.graph.outputs.push_back(copy);
    stage.outputs.push_back(facts.array);
  }

  const Graph& graph_;
  size_t slot_count_;
  std::vector<bool> varies_;
  std::vector<bool> weighted_;  // whether a weight goes into the node
  std::vector<Facts> facts_;
  std::vector<size_t> sizes_;       // of the stages, roughly
  std::vector<OwnSlot> own_slots_;  // by array
  std::shared_ptr<Stages> made_ = std::make_shared<Stages>();
  int stage_ = -1;
};

}  // namespace

std::vector<bool> Stager::find_varying(const Graph& graph) {
  const Digest structure = structure_of(graph);
  const std::lock_guard lock(mutex_);
  if (histories_.size() >= kMostHistories && !histories_.contains(structure)) histories_.clear();
  History& history = histories_[structure];
  history.varies.resize(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const uint64_t hash = hash_of_sizes(graph[id]);
    if (history.sightings == 0) history.hashes.push_back(hash);
    if (hash != history.hashes[id]) history.varies[id] = true;
  }
  history.sightings = std::min(history.sightings + 1, kFirstStagedSighting);
  return history.sightings == kFirstStagedSighting ? history.varies : std::vector<bool>();
}

bool Stager::run(const Job& job, const PlanCosts& costs) {
  if (job.graph.size() < costs.fewest_staged_nodes) return false;
  std::vector<bool> varies = find_varying(job.graph);
  const std::shared_ptr<Stages> made = varies.empty() ? nullptr : Cutter(job, std::move(varies)).run(costs);
  if (!made) return false;
  ++staged_graphs;
  made->backend = &backend_;
  made->run_each(job, [&](size_t index, Job& part) {
    part.plan = &made->stages[index].plan;
    run_stage_(part);
  });
  if (job.plan) *job.plan = std::shared_ptr<const Runnable>(made);
  return true;
}

}  // namespace rl
