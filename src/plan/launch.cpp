#include "plan/launch.h"

#include <utility>

#include "base/error.h"
#include "kernels/vector_math.h"
#include "plan/tile_shapes.h"

namespace rl {
namespace {

// Meeting another thread, and moving data to its core, costs about this many cycles.
constexpr int64_t kCyclesPerThread = 2000;
// The part of the right operand that a block of tiles works through at a time.
constexpr int64_t kChunkBytes = 64 << 10;
// The same for each row or column of dot products.
constexpr int64_t kDotChunkBytes = 3 << 10;
// A right operand that stays in a core's own cache.
constexpr int64_t kResidentBytes = 512 << 10;
constexpr int64_t kCacheLine = 64;

class LaunchBuilder {
 public:
  LaunchBuilder(const Graph& graph, const std::vector<Home>& homes, const Group& group, Target target, int threads)
      : graph_(graph),
        homes_(homes),
        group_(group),
        target_(target),
        threads_(threads),
        kernel_(launch_.kernel),
        terms_(group.items.size(), -1) {}

  Launch run() {
    if (group_.is_fill()) {
      add_fill();
    } else {
      add_terms();
    }
    add_axes();
    kernel_.lanes = target_.lanes(product_ ? product_->dtype : DType::Float32);
    merge_axes();
    if (product_) kernel_.form = product_->value == 0 ? Kernel::Form::Dots : Kernel::Form::Tiles;
    if (!product_) choose_vector_axis();
    describe_accesses();
    launch_.arguments.resize(Kernel::kSettingCount);
    launch_.arguments[Kernel::kLibrary] = reinterpret_cast<int64_t>(&library_math);
    if (product_) {
      cut_tiles();
    } else {
      cut_loops();
    }
    launch_.threads = static_cast<int>(std::min<int64_t>(launch_.threads, launch_.tasks));
    add_arguments();
    find_overwritable();
    return std::move(launch_);
  }

 private:
  // In the order of the kernel's axes.
  enum Role : uint8_t { kBatch, kOuter, kColumns, kInner };
  struct Axis {
    Role role;
    int64_t size;
    Dims strides;  // of each access
  };
  struct Place {
    NodeId buffer;  // none for an Iota
    int64_t size;   // of an element
    IndexMap map;
  };
  struct ScalarArgument {
    NodeId node;
    int64_t bits;
  };

  int add_term(Kernel::Term term) {
    kernel_.terms.push_back(term);
    return static_cast<int>(kernel_.terms.size()) - 1;
  }

  int add_place(NodeId buffer, DType dtype, IndexMap map) {
    places_.push_back({buffer, buffer == kNoNode ? 1 : size_of(dtype), std::move(map)});
    return static_cast<int>(places_.size()) - 1;
  }

  int add_scalar(DType dtype, ScalarArgument argument) {
    scalars_.push_back(argument);
    return add_term({.prim = Prim::Scalar, .dtype = dtype, .index = std::ssize(scalars_) - 1});
  }

  int place_of(const Group::Item& item) {
    const Home& home = homes_[item.node];
    const std::optional<IndexMap> map = compose(group_.domain, item.map, graph_[item.node].shape, home.map).map;
    ensure(home.buffer != kNoNode && map.has_value(), "what a kernel loads is in memory");
    return add_place(home.buffer, graph_[item.node].dtype, *map);
  }

  int term_of(int index) {
    if (terms_[index] >= 0) return terms_[index];
    const Group::Item& item = group_.items[index];
    const Node& node = graph_[item.node];
    Kernel::Term term{node.prim, node.dtype};
    if (node.is_fill()) {
      return terms_[index] = add_scalar(node.dtype, {node.prim == Prim::Scalar ? item.node : kNoNode, node.value});
    }
    if (node.prim == Prim::Iota) {
      term.index = add_place(kNoNode, node.dtype, item.map);
    } else if (!item.computed) {
      term = {.prim = Prim::Input, .dtype = node.dtype, .index = place_of(item)};
    } else if (node.prim == Prim::Copy) {
      return terms_[index] = term_of(item.operands[0]);
    } else if (node.prim == Prim::Gather) {
      const int64_t limit = graph_[node.operands[0]].count() - 1 - reach_of(node.shape, node.map()).second;
      term.operands[0] = term_of(item.operands[1]);
      term.operands[1] = add_scalar(DType::Int64, {kNoNode, limit});
      term.index = place_of(group_.items[item.operands[0]]);
    } else if (node.prim != Prim::Contract) {
      for (size_t i = 0; i < item.operands.size(); ++i) term.operands[i] = term_of(item.operands[i]);
    }
    return terms_[index] = add_term(term);
  }

  void add_terms() {
    for (const Group::Item& item : group_.items) {
      if (!item.computed || graph_[item.node].prim != Prim::Contract) continue;
      product_ = &graph_[item.node];
      for (const int operand : item.operands) place_of(group_.items[operand]);
      if (product_->value == 0) continue;
      const Dims panels = graph_.map_of(product_->operands[1]).strides;
      places_[1].map.strides[group_.column_axis] =
          is_packed_product(graph_, *product_) ? panels[panels.size() - 2] : product_->value;
    }
    for (const Group::Store& store : group_.stores) {
      const int term = term_of(store.item);
      kernel_.stores.push_back({term, add_place(store.place.buffer, kernel_.terms[term].dtype, store.place.map)});
    }
  }

  void add_axes() {
    for (size_t index = 0; index < group_.domain.size(); ++index) {
      Axis axis{group_.is_inner[index] ? kInner : kOuter, group_.domain[index], {}};
      for (const Place& place : places_) axis.strides.push_back(place.map.strides[index]);
      if (product_ && axis.role == kOuter) {
        axis.role = std::cmp_equal(index, group_.column_axis) ? kColumns : axis.strides[1] != 0 ? kBatch : kOuter;
      }
      if (axis.size > 1) axes_.push_back(std::move(axis));
    }
  }

  void add_fill() {
    const Node& pad = graph_[group_.position];
    const Home& place = group_.stores[0].place;
    kernel_.stores.push_back(
        {add_scalar(pad.dtype, {kNoNode, pad.value}), add_place(place.buffer, pad.dtype, place.map)});
  }

  // Outer axes follow the first store's memory. Neighbours merge where every access runs on from one into the next.
  void merge_axes() {
    const int store = kernel_.stores[0].access;
    std::ranges::stable_sort(axes_, {}, [&](const Axis& axis) {
      return std::pair(axis.role, axis.role == kInner ? 0 : -std::abs(axis.strides[store]));
    });
    for (size_t i = axes_.size(); i-- > 1;) {
      Axis& outer = axes_[i - 1];
      const Axis& inner = axes_[i];
      const auto runs_on = [&](int64_t outer_stride, int64_t inner_stride) {
        return outer_stride == inner_stride * inner.size;
      };
      if (outer.role != inner.role || !std::ranges::equal(outer.strides, inner.strides, runs_on)) continue;
      outer = {inner.role, outer.size * inner.size, inner.strides};
      axes_.erase(axes_.begin() + static_cast<ptrdiff_t>(i));
    }
    const bool needs_depth = product_ && axes_.back().role != kInner;
    if (needs_depth) axes_.push_back({kInner, 1, Dims(places_.size(), 0)});
    if (needs_depth) axes_.back().strides[0] = 1;
  }

  // Cycles for each element, roughly.
  double vector_cost(const Axis& axis) const {
    double cost = 2 + static_cast<double>(kernel_.terms.size()) / 4;
    for (const int64_t stride : axis.strides) cost += stride == 0 || stride == 1 ? 1 : 2.0 * kernel_.lanes;
    cost *= static_cast<double>(ceil_div(axis.size, kernel_.lanes)) / static_cast<double>(axis.size);
    constexpr double kFoldCycles = 16;
    return axis.role == kInner ? cost + kFoldCycles / static_cast<double>(group_.inner_count()) : cost;
  }

  void choose_vector_axis() {
    if (!axes_.empty()) {
      // The last of equals wins.
      const auto best = std::min_element(axes_.rbegin(), axes_.rend(),
                                         [&](const Axis& a, const Axis& b) { return vector_cost(a) < vector_cost(b); })
                            .base() -
                        1;
      if (best->role == kInner) kernel_.form = Kernel::Form::Along;
      std::rotate(best, best + 1,
                  std::find_if(best, axes_.end(), [&](const Axis& axis) { return axis.role != best->role; }));
    }
    if (axes_.empty() || axes_[0].role == kInner) axes_.insert(axes_.begin(), {kOuter, 1, Dims(places_.size(), 1)});
  }

  void describe_accesses() {
    kernel_.batch_rank = static_cast<int>(std::ranges::count(axes_, kBatch, &Axis::role));
    kernel_.inner_rank = static_cast<int>(std::ranges::count(axes_, kInner, &Axis::role));
    kernel_.outer_rank = static_cast<int>(axes_.size()) - kernel_.inner_rank;
    for (size_t access = 0; access < places_.size(); ++access) {
      const bool along = kernel_.form == Kernel::Form::Along || (product_ && access < 2);
      const int64_t stride = (along ? axes_.back() : axes_[kernel_.outer_rank - 1]).strides[access];
      const bool varies = std::ranges::any_of(
          axes_, [&](const Axis& axis) { return axis.role == kInner && axis.strides[access] != 0; });
      const Kernel::Step step = stride == 0 ? Kernel::Step::Zero : stride == 1 ? Kernel::Step::Unit : Kernel::Step::Any;
      kernel_.accesses.push_back(product_ && access == 1 ? Kernel::Access{Kernel::Step::Any, true}
                                                         : Kernel::Access{step, varies});
    }
  }

  int64_t count_of(Role role) const {
    int64_t count = 1;
    for (const Axis& axis : axes_) count *= axis.role == role ? axis.size : 1;
    return count;
  }

  void choose_threads(double cycles) {
    launch_.cycles = cycles;
    launch_.threads = static_cast<int>(std::clamp<double>(cycles / kCyclesPerThread, 1, threads_));
  }

  void cut_loops() {
    const Axis& last = axes_[kernel_.outer_rank - 1];
    double cycles = vector_cost(kernel_.form == Kernel::Form::Along ? axes_.back() : last);
    for (const Kernel::Term& term : kernel_.terms) {
      cycles += kind_of(term.prim) == PrimKind::RealMath && term.prim >= Prim::Sqrt ? 1 : 0;
    }
    choose_threads(cycles * static_cast<double>(count_of(kOuter) * count_of(kInner)));
    const int64_t rows = count_of(kOuter) / last.size;
    const bool rows_suffice = rows % launch_.threads == 0 || rows >= 16 * launch_.threads;
    const int64_t step = kernel_.form == Kernel::Form::Across ? kernel_.lanes : 1;
    const int64_t chunk = round_up(ceil_div(last.size, rows_suffice ? 1 : launch_.threads), step);
    launch_.arguments[Kernel::kChunk] = chunk;
    launch_.tasks = rows * ceil_div(last.size, chunk);
  }

  void choose_tile() {
    const int64_t rows = count_of(kOuter);
    if (kernel_.form == Kernel::Form::Dots) {
      const TileShape tile = choose_dot_tile(target_, rows, count_of(kColumns));
      kernel_.tile_rows = tile.rows;
      kernel_.tile_vectors = tile.vectors;
      return;
    }
    kernel_.tile_vectors = static_cast<int>(product_->value / kernel_.lanes);
    // A small product of two activations changes with the input's length, so it keeps to one height.
    const bool is_minor = graph_[graph_.base_of(product_->operands[1])].prim != Prim::Input &&
                          product_->count() * count_of(kInner) < (1 << 24);
    kernel_.tile_rows = is_minor && rows > 1 ? max_tile_rows(target_, kernel_.tile_vectors)
                                             : choose_tile_rows(target_, rows, kernel_.tile_vectors);
  }

  void cut_tiles() {
    choose_tile();
    const bool takes_dots = kernel_.form == Kernel::Form::Dots;
    const bool is_packed = is_packed_product(graph_, *product_);
    const int64_t width = kernel_.panel_width();
    const int64_t line = width * size_of(product_->dtype);
    const int64_t rows = count_of(kOuter);
    const int64_t depth = count_of(kInner);
    const int64_t panels = ceil_div(count_of(kColumns), width);
    const int64_t strips = count_of(kBatch) * panels;
    const int64_t tiles = ceil_div(rows, kernel_.tile_rows);
    choose_threads(static_cast<double>(strips * tiles) *
                   static_cast<double>(depth * tile_step_cost(kernel_.tile_rows, kernel_.tile_vectors)) / 2);

    // Blocks are as large as the busiest thread's share allows.
    const auto busiest = [&](int64_t size) {
      return ceil_div(strips * ceil_div(tiles, size), launch_.threads) * (8 * size + 1);
    };
    const int64_t largest = std::min<int64_t>(tiles, Kernel::kMaxBlockRows / kernel_.tile_rows);
    int64_t block_tiles = largest;
    for (int64_t size = largest - 1; 2 * size >= largest; --size) {
      if (busiest(size) < busiest(block_tiles)) block_tiles = size;
    }
    launch_.tasks = strips * ceil_div(tiles, block_tiles);

    const int64_t run = axes_.back().size;
    const int64_t chunk = block_tiles == 1 ? depth
                          : takes_dots     ? kDotChunkBytes / size_of(product_->dtype)
                                           : kChunkBytes / line;
    launch_.arguments[Kernel::kChunk] = block_tiles * kernel_.tile_rows;
    launch_.arguments[Kernel::kDepthChunk] =
        round_up(ceil_div(run, ceil_div(run, chunk)), takes_dots ? kernel_.lanes : 1);
    launch_.arguments[Kernel::kLastPanel] = is_packed ? panels * width : count_of(kColumns) - width;
    launch_.arguments[Kernel::kSlabChunk] = std::max<int64_t>(chunk / run, 1);
    // Batches that are windows on one image share its columns, which should still be in the cache for the next.
    const bool batches_overlap =
        graph_[graph_.base_of(product_->operands[1])].count() * 2 <= count_of(kBatch) * depth * count_of(kColumns) &&
        2 * panels * depth * line > kResidentBytes;
    launch_.arguments[Kernel::kPanelOrder] = batches_overlap                          ? Kernel::kPanelsBeforeBatches
                                             : panels * depth * line > kResidentBytes ? Kernel::kPanelsBeforeRows
                                                                                      : Kernel::kPanelsLast;
    kernel_.prefetches = is_packed && block_tiles > 1;
    launch_.arguments[Kernel::kPrefetchStep] = std::min(ceil_div(line, block_tiles), kCacheLine);
  }

  void find_overwritable() {
    for (const Kernel::Store& store : kernel_.stores) {
      const Place& written = places_[store.access];
      for (const Kernel::Term& term : kernel_.terms) {
        if (term.prim != Prim::Input) continue;
        const NodeId read = places_[term.index].buffer;
        const auto is_in_step = [&](const Place& place) {
          const bool is_loaded = std::ranges::any_of(kernel_.terms, [&](const Kernel::Term& other) {
            return other.prim == Prim::Input && &places_[other.index] == &place;
          });
          return place.buffer != read || (is_loaded && place.size == written.size && place.map == written.map);
        };
        const bool is_sole_store = std::ranges::count(places_, written.buffer, &Place::buffer) == 1;
        if (is_sole_store && graph_[read].bytes() == graph_[written.buffer].bytes() &&
            std::ranges::all_of(places_, is_in_step)) {
          launch_.overwritable.emplace_back(read, written.buffer);
        }
      }
    }
  }

  void add_arguments() {
    std::vector<int64_t>& arguments = launch_.arguments;
    const auto add = [&](int64_t value, NodeId patch) {
      if (patch != kNoNode) launch_.patches.push_back({static_cast<int>(arguments.size()), patch});
      arguments.push_back(value);
    };
    for (const Axis& axis : axes_) add(axis.size, kNoNode);
    for (size_t access = 0; access < places_.size(); ++access) {
      add(places_[access].map.offset * places_[access].size, places_[access].buffer);
      for (const Axis& axis : axes_) add(axis.strides[access], kNoNode);
    }
    for (const auto& [node, bits] : scalars_) add(bits, node);
  }

  const Graph& graph_;
  const std::vector<Home>& homes_;
  const Group& group_;
  Target target_;
  int threads_;
  Launch launch_;
  Kernel& kernel_;
  std::vector<int> terms_;  // of each item
  std::vector<Place> places_;
  std::vector<ScalarArgument> scalars_;
  std::vector<Axis> axes_;
  const Node* product_ = nullptr;
};

}  // namespace

Launch make_launch(const Graph& graph, const std::vector<Home>& homes, const Group& group, Target target, int threads) {
  return LaunchBuilder(graph, homes, group, target, threads).run();
}

}  // namespace rl
