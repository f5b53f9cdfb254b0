// Finds garbage by trial deletion, as CPython does. It builds the graph of all that the candidates reach, and counts
// the references within that graph. A value with a higher reference count is held from outside, so it and all that it
// reaches are live. The rest is cleared. After `a = []; a.append(a); del a`, the list's one reference is its own.

#include "runtime/cycles.h"

#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "base/safepoint.h"
#include "runtime/containers.h"
#include "runtime/finalizer.h"
#include "runtime/host.h"
#include "runtime/host_containers.h"
#include "runtime/references.h"

namespace rl {
namespace {

// With fewer suspects than this, every watch() runs a full collection.
constexpr size_t kFewSuspects = 64;
// How many values a young collection may look at for each container. What lies beyond waits for a full one.
constexpr int64_t kReachOfYoung = 256;
// How many values note_store() may inspect to rule out a cycle.
constexpr int kGlance = 16;

// The graph of references reachable from the roots. It holds one extra reference to each value in it.
struct ReferenceGraph {
  struct Node {
    References::Target target;
    std::vector<size_t> held = {};
    int64_t holders = 0;  // references from within the graph
  };

  ReferenceGraph(std::span<const Value> roots, const std::function<bool(const Value&, int64_t cost)>& enters) {
    References references;
    references.add_all(roots);
    for (References::Target& root : references.targets) place_of(std::move(root));
    for (size_t place = 0; place < nodes.size(); ++place) {  // NOLINT(modernize-loop-convert): it grows
      references.targets.clear();
      if (enters(nodes[place].target.value, references.seen)) list_references(nodes[place].target, references);
      for (References::Target& target : references.targets) {
        const size_t held = place_of(std::move(target));
        nodes[place].held.push_back(held);
        ++nodes[held].holders;
      }
    }
    cost = references.seen;
  }

  size_t place_of(References::Target target) {
    const auto [entry, is_new] = places.try_emplace(target.address, nodes.size());
    if (is_new) nodes.push_back({std::move(target)});
    return entry->second;
  }

  std::vector<Node> nodes;
  std::unordered_map<const void*, size_t> places;
  int64_t cost = 0;
};

// At least one member of each cycle: the targets of back edges in a depth-first search. If a target is not a Value (IR,
// for example), the last Value on the path is used.
std::vector<Value> members_of_cycles(const ReferenceGraph& graph) {
  enum class State : uint8_t { Unseen, OnPath, Done };
  std::vector<State> states(graph.nodes.size());
  std::vector<bool> is_member(graph.nodes.size());
  std::vector<std::pair<size_t, size_t>> path;  // a node, and how many of its references have been followed
  std::vector<Value> members;
  const auto is_value = [&](size_t node) { return !graph.nodes[node].target.value.is_none(); };
  const auto meet = [&](size_t node) {
    if (states[node] == State::Unseen) {
      states[node] = State::OnPath;
      path.emplace_back(node, 0);
    } else if (states[node] == State::OnPath) {
      for (size_t i = path.size(); !is_value(node);) node = path[--i].first;
      if (!is_member[node]) members.push_back(graph.nodes[node].target.value);
      is_member[node] = true;
    }
  };
  for (size_t start = 0; start < graph.nodes.size(); ++start) {
    for (meet(start); !path.empty();) {
      auto& [node, followed] = path.back();
      if (followed < graph.nodes[node].held.size()) {
        meet(graph.nodes[node].held[followed++]);
      } else {
        states[node] = State::Done;
        path.pop_back();
      }
    }
  }
  return members;
}

void mark_from(const ReferenceGraph& graph, std::vector<size_t> pending, std::vector<bool>& is_reached) {
  while (!pending.empty()) {
    const size_t place = pending.back();
    pending.pop_back();
    if (is_reached[place]) continue;
    is_reached[place] = true;
    pending.insert(pending.end(), graph.nodes[place].held.begin(), graph.nodes[place].held.end());
  }
}

// A node with more references than the graph accounts for is held from outside.
std::vector<bool> reached_from_outside(const ReferenceGraph& graph) {
  std::vector<size_t> held_outside;
  for (size_t place = 0; place < graph.nodes.size(); ++place) {
    const auto& [target, held, holders] = graph.nodes[place];
    const int64_t count = target.list ? target.count : target.value.identity()->use_count() - 1;
    if (count > holders) held_outside.push_back(place);
  }
  std::vector<bool> is_reached(graph.nodes.size());
  mark_from(graph, std::move(held_outside), is_reached);
  return is_reached;
}

Finalizer* due_finalizer(const Value& value) {
  auto* finalizer = value.is_object() ? dynamic_cast<Finalizer*>(&value.as_object()) : nullptr;
  return finalizer && finalizer->is_due() ? finalizer : nullptr;
}

void drop_references(const Value& garbage) {
  if (auto* cell = garbage.object_as<Cell>()) cell->value = Value::unbound();
  if (garbage.is_object()) garbage.as_object().drop_references();
  if (garbage.is_list()) garbage.as_list().drop_references();
  if (garbage.is_dict() || garbage.is_set()) garbage.as_dict().drop_references();
}

Value value_of(RefCounted* holder) {
  if (auto* list = dynamic_cast<List*>(holder)) return Value::of_list(Ref<List>(list));
  if (auto* dict = dynamic_cast<Dict*>(holder)) return Value::of_dict(Ref<Dict>(dict));
  return Ref<Object>(static_cast<Object*>(holder));
}

// Whether inspecting at most `room` values proves that the item cannot reach the holder, as for a tuple of tensors.
bool plainly_misses(const Value& item, const RefCounted& holder, int& room) {
  if (--room < 0 || item.identity() == &holder) return false;
  if (!may_hold_values(item)) return true;
  if (item.is_object() || host_container(item) || DictView::of(item)) return false;
  const auto misses = [&](const Value& part) { return plainly_misses(part, holder, room); };
  if (item.is_sequence()) return std::ranges::all_of(item.items(), misses);
  const auto entry_misses = [&](const Dict::Entry& entry) { return misses(entry.first) && misses(entry.second); };
  return misses(item.as_dict().factory) && std::ranges::all_of(item.as_dict().entries(), entry_misses);
}

// Whether a young collection follows this value's references. It skips code and classes, which are large, old
// containers, and containers with more items than `room`.
bool suits_young_walk(const Value& value, int64_t room) {
  if (value.is_none() || value.is_tensor() || WeakSet::is_in_any(*value.identity())) return false;
  if (value.is_object()) return room > 0 && !value.as_object().is_class();
  if (host_container(value)) return false;
  if (DictView::of(value)) return true;
  return static_cast<int64_t>(value.is_sequence() ? value.items().size() : value.as_dict().size()) < room;
}

}  // namespace

void CycleCollector::watch(std::vector<Value> made) noexcept {
  try {
    std::unordered_set<const RefCounted*> own;
    for (const Value& value : made) own.insert(value.identity());
    // Skip older classes: other threads may be using them, and they cannot refer to the new objects.
    const auto is_new = [&](const Value& value, int64_t /*cost*/) {
      return !value.is_object() || !value.as_object().is_class() || own.contains(value.identity());
    };
    std::vector<Value> members = members_of_cycles(ReferenceGraph(made, is_new));
    made.clear();
    std::unique_lock lock(mutex_);
    std::ranges::move(members, std::back_inserter(suspects_));
    // Collect when the suspects have grown by a quarter, so that the total cost stays linear.
    const bool is_due = 4 * suspects_.size() > 5 * survivors_ || (!suspects_.empty() && survivors_ < kFewSuspects);
    lock.unlock();
    if (is_due) collect();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): without memory to look, garbage stays
  }
}

Made::~Made() { Context::current().host->collector().watch(std::move(values_)); }

void note_store(const RefCounted& holder, const Value& item) {
  // A holder whose only reference is the caller's cannot be in a cycle. A thread with no MutatorScope is building a
  // program, which watch() covers.
  if (!may_hold_values(item) || WeakSet::is_in_any(holder) || holder.use_count() <= 1 || !MutatorScope::is_held()) {
    return;
  }
  if (int room = kGlance; !plainly_misses(item, holder, room)) Context::current().host->collector().young_.add(holder);
}

std::vector<Island> find_islands(std::span<const Value* const> roots) {
  std::vector<Island> islands;
  if (roots.empty()) return islands;
  run_at_safepoint([&] {
    std::vector<Value> copies;
    for (const Value* root : roots) copies.push_back(*root);
    ReferenceGraph graph(copies, [](const Value& value, int64_t /*cost*/) {
      return !value.is_none() && !(value.is_object() && value.as_object().is_class());
    });
    copies.clear();
    std::vector<std::pair<size_t, size_t>> root_places;
    for (size_t i = 0; i < roots.size(); ++i) {
      const auto known = graph.places.find(roots[i]->identity());
      if (known != graph.places.end()) ++graph.nodes[root_places.emplace_back(i, known->second).second].holders;
    }
    const std::vector<bool> is_reached = reached_from_outside(graph);

    std::vector<size_t> leaders(graph.nodes.size());
    std::iota(leaders.begin(), leaders.end(), 0);
    const auto leader_of = [&](size_t place) {
      while (leaders[place] != place) place = leaders[place] = leaders[leaders[place]];
      return place;
    };
    const auto is_member = [&](size_t place) { return !is_reached[place] && !graph.nodes[place].target.list; };
    for (size_t place = 0; place < graph.nodes.size(); ++place) {
      for (const size_t held : graph.nodes[place].held) {
        if (is_member(place) && is_member(held)) leaders[leader_of(held)] = leader_of(place);
      }
    }
    std::unordered_map<size_t, Island> by_leader;
    for (const auto& [root, place] : root_places) {
      if (is_member(place)) by_leader[leader_of(place)].roots.push_back(root);
    }
    for (size_t place = 0; place < graph.nodes.size(); ++place) {
      if (is_member(place)) by_leader[leader_of(place)].members.push_back(graph.nodes[place].target.value);
    }
    for (auto& [leader, island] : by_leader) islands.push_back(std::move(island));
  });
  return islands;
}

void CycleCollector::collect() { collect_from(/*is_full=*/true); }

void CycleCollector::collect_young(double patience) noexcept {
  try {
    std::unique_lock lock(mutex_);
    fewest_old_ = std::min(fewest_old_, old_.size());
    const bool is_full =
        static_cast<double>(old_.size() - fewest_old_) > patience * static_cast<double>(last_cost_) + 1;
    lock.unlock();
    collect_from(is_full);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): without memory to look, garbage stays
  }
}

void CycleCollector::collect_from(bool is_full) {
  // Declared outside the safepoint: destroying them may run the host's code, which may wait for other threads.
  std::vector<Value> roots;
  std::optional<ReferenceGraph> graph;
  std::vector<bool> is_reached;
  std::vector<size_t> due;
  run_at_safepoint([&] {
    const std::lock_guard lock(mutex_);
    for (const Ref<RefCounted>& holder : young_.take_all()) roots.push_back(value_of(holder.get()));
    if (is_full) {
      for (const Ref<RefCounted>& holder : old_.take_all()) roots.push_back(value_of(holder.get()));
    }
    const int64_t changed = std::ssize(roots);
    if (is_full) roots.insert(roots.end(), suspects_.begin(), suspects_.end());
    graph.emplace(roots, [&](const Value& value, int64_t cost) {
      return is_full || suits_young_walk(value, kReachOfYoung * changed - cost);
    });
    const auto place_of = [&](const Value& root) { return graph->places.at(root.identity()); };
    for (const Value& root : roots) ++graph->nodes[place_of(root)].holders;
    for (size_t i = changed; i < roots.size(); ++i) ++graph->nodes[place_of(roots[i])].holders;
    is_reached = reached_from_outside(*graph);
    for (size_t place = 0; place < is_reached.size(); ++place) {
      if (!is_reached[place] && due_finalizer(graph->nodes[place].target.value)) due.push_back(place);
    }
    // Keep what a pending finalizer can reach. The next collection frees it, unless the finalizer has resurrected it.
    mark_from(*graph, due, is_reached);
    for (const Value& root : std::span(roots).first(changed)) {
      if (is_reached[place_of(root)]) old_.add(*root.identity());
    }
    if (!is_full) return;
    std::erase_if(suspects_, [&](const Value& suspect) { return !is_reached[place_of(suspect)]; });
    survivors_ = suspects_.size();
    fewest_old_ = old_.size();
    last_cost_ = graph->cost;
  });
  for (size_t place = 0; place < is_reached.size(); ++place) {
    if (!is_reached[place]) drop_references(graph->nodes[place].target.value);
  }
  if (!CallFrame::is_running()) return;
  for (const size_t place : due) {
    if (Finalizer* finalizer = due_finalizer(graph->nodes[place].target.value)) finalizer->finalize();
  }
}

}  // namespace rl
