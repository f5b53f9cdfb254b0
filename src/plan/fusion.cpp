// Decides which nodes share a kernel. In `h = relu(x @ w + b); return h, h.sum()`, the Add and the Max become the
// product's epilogue. `h` has two users, so it is stored, and the sum is a second group that reads it.
//
// Nodes are visited last to first, so that all that wants a node is known when its turn comes. A node with one user is
// computed in that user's kernel. Unless it is very cheap, a node with several is stored: by the first kernel that
// wants it if that visits each element once, and otherwise by a kernel of its own. Pad and Concat cost no copy, since a
// part that is stored anyway gets its home inside the whole.

#include "plan/fusion.h"

#include <limits>
#include <map>
#include <unordered_set>

#include "base/buffer.h"

#include "base/error.h"
#include "plan/builder.h"

namespace rl {
namespace {

constexpr NodeId kNever = std::numeric_limits<NodeId>::max();

bool is_fusable(Prim prim) {
  return is_elementwise(prim) || is_reduction(prim) || prim == Prim::Gather || prim == Prim::Scan ||
         prim == Prim::Contract || prim == Prim::Winograd;
}

// An instruction or two.
bool is_light(Prim prim) {
  return prim == Prim::Cast || prim == Prim::Add || prim == Prim::Sub || prim == Prim::Mul || prim == Prim::Fma ||
         prim == Prim::Neg || prim == Prim::Max || prim == Prim::Min || prim == Prim::Select ||
         kind_of(prim) == PrimKind::Comparison;
}

class Fuser {
 public:
  Fuser(const Graph& graph, const PlanCosts& costs)
      : graph_(graph), costs_(costs), states_(graph.size()), homes_(graph.size()) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      if (node.prim == Prim::Input) homes_[id] = own_home(id);
      if (is_update(node.prim) && homes_[node.operands[0]].buffer != kNoNode) {
        homes_[id] = homes_[node.operands[0]];
      }
      states_[id].row_length = row_length_of(node);
      for (const NodeId operand : node.operands) states_[graph.base_of(operand)].users += node.prim != Prim::View;
    }
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      states_[id].ends_product =
          node.prim == Prim::Contract || node.prim == Prim::Winograd || carries_on(node, &State::ends_product);
      states_[id].gathers_rows = (node.prim == Prim::Gather && !node.shape.empty() && node.map().strides.back() == 1 &&
                                  node.shape.back() >= costs.long_transposed_run) ||
                                 carries_on(node, &State::gathers_rows);
    }
    groups_.reserve(graph.nodes.size() / 4);
    for (const NodeId id : graph.outputs) require_dense(id, kNever);
  }

  Fusion run() {
    for (NodeId id = graph_.size(); id-- > 0;) visit(id);
    return {in_running_order(), std::move(homes_)};
  }

 private:
  struct Demand {
    int group;
    int item;
  };
  struct State {
    RecycledVector<Demand> demands;
    bool must_be_dense = false;
    NodeId owns_buffer_until = 0;    // an array that is assembled later than this may have it as a dense part
    NodeId needed_by = kNever;       // in memory, other than by a load
    NodeId overwritten_at = kNever;  // by an Update
    int64_t row_length = 0;          // if it is a reduction over rows of that length, or follows from one
    int users = 0;
    bool ends_product = false;  // a contraction, or what could be all of its epilogue
    bool gathers_rows = false;  // the same for a Gather whose vectors should run along its last axis
  };

  Home own_home(NodeId id) const { return {id, {contiguous_strides(graph_[id].shape)}}; }

  int64_t row_length_of(const Node& node) const {
    if (is_reduction(node.prim)) return graph_[node.operands[0]].count() / node.count();
    for (const NodeId operand : node.operands) {
      const NodeId base = graph_.base_of(operand);
      if (is_elementwise(node.prim) && states_[base].row_length > 0 && graph_[base].count() == node.count()) {
        return states_[base].row_length;
      }
    }
    return 0;
  }

  // Whether it is elementwise, and the one user of a node that has the property.
  bool carries_on(const Node& node, bool State::* property) const {
    return is_elementwise(node.prim) && std::ranges::any_of(node.operands, [&](NodeId operand) {
             const NodeId base = graph_.base_of(operand);
             return states_[base].*property && states_[base].users == 1 && graph_[base].count() == node.count();
           });
  }

  void require_dense(NodeId id, NodeId by) {
    states_[id].must_be_dense = true;
    // NVIDIA's libraries take any address.
    states_[id].owns_buffer_until =
        std::max(states_[id].owns_buffer_until, by != kNever && graph_[by].prim == Prim::VendorCall ? by : kNever);
    states_[id].needed_by = std::min(states_[id].needed_by, by);
  }

  // Several Inputs may be windows on one slot.
  NodeId& overwritten_at(NodeId id) {
    const Node& node = graph_[id];
    if (!node.is_varying_input()) return states_[id].overwritten_at;
    return slots_overwritten_at_.try_emplace(node.input().slot, kNever).first->second;
  }

  int add_group(NodeId position, const Dims& domain) {
    constexpr size_t kUsualItems = 8;
    groups_.push_back({position, domain, Dims(domain.size())});
    groups_.back().items.reserve(kUsualItems);
    return static_cast<int>(groups_.size()) - 1;
  }

  void announce(int group, size_t first_item) {
    for (size_t item = first_item; item < groups_[group].items.size(); ++item) {
      states_[groups_[group].items[item].node].demands.push_back({group, static_cast<int>(item)});
    }
  }

  int add_copy(NodeId position, NodeId source, Home place) {
    const int index = add_group(position, graph_[source].shape);
    Group& group = groups_[index];
    group.stores.push_back({group.use(graph_.base_of(source), graph_.map_of(source)), std::move(place)});
    announce(index, 0);
    return index;
  }

  int add_scatter(NodeId id) {
    const Node& node = graph_[id];
    const int index = add_group(id, graph_[node.operands[2]].shape);
    Group& group = groups_[index];
    const auto use = [&](NodeId operand) { return group.use(graph_.base_of(operand), graph_.map_of(operand)); };
    group.stores.push_back(
        {use(node.operands[2]), {homes_[id].buffer, node.get<Scattering>().map}, use(node.operands[1])});
    announce(index, 0);
    return index;
  }

  void visit(NodeId id) {
    const Node& node = graph_[id];
    if (node.prim == Prim::View || kind_of(node.prim) == PrimKind::Leaf) return;
    const State& state = states_[id];
    const bool has_one_user = !state.must_be_dense && state.demands.size() == 1;
    if (is_fusable(node.prim) && has_one_user && !lays_out_product(id) && try_compute(id, state.demands[0])) return;
    if (is_cheap_to_repeat(id)) {
      std::erase_if(states_[id].demands, [&](Demand demand) { return try_compute(id, demand); });
      if (state.demands.empty()) return;
    }
    if (homes_[id].buffer == kNoNode && !try_move_into_whole(id)) {
      homes_[id] = own_home(id);
    }

    if (is_fusable(node.prim)) {
      store(id);
    } else if (is_update(node.prim)) {
      const NodeId base = node.operands[0];
      node.prim == Prim::Scatter ? add_scatter(id) : add_copy(id, node.operands[1], {homes_[id].buffer, node.map()});
      homes_[base] = {homes_[id].buffer, {contiguous_strides(node.shape)}};
      require_dense(base, id);
      overwritten_at(base) = id;
    } else if (node.prim == Prim::Pad || node.prim == Prim::Concat) {
      assemble(id);
    } else {
      add_group(id, {});
      for (const NodeId operand : node.operands) require_dense(graph_.base_of(operand), id);
    }
  }

  // A reduction cannot hold a product, so that is stored anyway. It may as well be stored as its copy wants it.
  bool lays_out_product(NodeId id) const {
    const Node& node = graph_[id];
    return node.prim == Prim::Copy && states_[id].ends_product &&
           graph_[graph_.base_of(node.operands[0])].prim == Prim::Contract &&
           groups_[states_[id].demands[0].group].inner_count() > 1;
  }

  // Whether it is one cheap step from a large array that others read too, as is the 0.5 * x that a backward pass needs
  // beside x. Each reader can take that step again, which is quicker than another trip through memory. Where
  // arithmetic costs less still, the same goes for several steps from arrays that are not much larger, such as halves.
  bool is_cheap_to_repeat(NodeId id) const {
    const Node& node = graph_[id];
    const State& state = states_[id];
    if (costs_.most_repeated_steps > 0) {
      int64_t steps = costs_.most_repeated_steps;
      std::vector<NodeId> met;
      return is_light(node.prim) && !state.must_be_dense && state.demands.size() >= 2 &&
             state.demands.size() <= costs_.most_repeats && 2 * bytes_behind(id, steps, met) <= 3 * node.bytes();
    }
    if (!(node.prim == Prim::Add || node.prim == Prim::Sub || node.prim == Prim::Mul || node.prim == Prim::Neg) ||
        state.must_be_dense || state.demands.size() < 2 || state.demands.size() > costs_.most_repeats ||
        node.bytes() < costs_.least_repeated_bytes) {
      return false;
    }
    int arrays = 0;
    for (const NodeId operand : node.operands) {
      const NodeId base = graph_.base_of(operand);
      if (graph_[base].is_fill()) continue;
      const bool is_shared = graph_[base].prim == Prim::Input || states_[base].users > 1;
      if (++arrays > 1 || !is_shared || base != operand) return false;
    }
    return true;
  }

  // What a kernel would load to compute the node, if it took up to so many light steps on the way.
  int64_t bytes_behind(NodeId id, int64_t& steps, std::vector<NodeId>& met) const {
    int64_t bytes = 0;
    for (const NodeId operand : graph_[id].operands) {
      const NodeId base = graph_.base_of(operand);
      const Node& source = graph_[base];
      if (source.is_fill() || std::ranges::count(met, operand) > 0) continue;
      met.push_back(operand);
      const int64_t whole = std::min(source.count(), graph_[operand].count()) * size_of(source.dtype);
      const bool goes_on =
          is_light(source.prim) && !states_[base].must_be_dense && source.count() == graph_[id].count() && steps-- > 0;
      bytes += goes_on ? std::min(whole, bytes_behind(base, steps, met)) : whole;
    }
    return bytes;
  }

  void assemble(NodeId id) {
    const Node& node = graph_[id];
    Home place = homes_[id];
    for (size_t axis = 0; node.prim == Prim::Pad && axis < node.shape.size(); ++axis) {
      place.map.offset += node.get<Padding>().low[axis] * place.map.strides[axis];
    }
    for (const NodeId part : node.operands) {
      part_copies_.insert(add_copy(id, part, place));
      if (const auto* concat = std::get_if<ConcatAxis>(&node.attributes)) {
        place.map.offset += graph_[part].shape[concat->axis] * place.map.strides[concat->axis];
      }
    }
    if (node.prim == Prim::Pad) fills_[place.buffer] = id;
  }

  // Stores a part of a Pad or a Concat straight into its place, if its other readers can read it there.
  bool try_move_into_whole(NodeId id) {
    State& state = states_[id];
    const Node& node = graph_[id];
    if (!is_fusable(node.prim) && node.prim != Prim::Concat) return false;
    for (size_t i = 0; i < state.demands.size(); ++i) {
      Group& copy = groups_[state.demands[i].group];
      if (!part_copies_.contains(state.demands[i].group) || copy.items.size() != 1 || copy.items[0].node != id) {
        continue;
      }
      if (product(copy.domain) != node.count() || !is_row_major(copy.domain, copy.items[0].map.strides)) continue;
      const Home& place = copy.stores[0].place;
      const std::optional<IndexMap> map = compose(node.shape, own_home(id).map, copy.domain, place.map).map;
      const auto can_read = [&](Demand demand) {
        const Group::Item& item = groups_[demand.group].items[demand.item];
        const std::optional<IndexMap> moved = compose(groups_[demand.group].domain, item.map, node.shape, *map).map;
        // A contraction loads whole vectors where elements adjoin.
        const auto still_adjoins = [](int64_t before, int64_t after) { return before != 1 || after == 1; };
        return moved && (!item.addressed || std::ranges::equal(item.map.strides, moved->strides, still_adjoins));
      };
      if (!map || !std::ranges::all_of(state.demands, can_read)) continue;
      const bool stays_dense =
          is_row_major(node.shape, map->strides) && map->offset * size_of(node.dtype) % Buffer::kAlignment == 0;
      if (state.must_be_dense && (!stays_dense || state.owns_buffer_until >= copy.position)) continue;
      homes_[id] = {place.buffer, *map};
      state.needed_by = std::min(state.needed_by, copy.position);
      copy.position = kNoNode;
      state.demands.erase(state.demands.begin() + static_cast<ptrdiff_t>(i));
      return true;
    }
    return false;
  }

  void store(NodeId id) {
    const State& state = states_[id];
    const Node& node = graph_[id];
    const auto position_of = [&](Demand demand) { return groups_[demand.group].position; };
    const auto first = std::ranges::min_element(state.demands, {}, position_of);
    Demand demand = first == state.demands.end() ? Demand{} : *first;
    // Sharing a kernel that cannot hold the contraction would store both that and this.
    const bool is_shared = first != state.demands.end() && position_of(demand) < state.needed_by &&
                           (!state.ends_product || groups_[demand.group].inner_count() == 1) &&
                           std::ranges::count(state.demands, position_of(demand), position_of) == 1 &&
                           try_compute(id, demand, true);
    if (!is_shared) {
      demand = {add_group(id, node.shape), 0};
      groups_[demand.group].use(id, own_home(id).map);
      ensure(try_compute(id, demand), "a node can be computed in a kernel of its own");
    }
    Group& group = groups_[demand.group];
    const std::optional<IndexMap> place =
        compose(group.domain, group.items[demand.item].map, node.shape, homes_[id].map).map;
    ensure(place.has_value(), "a node can be stored in its home");
    group.stores.push_back({demand.item, {homes_[id].buffer, *place}});
  }

  // Changes the group only if it succeeds.
  bool try_compute(NodeId id, Demand demand, bool must_cover = false) {
    const Node& node = graph_[id];
    const size_t item_count = groups_[demand.group].items.size();
    if (groups_[demand.group].items[demand.item].addressed || item_count > costs_.most_fused_items) return false;
    if (groups_[demand.group].scatters() && !is_elementwise(node.prim) && node.prim != Prim::Gather) return false;
    // A kernel holds one product. Another's epilogue stays with that one, or a loop that adds up products would keep
    // them all in memory until its last step.
    if (states_[id].ends_product && groups_[demand.group].column_axis >= 0) return false;
    if (states_[id].gathers_rows && is_stored_across_rows(groups_[demand.group], demand.item, node)) return false;
    Group& group = groups_[demand.group];
    const Group::Mark before = group.mark(demand.item);
    if (!add_computation(group, demand.item, id, must_cover)) {
      group.restore(before);
      return false;
    }
    group.items[demand.item].computed = true;
    announce(demand.group, item_count);
    const bool is_packed = node.prim == Prim::Contract && is_packed_product(graph_, node);
    if (is_packed || node.prim == Prim::Gather) require_dense(graph_.base_of(node.operands[is_packed]), kNever);
    if (node.prim == Prim::Winograd || (node.prim == Prim::Contract && node.get<Contraction>().group_size > 0)) {
      for (const NodeId operand : node.operands) require_dense(graph_.base_of(operand), kNever);
    }
    return true;
  }

  bool add_computation(Group& group, int item, NodeId id, bool must_cover) {
    const Node& node = graph_[id];
    if (!avoids_repeats(group, item, id) || (must_cover && !group.covers_once(item, node.count()))) return false;
    const bool added = is_reduction(node.prim)       ? add_reduction(group, item, node)
                       : node.prim == Prim::Scan     ? add_scan(group, item, node)
                       : node.prim == Prim::Contract ? add_contraction(group, item, node)
                       : node.prim == Prim::Winograd ? add_winograd(group, item, node)
                                                     : add_elementwise(group, item, node);
    return added &&
           std::ranges::all_of(group.items[item].operands, [&](int operand) { return is_still_there(group, operand); });
  }

  // A node is computed once for each element, or once for each row. A value of a row, broadcast along it, is what
  // makes the group one of rows.
  bool avoids_repeats(Group& group, int item, NodeId id) const {
    if (group.inner_count() == 1 && group.column_axis < 0 && !group.scatters() &&
        group.repeats(item, false) == states_[id].row_length) {
      for (size_t axis = 0; axis < group.domain.size(); ++axis) {
        group.is_inner[axis] = group.items[item].map.strides[axis] == 0;
      }
    }
    const int64_t along_rows = group.repeats(item, true);
    return (along_rows == 1 || along_rows == group.inner_count()) && group.repeats(item, false) == 1 &&
           product(group.domain) / along_rows <= graph_[id].count();
  }

  // Computing a node late must not move its reads past a write. A kernel may read just the elements that it writes.
  bool is_still_there(const Group& group, int item) {
    const auto& [id, map, computed, addressed, operands] = group.items[item];
    if (overwritten_at(id) != group.position) return overwritten_at(id) > group.position;
    if (addressed || group.scatters() || (graph_[id].prim == Prim::Input && !graph_[id].input().is_whole)) return false;
    const IndexMap& written = group.stores[0].place.map;
    for (size_t axis = 0; axis < group.domain.size(); ++axis) {
      if (group.domain[axis] > 1 && map.strides[axis] != written.strides[axis]) return false;
    }
    return map.offset == written.offset;
  }

  // Adds an operand of `item`, which `map` reaches in the operand's own shape.
  bool add_operand(Group& group, int item, NodeId operand, IndexMap map, bool addressed = false) const {
    std::optional<IndexMap> resolved = std::move(map);
    const Node& node = graph_[operand];
    if (node.is_fill()) resolved = IndexMap{Dims(group.domain.size())};
    if (node.prim == Prim::View) {
      // As an item, the map takes part in any cuts.
      group.items.push_back({operand, *resolved});
      resolved = group.follow(static_cast<int>(group.items.size()) - 1, node.shape, node.map());
      group.items.pop_back();
    }
    if (!resolved) return false;
    const int added = group.use(graph_.base_of(operand), std::move(*resolved), addressed);
    group.items[item].operands.push_back(added);
    return true;
  }

  bool add_elementwise(Group& group, int item, const Node& node) const {
    const bool gathers = node.prim == Prim::Gather;
    if (gathers) {
      std::optional<IndexMap> within = group.follow(item, node.shape, node.map());
      if (!within || !add_operand(group, item, node.operands[0], std::move(*within), true)) return false;
    }
    return std::all_of(node.operands.begin() + gathers, node.operands.end(),
                       [&](NodeId operand) { return add_operand(group, item, operand, group.items[item].map); });
  }

  // The map of an array that has `inner_step` elements for each point of the inner axes, and `row_size` for each row.
  static IndexMap widened(const Group& group, IndexMap map, int64_t row_size, int64_t inner_step) {
    map.offset *= row_size;
    for (size_t axis = group.domain.size(); axis-- > 0;) {
      map.strides[axis] = group.is_inner[axis] ? inner_step : map.strides[axis] * row_size;
      if (group.is_inner[axis]) inner_step *= group.domain[axis];
    }
    return map;
  }

  // Whether the group's stores are scattered along the node's last axis. Apart, they can be transposed in squares.
  bool is_stored_across_rows(const Group& group, int item, const Node& node) const {
    const Dims& strides = group.items[item].map.strides;
    const size_t axis = std::ranges::find(strides, 1) - strides.begin();
    return axis < strides.size() && group.domain[axis] >= costs_.long_transposed_run &&
           node.count() >= costs_.many_transposed_results && !group.scatters() &&
           std::ranges::any_of(
               group.stores, [&](const Group::Store& store) { return std::abs(store.place.map.strides[axis]) > 1; });
  }

  // Whether the reduction's vectors would run along an axis on which the rest of the group is scattered. Apart, that
  // rest can be transposed in squares.
  bool crosses_layouts(const Group& group, int item, const Node& node) const {
    const Dims& strides = group.items[item].map.strides;
    const size_t axis = std::ranges::find(strides, 1) - strides.begin();
    if (axis == strides.size() || group.domain[axis] < costs_.long_transposed_run ||
        node.count() < costs_.many_transposed_results ||
        graph_.map_of(node.operands[0]).strides[node.shape.size() - 1] != 1) {
      return false;
    }
    const auto is_scattered = [&](const IndexMap& map) { return std::abs(map.strides[axis]) > 1; };
    return std::ranges::any_of(group.stores,
                               [&](const Group::Store& store) { return is_scattered(store.place.map); }) ||
           std::ranges::any_of(group.items, [&](const Group::Item& other) {
             return is_scattered(other.map) && graph_[other.node].count() == node.count();
           });
  }

  bool add_reduction(Group& group, int item, const Node& node) const {
    const Dims& source = graph_[node.operands[0]].shape;
    const Dims reduced = source.slice(node.shape.size(), source.size());
    if (group.column_axis >= 0 || crosses_layouts(group, item, node)) return false;
    if (group.inner_count() == 1) group.add_inner_axes(reduced);
    const int64_t length = product(reduced);
    return group.inner_count() == length && group.repeats(item, true) == length &&
           add_operand(group, item, node.operands[0], widened(group, group.items[item].map, length, 1));
  }

  // The group's inner axes must walk each row from its start to its end.
  bool add_scan(Group& group, int item, const Node& node) const {
    const int64_t length = node.shape.back();
    if (group.column_axis >= 0 || !group.covers_once(item, node.count())) return false;
    const auto strides = [&]() -> const Dims& { return group.items[item].map.strides; };
    if (group.inner_count() == 1) {
      size_t axis = std::ranges::find(strides(), 1) - strides().begin();
      if (axis == strides().size() || group.domain[axis] % length != 0) return false;
      if (group.domain[axis] > length) group.split({axis++, length});
      group.is_inner[axis] = true;
    }
    int64_t step = 1;
    for (size_t axis = group.domain.size(); axis-- > 0;) {
      if (!group.is_inner[axis] || group.domain[axis] == 1) continue;
      if (strides()[axis] != std::exchange(step, step * group.domain[axis])) return false;
    }
    return step == length && add_operand(group, item, node.operands[0], group.items[item].map);
  }

  // The group becomes the contraction's epilogue.
  bool add_contraction(Group& group, int item, const Node& node) const {
    const int64_t columns = node.shape.back();
    if (group.column_axis >= 0 || group.inner_count() > 1 || !group.covers_once(item, node.count())) return false;
    const Dims& strides = group.items[item].map.strides;
    auto axis = static_cast<size_t>(std::ranges::find(strides, 1) - strides.begin());
    if (group.domain[axis] % columns != 0) return false;
    if (group.domain[axis] > columns) group.split({axis++, columns});
    group.column_axis = static_cast<int>(axis);

    const Dims& left = graph_[node.operands[0]].shape;
    const Dims& right = graph_[node.operands[1]].shape;
    const Dims depth = left.slice(node.shape.size() - 1, left.size());
    const int64_t padded_columns = product(right.slice(left.size(), right.size()));
    group.add_inner_axes(depth);
    const auto by_row = [&] {
      IndexMap rows = group.items[item].map;
      for (int64_t& stride : rows.strides) stride /= columns;
      return rows;
    };
    const auto add_like_left = [&](size_t operand) {
      return add_operand(group, item, node.operands[operand], widened(group, by_row(), product(depth), 1), true);
    };
    if (!add_like_left(0)) return false;
    IndexMap right_map = widened(group, by_row(), product(depth) * padded_columns, padded_columns);
    right_map.strides[group.column_axis] = !is_packed_product(graph_, node);
    if (!add_operand(group, item, node.operands[1], std::move(right_map), true)) return false;
    if (node.get<Contraction>().coding.kind == Coding::NibbleDots) return add_like_left(2) && add_like_left(3);
    return node.operands.size() == 2 || add_operand(group, item, node.operands[2], {Dims(group.domain.size())}, true);
  }

  // The group becomes its epilogue. An operand's map is over the operand's own shape, so its item has none.
  bool add_winograd(Group& group, int item, const Node& node) const {
    const IndexMap& map = group.items[item].map;
    if (group.column_axis >= 0 || group.inner_count() > 1 || group.domain != node.shape ||
        !is_row_major(node.shape, map.strides)) {
      return false;
    }
    group.column_axis = static_cast<int>(node.shape.size()) - 1;
    group.keeps_axes = true;
    for (const NodeId operand : node.operands) {
      const int used = group.use(graph_.base_of(operand), {Dims(node.shape.size())}, true);
      group.items[item].operands.push_back(used);
    }
    return true;
  }

  // A small Pad is filled whole, and a large one edge by edge.
  void add_fills(NodeId id, std::vector<Group>& ordered) const {
    const Node& pad = graph_[id];
    const Dims& inside = graph_[pad.operands[0]].shape;
    const auto add = [&](const Dims& domain, IndexMap map) {
      ordered.push_back({id, domain, Dims(domain.size()), {}, {{-1, {id, std::move(map)}}}});
    };
    if (pad.bytes() <= costs_.small_pad_bytes || 2 * product(inside) <= pad.count()) return add({pad.count()}, {{1}});
    Dims domain = pad.shape;
    IndexMap map{contiguous_strides(pad.shape)};
    for (size_t axis = 0; axis < domain.size(); ++axis) {
      const int64_t low = pad.get<Padding>().low[axis];
      const int64_t high = pad.get<Padding>().high[axis];
      const int64_t leap = (low + inside[axis]) * map.strides[axis];
      domain[axis] = low;
      if (low > 0) add(joined({low == high ? 2 : 1}, domain), {joined({leap}, map.strides), map.offset});
      domain[axis] = high;
      if (high > 0 && high != low) add(domain, {map.strides, map.offset + leap});
      domain[axis] = inside[axis];
      map.offset += low * map.strides[axis];
    }
  }

  // A Pad is filled just before the first store into it.
  std::vector<Group> in_running_order() {
    std::vector<std::pair<NodeId, size_t>> order;
    for (size_t i = 0; i < groups_.size(); ++i) {
      if (groups_[i].position != kNoNode) order.emplace_back(groups_[i].position, i);
    }
    std::ranges::sort(order);
    std::vector<Group> ordered;
    ordered.reserve(order.size() + fills_.size());
    for (const auto& [position, index] : order) {
      Group& group = groups_[index];
      for (const Group::Store& store : group.stores) {
        if (const auto fill = fills_.extract(store.place.buffer)) add_fills(fill.mapped(), ordered);
      }
      ordered.push_back(std::move(group));
    }
    return ordered;
  }

  const Graph& graph_;
  const PlanCosts& costs_;
  std::vector<State> states_;
  std::vector<Home> homes_;
  std::vector<Group> groups_;
  std::unordered_set<int> part_copies_;  // the groups that put a part into a Pad or a Concat
  std::map<NodeId, NodeId> fills_;       // the Pad of each buffer
  std::map<size_t, NodeId> slots_overwritten_at_;
};

}  // namespace

Fusion fuse(const Graph& graph, const PlanCosts& costs) { return Fuser(graph, costs).run(); }

}  // namespace rl
