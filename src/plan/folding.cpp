// Constants are computed in independent parts, such as one for each weight. So threads can share the work, and only a
// few weights are in memory both as they were and as they are packed.

#include "plan/folding.h"

#include <algorithm>
#include <map>

#include "base/os/pool.h"
#include "base/os/spill.h"
#include "graph/devices.h"
#include "plan/plan.h"
#include "reference/evaluator.h"

namespace rl {
namespace {

// The temporaries of such a part are freed at once: they have the sizes of weights, which no call will ask for.
constexpr int64_t kLargePart = 1 << 20;
// Such a part and its temporaries would set the process's peak, so the other weights leave memory before it.
constexpr int64_t kHugePart = 16 << 20;

struct Part {
  Graph graph;
  std::vector<size_t> places;  // of its outputs among the wanted nodes
  int64_t bytes = 0;           // of its outputs
  std::vector<std::function<void()>> when_done;
};

// The evaluator gives a View memory of its own, so a Copy of one would move the data twice.
const Node& to_evaluate(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  return node.prim == Prim::Copy && graph[node.operands[0]].prim == Prim::View ? graph[node.operands[0]] : node;
}

// For each node that the wanted ones need, a node that stands for all those connected to it. Literals connect nothing.
std::vector<NodeId> find_components(const Graph& graph, std::span<const NodeId> wanted) {
  std::vector<NodeId> parent(graph.size(), kNoNode);
  const auto root_of = [&](NodeId id) {
    while (parent[id] != id) id = parent[id] = parent[parent[id]];
    return id;
  };
  for (const NodeId id : wanted) parent[id] = id;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (parent[id] == kNoNode) continue;
    for (const NodeId operand : to_evaluate(graph, id).operands) {
      if (graph[operand].prim == Prim::Literal) continue;
      const NodeId joined = parent[operand] == kNoNode ? operand : root_of(operand);
      parent[joined] = root_of(id);
    }
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (parent[id] != kNoNode) parent[id] = root_of(id);
  }
  return parent;
}

// The largest come first, which keeps the threads level and the largest temporaries away from the peak.
std::vector<Part> split_into_parts(const Graph& graph, std::span<const NodeId> wanted) {
  const std::vector<NodeId> components = find_components(graph, wanted);
  std::map<NodeId, Part> by_component;
  std::vector<NodeId> renamed(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (components[id] == kNoNode) continue;
    Graph& part = by_component[components[id]].graph;
    Node node = to_evaluate(graph, id);
    for (NodeId& operand : node.operands) {
      const bool is_literal = graph[operand].prim == Prim::Literal;
      if (is_literal) part.nodes.push_back(graph[operand]);
      operand = is_literal ? part.size() - 1 : renamed[operand];
    }
    renamed[id] = part.size();
    part.nodes.push_back(std::move(node));
  }
  for (size_t place = 0; place < wanted.size(); ++place) {
    Part& part = by_component[components[wanted[place]]];
    part.graph.outputs.push_back(renamed[wanted[place]]);
    part.places.push_back(place);
    part.bytes += graph[wanted[place]].bytes();
  }
  std::vector<Part> parts;
  parts.reserve(by_component.size());
  for (auto& [component, part] : by_component) parts.push_back(std::move(part));
  std::ranges::sort(parts, std::greater(), &Part::bytes);
  return parts;
}

// The plain evaluator works on the CPU, so a GPU's weights come there one part at a time, and the results go back.
void compute_for_gpu(Part& part, const Job& job, Device gpu, std::vector<Ref<Buffer>>& results) {
  Job folding{part.graph, job.options};
  std::vector<Ref<Buffer>> inputs;
  for (Node& node : part.graph.nodes) {
    if (node.prim != Prim::Input) continue;
    folding.slots.push_back(
        inputs.emplace_back(copy_memory(job.address_of(node), node.bytes(), gpu, Device::Cpu))->data());
    node.attributes = InputRange{.slot = inputs.size() - 1};
  }
  for (size_t i = 0; i < part.places.size(); ++i) {
    results[part.places[i]] = Buffer::allocate(part.graph[part.graph.outputs[i]].bytes());
    folding.outputs.push_back(results[part.places[i]]->data());
  }
  plain_evaluator().run(folding);
  for (const size_t place : part.places) {
    results[place] = copy_memory(results[place]->data(), results[place]->size(), Device::Cpu, gpu);
  }
}

// The evaluator would take seconds to unpack and repack a model's codes. On integers, kernels give the same bits.
bool needs_kernels(const Part& part) {
  constexpr int64_t kManyCodes = 1 << 16;
  return std::ranges::any_of(part.graph.nodes, [](const Node& node) {
    return is_elementwise(node.prim) && node.prim != Prim::Copy && is_integer(node.dtype) && node.count() >= kManyCodes;
  });
}

void run_by_kernels(const Job& folding, Backend& backend) {
  GraphBuilder builder;
  std::vector<NodeId> renamed;
  for (Node node : folding.graph.nodes) {
    if (auto* input = std::get_if<InputRange>(&node.attributes)) input->constant_id = 0;
    for (NodeId& operand : node.operands) operand = renamed[operand];
    renamed.push_back(node.prim == Prim::View ? builder.view(node.operands[0], node.shape, node.map())
                                              : builder.add(std::move(node)));
  }
  Graph& graph = builder.graph;
  for (const NodeId id : folding.graph.outputs) {
    graph.outputs.push_back(
        builder.add_unshared({Prim::Copy, graph[renamed[id]].dtype, graph[renamed[id]].shape, {renamed[id]}}));
  }
  const Job job{graph, folding.options, folding.slots, folding.outputs};
  ConstantFolder unused;
  Plan(job, backend, *backend.scheduler(job), unused).run(job);
}

}  // namespace

std::vector<Ref<Buffer>> compute_constants(const Graph& graph, std::span<const NodeId> wanted,
                                           const std::vector<bool>& is_still_read, const Job& job, Backend& backend) {
  if (wanted.empty()) return {};
  std::vector<bool> stays(job.slots.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].prim == Prim::Input && is_still_read[id]) stays[graph[id].input().slot] = true;
  }
  std::vector<Part> parts = split_into_parts(graph, wanted);
  std::vector<Ref<Buffer>> results(wanted.size());
  if (is_gpu(backend.device())) {
    for (Part& part : parts) compute_for_gpu(part, job, backend.device(), results);
    return results;
  }
  const auto spill_inputs = [&](Part& part) {
    for (const Node& node : part.graph.nodes) {
      if (node.prim != Prim::Input || stays[node.input().slot]) continue;
      const std::shared_ptr<const void>& promise = *job.constant_lives[node.input().slot];
      const std::shared_ptr<const void> earlier = std::atomic_load(&promise);
      const std::span pages = spill(job.address_of(node), node.bytes(), promise, job.options.cache_folder);
      if (!pages.empty()) {
        part.when_done.emplace_back([pages, &promise, earlier] { spill_again(pages, promise, earlier); });
      }
    }
  };
  if (parts[0].bytes >= kHugePart) {
    backend.share_out(parts.size() - 1, [&](size_t index) { spill_inputs(parts[index + 1]); });
  }
  const auto compute = [&](Part& part) {
    Job folding{part.graph, job.options, job.slots};
    for (const size_t place : part.places) {
      results[place] = Buffer::allocate(graph[wanted[place]].bytes());
      folding.outputs.push_back(results[place]->data());
    }
    needs_kernels(part) ? run_by_kernels(folding, backend) : plain_evaluator().run(folding);
    if (part.bytes >= kLargePart) free_idle_blocks();
    for (const std::function<void()>& release : part.when_done) release();
    spill_inputs(part);
  };
  // A plan shares its own work among the threads.
  const auto evaluated = std::ranges::stable_partition(parts, needs_kernels);
  std::for_each(parts.begin(), evaluated.begin(), compute);
  // For the same reason, the others wait until the huge ones are done.
  const auto small = std::ranges::find_if(evaluated, [](const Part& part) { return part.bytes < kHugePart; });
  for (const std::span<Part> some : {std::span(evaluated.begin(), small), std::span(small, evaluated.end())}) {
    backend.share_out(some.size(), [&](size_t index) { compute(some[index]); });
  }
  return results;
}

}  // namespace rl
