// The host's autograd sees our history as a few nodes of its own, one for each region. One node would be fastest, but a
// hook on an intermediate result would then miss the gradient that flows inside the node, and a backward pass from one
// result would visit the weights of all. So the history is cut at every result and at every hook, and results share a
// region only if they depend on the same leaves and cuts:
//
//   h = trunk(x); return actor(h), critic(h)     three regions: the trunk, and each head
//   y = f(x); return y.min(), y.max()            one region
//   h = trunk(x); return head(h), h              two regions, and the head's gradient passes through h
#include "autograd/regions.h"

#include <algorithm>
#include <bit>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "graph/views.h"

namespace rl {
namespace {

// Interned sets of small numbers. Equal sets have the same id, and the empty set has 0.
class Sets {
 public:
  Sets() { id_of({}); }

  size_t single(size_t member) {
    Bits bits(member / 64 + 1);
    bits.back() = uint64_t{1} << (member % 64);
    return id_of(std::move(bits));
  }

  size_t unite(size_t a, size_t b) {
    if (a == b || a == 0 || b == 0) return std::max(a, b);
    if (sets_[a]->size() < sets_[b]->size()) std::swap(a, b);
    Bits bits = *sets_[a];
    for (size_t i = 0; i < sets_[b]->size(); ++i) bits[i] |= (*sets_[b])[i];
    return id_of(std::move(bits));
  }

  int64_t size(size_t set) const {
    int64_t count = 0;
    for (const uint64_t word : *sets_[set]) count += std::popcount(word);
    return count;
  }

 private:
  using Bits = std::vector<uint64_t>;

  size_t id_of(Bits bits) {
    const auto [entry, is_new] = ids_.try_emplace(std::move(bits), sets_.size());
    if (is_new) sets_.push_back(&entry->first);
    return entry->second;
  }

  std::map<Bits, size_t> ids_;
  std::vector<const Bits*> sets_;
};

struct Vertex {
  // A Cut is a result, a hooked point or a held value. An End is a leaf, or a point that SplitOptions::is_end accepts.
  enum class Kind : uint8_t { Inner, Cut, End };

  Edge edge() const { return {Ref<AutogradNode>(source), point->sizes, point->map, Ref<ViewMark>(view)}; }

  AutogradNode* point;
  AutogradNode* source;
  ViewMark* view;  // if the point is a stand-in
  Kind kind;
  std::vector<size_t> inputs = {};
  size_t region = 0;
};

class Splitter {
 public:
  Splitter(std::span<const Edge> results, const SplitOptions& options) : options_(options) {
    for (const Edge& result : results) results_.insert(point_of(result));
    for (const Edge& result : results) reached(*result.source, result.view.get());
    for (size_t done = 0; done < vertices_.size(); ++done) expand(done);
  }

  std::vector<Region> split() {
    const bool is_one = options_.makes_one_region || std::ranges::count(vertices_, Kind::Cut, &Vertex::kind) == 1;
    std::vector<Region> regions(is_one ? 1 : assign_regions());
    std::vector<bool> is_output(vertices_.size());
    std::vector<std::unordered_set<size_t>> read(regions.size());
    for (const Vertex& reader : vertices_) {
      for (const size_t index : reader.inputs) {
        const Vertex& input = vertices_[index];
        if (input.kind != Kind::End && input.region == reader.region) continue;
        is_output[index] = input.kind != Kind::End;
        if (read[reader.region].insert(index).second) regions[reader.region].inputs.push_back(input.edge());
      }
    }
    for (size_t i = 0; i < vertices_.size(); ++i) {
      const Vertex& vertex = vertices_[i];
      if (is_output[i] || vertex.kind == Kind::Cut) regions[vertex.region].outputs.push_back(vertex.edge());
    }
    return regions;
  }

 private:
  using Kind = Vertex::Kind;

  Kind kind_of(const AutogradNode& point, bool is_held) const {
    if (point.is_leaf || options_.is_end(point)) return Kind::End;
    return is_held || point.observers || results_.contains(&point) ? Kind::Cut : Kind::Inner;
  }

  // The first vertex on a gradient's way through `view` to `source`. Only a view that is a cut or an end counts.
  size_t reached(AutogradNode& source, ViewMark* view) {
    const bool is_held = options_.cuts_held_values && source.holders > 0;
    for (; view; view = view->parent.get()) {
      const Edge edge{Ref<AutogradNode>(&source), {}, {}, Ref<ViewMark>(view)};
      const bool holds_view =
          is_held && view->holders > 0 && product(view->sizes) > 0 && !overlapping_axis(view->sizes, view->map.strides);
      AutogradNode* point = holds_view ? &make_point(edge) : point_of(edge);
      const Kind kind = point ? kind_of(*point, holds_view) : Kind::Inner;
      if (kind != Kind::Inner) return vertex_for({point, &source, view, kind});
    }
    return vertex_for({&source, &source, nullptr, kind_of(source, is_held)});
  }

  size_t vertex_for(Vertex vertex) {
    const auto [entry, is_new] = places_.try_emplace(vertex.point, vertices_.size());
    if (is_new) vertices_.push_back(std::move(vertex));
    return entry->second;
  }

  void expand(size_t index) {
    const Vertex vertex = vertices_[index];
    if (vertex.kind == Kind::End) return;
    std::vector<size_t> inputs;
    if (vertex.view) inputs.push_back(reached(*vertex.source, vertex.view->parent.get()));
    for (const Edge& input : vertex.point->inputs) {
      if (input) inputs.push_back(reached(*input.source, input.view.get()));
    }
    vertices_[index].inputs = std::move(inputs);
  }

  // The vertices in topological order, inputs first.
  std::vector<size_t> sorted() const {
    std::vector<std::tuple<uint64_t, size_t, size_t>> keys;
    for (size_t i = 0; i < vertices_.size(); ++i) {
      size_t depth = 0;
      for (const ViewMark* view = vertices_[i].view; view; view = view->parent.get()) ++depth;
      keys.emplace_back(vertices_[i].source->order, depth, i);
    }
    std::ranges::sort(keys);
    std::vector<size_t> order(keys.size());
    std::ranges::transform(keys, order.begin(), [](const auto& key) { return std::get<2>(key); });
    return order;
  }

  // Cuts that depend on the same ends and cuts form a group. Vertices share a region if the same groups reach them
  // without crossing another cut. Returns the number of regions.
  size_t assign_regions() {
    const std::vector<size_t> order = sorted();
    Sets sets;
    std::vector<size_t> behind(vertices_.size());
    std::vector<size_t> with_itself(vertices_.size());
    size_t members = 0;
    for (const size_t i : order) {
      for (const size_t input : vertices_[i].inputs) behind[i] = sets.unite(behind[i], with_itself[input]);
      with_itself[i] = vertices_[i].kind == Kind::Inner ? behind[i] : sets.unite(behind[i], sets.single(members++));
    }

    // The keys sort topologically: the region of an input has groups with fewer dependencies, or has more groups.
    using Key = std::tuple<int64_t, int64_t, size_t>;
    std::map<Key, std::vector<size_t>> regions;
    std::unordered_map<size_t, size_t> group_numbers;
    std::vector<size_t> groups(vertices_.size());
    std::vector<int64_t> least_behind(vertices_.size(), INT64_MAX);
    for (size_t place = order.size(); place-- > 0;) {
      const size_t i = order[place];
      if (vertices_[i].kind == Kind::End) continue;
      if (vertices_[i].kind == Kind::Cut) {
        groups[i] = sets.single(group_numbers.try_emplace(behind[i], group_numbers.size()).first->second);
        least_behind[i] = sets.size(behind[i]);
      }
      regions[{least_behind[i], -sets.size(groups[i]), groups[i]}].push_back(i);
      for (const size_t input : vertices_[i].inputs) {
        if (vertices_[input].kind != Kind::Inner) continue;
        groups[input] = sets.unite(groups[input], groups[i]);
        least_behind[input] = std::min(least_behind[input], least_behind[i]);
      }
    }
    size_t count = 0;
    for (const auto& [key, region] : regions) {
      for (const size_t i : region) vertices_[i].region = count;
      ++count;
    }
    return count;
  }

  const SplitOptions& options_;
  std::unordered_set<const AutogradNode*> results_;
  std::vector<Vertex> vertices_;
  std::unordered_map<const AutogradNode*, size_t> places_;  // by point
};

}  // namespace

std::vector<Region> split_history(std::span<const Edge> results, const SplitOptions& options) {
  return Splitter(results, options).split();
}

}  // namespace rl
