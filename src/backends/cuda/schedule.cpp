// Gives a fused group its threads, so that those of a warp touch neighbouring memory. With float32 arrays:
//
//   x + y               a thread for every four elements, which it loads as one vector
//   x.softmax(-1)       a team along each row, whose threads take every team-th vector of it
//   x.sum(0)            a warp across 32 columns, and as many warps down them as it takes to fill the GPU
#include "backends/cuda/schedule.h"

#include <algorithm>
#include <bit>

namespace rl::cuda {
namespace {

int64_t power_at_least(int64_t n) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(n))); }
int64_t power_at_most(int64_t n) { return static_cast<int64_t>(std::bit_floor(std::max<uint64_t>(n, 1))); }

class LaunchBuilder {
 public:
  LaunchBuilder(Expression expression, const CostModel& costs) : expression_(std::move(expression)), costs_(costs) {
    kernel_.terms.assign(expression_.terms.begin(), expression_.terms.end());
    kernel_.stores.assign(expression_.stores.begin(), expression_.stores.end());
  }

  Launch run(const Group& group, bool is_deterministic) {
    add_axes(group);
    if (expression_.scatter) choose_scatter(is_deterministic);
    merge_axes();
    if (!kernel_.scatters() && !axes_.back().is_inner) tile_transposition();
    loops_.inner_rank = static_cast<int>(std::ranges::count(axes_, true, &Axis::is_inner));
    loops_.outer_rank = static_cast<int>(axes_.size()) - loops_.inner_rank;
    const bool is_along = loops_.inner_rank > 0 && runs_along_rows();
    if ((loops_.inner_rank == 0 || is_along) && !kernel_.scatters() && !kernel_.scans()) choose_lanes();
    if (loops_.inner_rank > 0 && !kernel_.scatters()) is_along ? team_up_along() : team_up_across();
    if (loops_.inner_rank > 0 && !kernel_.scatters() && !kernel_.scans()) choose_steps();
    kernel_.block_size = std::max(costs_.block_size, loops_.team * loops_.team_stride);
    const int64_t rows = ceil_div(count(false), loops_.inner_rank == 0 ? loops_.lanes : 1);
    launch_.blocks = ceil_div(rows, kernel_.block_size / loops_.team);
    describe_accesses();
    add_arguments();
    return std::move(launch_);
  }

 private:
  struct Axis {
    bool is_inner;
    int64_t size;
    Dims strides;  // of each place
  };

  size_t place_count() const { return expression_.places.size(); }

  int64_t count(bool inner) const {
    int64_t total = 1;
    for (const Axis& axis : axes_) total *= axis.is_inner == inner ? axis.size : 1;
    return total;
  }

  bool varies_inside(size_t place) const {
    return std::ranges::any_of(axes_, [&](const Axis& axis) { return axis.is_inner && axis.strides[place] != 0; });
  }

  void add_axes(const Group& group) {
    for (size_t index = 0; index < group.domain.size(); ++index) {
      if (group.domain[index] == 1) continue;
      Axis& axis = axes_.emplace_back(group.is_inner[index] != 0, group.domain[index]);
      for (const Dims& strides : expression_.strides) axis.strides.push_back(strides[index]);
    }
    // Fusion may have expected a reduction that then stayed out.
    const auto needs_row = [](const Term& term) { return is_reduction(term.prim) || term.prim == Prim::Scan; };
    const auto stores_inside = [&](const Expression::Store& store) { return varies_inside(store.access); };
    if (std::ranges::none_of(kernel_.terms, needs_row) && std::ranges::all_of(kernel_.stores, stores_inside)) {
      for (Axis& axis : axes_) axis.is_inner = false;
    }
  }

  void choose_scatter(bool is_deterministic) {
    const auto& [combiner, offset_term, limit_term] = *expression_.scatter;
    for (Axis& axis : axes_) axis.is_inner = axis.strides[kernel_.stores[0].access] == 0;
    const bool is_ordered = is_deterministic || count(true) <= costs_.most_ordered_collisions;
    for (Axis& axis : axes_) axis.is_inner &= is_ordered;
    kernel_.scatter = {combiner, offset_term, limit_term, is_ordered};
  }

  // The place whose memory the outer axes follow: the largest array that rows are read from, or else what is stored.
  size_t leading_place() const {
    size_t leader = kernel_.stores[0].access;
    int64_t most = 0;
    for (size_t place = 0; place < place_count() && count(true) > 1 && !kernel_.scatters(); ++place) {
      int64_t elements = expression_.places[place].buffer != kNoNode && varies_inside(place);
      for (const Axis& axis : axes_) elements *= axis.strides[place] != 0 ? axis.size : 1;
      if (elements > most) std::tie(leader, most) = std::tie(place, elements);
    }
    return leader;
  }

  // Neighbours merge where every access runs on from one into the next.
  void merge_axes() {
    const size_t leader = leading_place();
    const bool keeps_order = kernel_.scatters();
    std::ranges::stable_sort(axes_, {}, [&](const Axis& axis) {
      const int64_t stride = std::abs(axis.strides[leader]);
      return std::pair(axis.is_inner, axis.is_inner || keeps_order || stride == 0 ? INT64_MIN : -stride);
    });
    for (size_t i = axes_.size(); i-- > 1;) {
      Axis& outer = axes_[i - 1];
      const Axis& inner = axes_[i];
      const auto runs_on = [&](int64_t outer_stride, int64_t stride) { return outer_stride == stride * inner.size; };
      if (outer.is_inner != inner.is_inner || !std::ranges::equal(outer.strides, inner.strides, runs_on)) continue;
      outer = {inner.is_inner, outer.size * inner.size, inner.strides};
      axes_.erase(axes_.begin() + static_cast<ptrdiff_t>(i));
    }
    if (axes_.empty() || axes_[0].is_inner) axes_.insert(axes_.begin(), {false, 1, Dims(place_count())});
  }

  // If an array lies along another axis than the leader does, a block takes a square of the two: the last axis is cut
  // into runs of about a cache line, and the other comes just before those.
  void tile_transposition() {
    constexpr int64_t kLine = 32;
    constexpr int64_t kShortest = 8;
    const Axis last = axes_.back();
    const auto is_crossed = [&](const Axis& axis) {
      return axis.size >= kShortest && std::ranges::any_of(all_axes(place_count()), [&](int64_t place) {
               return expression_.places[place].buffer != kNoNode && axis.strides[place] == 1 &&
                      last.strides[place] >= kShortest;
             });
    };
    const auto crossed = std::find_if(axes_.begin(), axes_.end() - 1, is_crossed);
    if (crossed == axes_.end() - 1) return;
    int64_t run = last.size;
    for (int64_t tried = 2 * kLine; tried >= kShortest; --tried) {
      const auto rank = [&](int64_t size) {
        return std::pair(size <= 2 * kLine && size % 4 == 0, -std::abs(size - kLine));
      };
      if (last.size % tried == 0 && rank(tried) > rank(run)) run = tried;
    }
    const Axis other = std::move(*crossed);
    axes_.erase(crossed);
    axes_.pop_back();
    if (run < last.size) {
      Axis& runs = axes_.emplace_back(false, last.size / run, last.strides);
      for (int64_t& stride : runs.strides) stride *= run;
    }
    axes_.insert(axes_.end(), {other, {false, run, last.strides}});
  }

  // Whether a row's elements adjoin more than those of neighbouring rows do.
  bool runs_along_rows() const {
    const size_t leader = leading_place();
    const int64_t across = std::abs(axes_[loops_.outer_rank - 1].strides[leader]);
    return count(true) > costs_.longest_lone_row && (across == 0 || std::abs(axes_.back().strides[leader]) <= across);
  }

  bool takes_vectors(size_t place, int lanes) const {
    const auto& [buffer, size, offset] = expression_.places[place];
    const auto gathers = [&](const Term& term) {
      return term.prim == Prim::Gather && std::cmp_equal(term.index, place);
    };
    const auto keeps_alignment = [&](const Axis& axis) { return axis.strides[place] % lanes == 0; };
    return lanes > 1 && buffer != kNoNode && axes_.back().strides[place] == 1 && offset % lanes == 0 &&
           std::all_of(axes_.begin(), axes_.end() - 1, keeps_alignment) && std::ranges::none_of(kernel_.terms, gathers);
  }

  void choose_lanes() {
    if (count(false) * count(true) < costs_.fewest_in_vectors) return;
    int64_t widest = kernel_.terms.size() > costs_.most_terms_in_wide_vectors ? 8 : 2;
    for (size_t place = 0; place < place_count(); ++place) {
      if (takes_vectors(place, 2)) widest = std::max(widest, expression_.places[place].size);
    }
    const bool may_have_tail = axes_.size() == 1;
    for (int lanes = kWidestAccess / static_cast<int>(widest); lanes > 1; lanes /= 2) {
      const auto fits = [&](int64_t place) { return takes_vectors(place, lanes); };
      if ((!may_have_tail && axes_.back().size % lanes != 0) || std::ranges::none_of(all_axes(place_count()), fits)) {
        continue;
      }
      loops_.lanes = lanes;
      loops_.has_tail = axes_.back().size % lanes != 0;
      return;
    }
  }

  void team_up_along() {
    const int64_t steps = count(true) / loops_.lanes;
    const int64_t wanted = std::max({int64_t{kWarp}, ceil_div(costs_.threads_to_fill, count(false)),
                                     ceil_div(steps, costs_.usual_steps_along_row)});
    // A scan passes its totals on by shuffles.
    const int64_t most = kernel_.scans() ? kWarp : costs_.largest_team;
    loops_.team = static_cast<int>(std::min({power_at_least(wanted), power_at_least(steps), most}));
  }

  void team_up_across() {
    if (kernel_.scans() || count(true) <= costs_.longest_lone_row) return;
    const int64_t rows = std::min<int64_t>(power_at_least(count(false)), kWarp);
    loops_.team = static_cast<int>(
        std::min({power_at_least(ceil_div(costs_.threads_to_fill, count(false))),
                  power_at_most(count(true) / costs_.fewest_steps_across_rows), costs_.largest_team / rows}));
    if (loops_.team > 1) loops_.team_stride = static_cast<int>(rows);
  }

  void choose_steps() {
    const int64_t needed = ceil_div(count(true) / loops_.lanes, loops_.team);
    const int64_t affordable = costs_.most_unrolled_terms / std::ssize(kernel_.terms) / loops_.lanes;
    loops_.is_resident = needed <= std::min({affordable, costs_.most_resident_elements / loops_.lanes,
                                             2 * costs_.usual_steps_along_row + 1});
    // Each pass has its own loop.
    const int64_t unrolled =
        std::min({needed, affordable / 4, costs_.usual_steps_along_row * (loops_.lanes == 1 ? 2 : 1)});
    loops_.steps = static_cast<int>(loops_.is_resident ? needed : power_at_most(unrolled));
  }

  void describe_accesses() {
    // The last block's idle threads count on past the end.
    constexpr int64_t kNarrowLimit = INT32_MAX - (1 << 16);
    loops_.is_wide = std::max(count(false), count(true)) > kNarrowLimit;
    for (size_t place = 0; place < place_count(); ++place) {
      Kernel::Access& access = kernel_.accesses.emplace_back();
      int64_t reach = 0;
      for (const Axis& axis : axes_) {
        const int64_t stride = axis.strides[place];
        access.steps.push_back(stride == 0 ? Kernel::Step::Zero : stride == 1 ? Kernel::Step::Unit : Kernel::Step::Any);
        reach += std::abs(stride) * (axis.size - 1);
      }
      access.is_vector = takes_vectors(place, loops_.lanes);
      loops_.is_wide |= reach > kNarrowLimit;
    }
  }

  void add_arguments() {
    std::vector<int64_t>& arguments = launch_.arguments;
    const int lanes = loops_.has_tail ? 1 : loops_.lanes;
    arguments = {count(false) / (loops_.inner_rank == 0 ? lanes : 1),
                 count(true) / (loops_.inner_rank > 0 ? lanes : 1)};
    for (const Axis& axis : axes_) {
      const int64_t extent = axis.size / (&axis == &axes_.back() ? lanes : 1);
      // Granlund and Montgomery's method, for dividends below 2^31.
      const int shift = loops_.is_wide ? 0 : 31 + static_cast<int>(std::bit_width(static_cast<uint64_t>(extent - 1)));
      arguments.insert(arguments.end(), {extent, (int64_t{1} << shift) / extent + 1, shift});
    }
    for (size_t place = 0; place < place_count(); ++place) {
      const auto& [buffer, size, offset] = expression_.places[place];
      const auto address = static_cast<int>(arguments.size());
      if (buffer != kNoNode) launch_.patches.push_back({address, buffer});
      if (kernel_.accesses[place].is_vector) launch_.alignments.push_back({address, size * loops_.lanes});
      arguments.push_back(offset * size);
      for (const Axis& axis : axes_) arguments.push_back(axis.strides[place]);
    }
    for (const auto& [node, bits] : expression_.scalars) {
      if (node != kNoNode) launch_.patches.push_back({static_cast<int>(arguments.size()), node});
      arguments.push_back(node == kNoNode ? bits : 0);
    }
  }

  Expression expression_;
  const CostModel& costs_;
  Launch launch_;
  Kernel& kernel_ = launch_.kernel;
  Kernel::Loops& loops_ = kernel_.loops;
  std::vector<Axis> axes_;  // the outer ones first
};

}  // namespace

Launch make_launch(const Graph& graph, const std::vector<Home>& homes, const Group& group, const CostModel& costs,
                   bool is_deterministic) {
  ExpressionBuilder builder(graph, homes, group);
  builder.add_stores();
  return LaunchBuilder(std::move(builder.expression), costs).run(group, is_deterministic);
}

}  // namespace rl::cuda
