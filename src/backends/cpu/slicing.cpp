// Cuts a chain of kernels into pieces along their common outer axes, and estimates which cut is fastest. For attention
// a piece is some queries of one head: a thread takes it through all the kernels, and its scores stay in the cache.
#include "backends/cpu/slicing.h"

#include <numeric>

#include "backends/cpu/halo.h"
#include "base/buffer.h"
#include "graph/winograd.h"

namespace rl {
namespace {

constexpr int64_t kBandStart = sizeof(Pipeline::Progress);

using When = Pipeline::When;

NodeId stored_buffer(const Schedule& schedule) { return schedule.places[schedule.kernel.stores[0].access].buffer; }

// A copy of the chain whose axes shrink as it is cut.
class Slicer {
 public:
  Slicer(const Graph& graph, std::span<const Schedule* const> chain, const Target& target, int threads)
      : graph_(graph), target_(target), threads_(threads) {
    if (graph[stored_buffer(*chain[0])].prim == Prim::Pad) {
      halo_ = Halo::between(graph, *chain[0], *chain[1]);
      if (!halo_) return;
      feeder_ = chain[0];
      chain = chain.subspan(1);
    }
    for (const Schedule* schedule : chain) {
      if (!schedules_.empty()) spans_.push_back(graph[stored_buffer(schedules_.back())].count());
      schedules_.push_back(*schedule);
    }
  }

  std::optional<Slicing> find_best() {
    if (schedules_.empty()) return std::nullopt;
    const double plain = unsliced_cycles();
    std::optional<Slicing> best;
    std::vector<Slicing::Cut> cuts;
    int64_t outer = 1;
    while (const std::optional<Slicing::Cut> cut = next_cut(cuts.size())) {
      cuts.push_back(*cut);
      const Dims units = apply(*cut);
      for (int64_t parts = 1; parts < cut->count;
           parts = std::max(parts + 1, parts + parts / costs_.piece_size_steps)) {
        const int64_t pieces = ceil_div(cut->count, parts);
        if (ceil_div(cut->count, pieces) != parts) continue;
        if (halo_ && (cuts.size() < halo_->reader_axes.size() || !halo_->allows(parts * units[0]))) continue;
        resize(*cut, units, parts);
        const double gain = plain - sliced_cycles(outer * pieces, parts, *cut);
        if (gain > (best ? best->gain : 0)) best = Slicing{cuts, parts, gain};
      }
      resize(*cut, units, 1);
      outer *= cut->count;
    }
    return best;
  }

  Launch build(const Slicing& slicing) {
    Launch launch;
    launch.pipeline = std::make_shared<Pipeline>();
    Pipeline& pipeline = *launch.pipeline;
    launch.arguments.resize(Pipeline::kFirstStage);
    std::vector<Dims> units;
    for (const Slicing::Cut& cut : slicing.cuts) {
      units.push_back(apply(cut));
      pipeline.counts.push_back(cut.count);
    }
    const Slicing::Cut& last = slicing.cuts.back();
    pipeline.counts.back() = ceil_div(last.count, slicing.parts);
    const int64_t band = slicing.parts * units.back()[0];
    // The arrays take turns in two places, after the band of a halo.
    int64_t room[2] = {0, 0};
    for (size_t link = 0; link < spans_.size(); ++link) {
      room[link % 2] = std::max(room[link % 2], round_up(link_bytes(link) * slicing.parts, Buffer::kAlignment));
    }
    starts_[0] = kBandStart + (halo_ ? round_up(halo_->bytes_for(band), Buffer::kAlignment) : 0);
    starts_[1] = starts_[0] + room[0];
    pipeline.scratch_bytes = starts_[1] + room[1];
    if (halo_) pipeline.border = halo_->border_for(band);
    launch.tasks = product(pipeline.counts);
    launch.threads = static_cast<int>(std::min<int64_t>(threads_, launch.tasks));
    const auto add_set = [&](int64_t piece) {
      const int64_t parts = std::min(slicing.parts, last.count - piece * slicing.parts);
      resize(last, units.back(), parts);
      pipeline.stages.emplace_back();
      if (halo_) {
        Dims steps(units.size(), 1);
        steps.back() = band * halo_->stride();
        for (const When when : {When::Afresh, When::CarryingOn}) {
          if (piece == 0 && when == When::CarryingOn) continue;
          const std::optional<Schedule> feeder =
              halo_->feeder_for(piece * band, parts * units.back()[0], when == When::CarryingOn);
          if (feeder) add_stage(launch, *feeder, halo_->feeder_axes, steps, when);
        }
      }
      for (size_t index = 0; index < schedules_.size(); ++index) {
        Dims axes;
        Dims steps;
        for (size_t level = 0; level < units.size(); ++level) {
          axes.push_back(slicing.cuts[level].axes[index]);
          steps.push_back(units[level][index]);
        }
        steps.back() *= slicing.parts;
        add_stage(launch, schedules_[index], axes, steps, When::Always);
      }
      return pipeline.stages.size() - 1;
    };
    const int64_t last_piece = pipeline.counts.back() - 1;
    add_set(halo_ ? 1 : 0);
    if (halo_) pipeline.first_set = add_set(0);
    if (halo_ ? last_piece > 1 : last.count % slicing.parts != 0) pipeline.last_set = add_set(last_piece);
    return launch;
  }

 private:
  NodeId link_buffer(size_t link) const { return stored_buffer(schedules_[link]); }
  int64_t link_bytes(size_t link) const { return spans_[link] * size_of(graph_[link_buffer(link)].dtype); }

  // The link that a place of a schedule belongs to, or -1.
  int link_of(size_t index, size_t place) const {
    const NodeId buffer = schedules_[index].places[place].buffer;
    if (index > 0 && buffer == link_buffer(index - 1)) return static_cast<int>(index) - 1;
    return index < spans_.size() && buffer == link_buffer(index) ? static_cast<int>(index) : -1;
  }

  // The axis that walks the whole of what is left of each array that the schedule shares.
  int64_t outermost_axis(size_t index, size_t level) const {
    const Schedule& schedule = schedules_[index];
    for (int64_t axis = 0; axis < std::ssize(schedule.axes) && schedule.axes[axis].role <= Schedule::kOuter; ++axis) {
      bool walks = schedule.axes[axis].size > 1 && (!halo_ || index > 0 || axis == halo_->reader_axes[level]);
      for (size_t place = 0; place < schedule.places.size(); ++place) {
        const int link = link_of(index, place);
        walks &= link < 0 || schedule.axes[axis].strides[place] * schedule.axes[axis].size == spans_[link];
      }
      if (walks) return axis;
    }
    return -1;
  }

  // Whether one step along the axis reaches nothing of another's.
  bool stays_apart(size_t index, size_t axis) const {
    const Schedule& schedule = schedules_[index];
    const bool transforms = schedule.kernel.is<WinogradForm>();
    for (size_t place = 0; place < schedule.places.size(); ++place) {
      if (link_of(index, place) < 0) continue;
      if (!schedule.walks_evenly(place)) return false;
      int64_t reach = schedule.places[place].offset + (place == 0 ? schedule.kernel.coding().span - 1 : 0);
      for (size_t other = 0; other < schedule.axes.size(); ++other) {
        const auto& [role, size, strides] = schedule.axes[other];
        const int64_t steps = transforms && place > 0 && role == Schedule::kInner
                                  ? result_side(schedule.anchor->get<WinogradMatrix>())
                                  : size;
        reach += other == axis ? 0 : (steps - 1) * strides[place];
      }
      if (reach >= schedule.axes[axis].strides[place]) return false;
    }
    return true;
  }

  // Short vectors in many rows are slow, and so are windows on an image that are not taken panel by panel.
  bool spoils_order(const Schedule& schedule, int64_t axis) const {
    if (schedule.kernel.is<AcrossForm>()) return axis > 0 && axis == schedule.kernel.outer_rank - 1;
    return schedule.kernel.contracts() && schedule.axes[axis].role == Schedule::kBatch &&
           goes_by_panels(graph_, schedule, costs_);
  }

  std::optional<Slicing::Cut> next_cut(size_t level) const {
    if (halo_ && level == halo_->reader_axes.size()) return std::nullopt;
    Slicing::Cut cut{0, {}};
    for (size_t index = 0; index < schedules_.size(); ++index) {
      const int64_t axis = outermost_axis(index, level);
      if (axis < 0 || !stays_apart(index, axis) || spoils_order(schedules_[index], axis)) return std::nullopt;
      cut.axes.push_back(axis);
      cut.count = std::gcd(cut.count, schedules_[index].axes[axis].size);
    }
    if (halo_ && level + 1 < halo_->reader_axes.size() && cut.count != schedules_[0].axes[cut.axes[0]].size) {
      return std::nullopt;
    }
    return cut.count > 1 ? std::optional(cut) : std::nullopt;
  }

  // Leaves one part. Gives its extent in each schedule.
  Dims apply(const Slicing::Cut& cut) {
    Dims units;
    for (size_t index = 0; index < schedules_.size(); ++index) {
      units.push_back(schedules_[index].axes[cut.axes[index]].size /= cut.count);
    }
    for (int64_t& span : spans_) span /= cut.count;
    return units;
  }

  void resize(const Slicing::Cut& cut, const Dims& units, int64_t parts) {
    for (size_t index = 0; index < schedules_.size(); ++index) {
      schedules_[index].axes[cut.axes[index]].size = units[index] * parts;
    }
  }

  // What several threads share crosses between their caches, however small it is.
  double traffic(double bytes, int threads) const {
    if (threads == 1 && 2 * bytes <= static_cast<double>(costs_.cache_bytes)) return 0;
    return bytes *
           (bytes < costs_.shared_cache_bytes ? costs_.shared_cache_cycles_per_byte : costs_.memory_cycles_per_byte);
  }

  double unsliced_cycles() const {
    double cycles = 0;
    for (const Schedule& schedule : schedules_) {
      cycles += cycles_of(graph_, schedule, target_) + 2 * costs_.cycles_per_stage * threads_;
    }
    for (size_t link = 0; link < spans_.size(); ++link) {
      cycles += traffic(static_cast<double>(link_bytes(link)), threads_);
    }
    if (halo_) {
      cycles += cycles_of(graph_, *feeder_, target_) + 2 * costs_.cycles_per_stage * threads_ +
                traffic(static_cast<double>(graph_[halo_->buffer].bytes()), threads_);
    }
    return cycles / threads_;
  }

  double sliced_cycles(int64_t pieces, int64_t parts, const Slicing::Cut& cut) const {
    double cycles = 0;
    double weights = 0;  // the bytes that every piece reads
    double held = 0;
    double once = 0;
    const auto add_schedule = [&](const Schedule& schedule, int64_t axis) {
      cycles += cycles_of(graph_, schedule, target_) + costs_.cycles_per_stage;
      if (!schedule.kernel.contracts() || schedule.axes[axis].role == Schedule::kBatch) return;
      weights += static_cast<double>(schedule.count_of(Schedule::kBatch) * schedule.count_of(Schedule::kColumns) *
                                     schedule.column_bytes());
    };
    const auto add_array = [&](int64_t bytes) {
      cycles += traffic(static_cast<double>(bytes), 1);
      held += static_cast<double>(bytes);
    };
    for (size_t index = 0; index < schedules_.size(); ++index) add_schedule(schedules_[index], cut.axes[index]);
    for (size_t link = 0; link < spans_.size(); ++link) add_array(link_bytes(link) * parts);
    if (halo_) {
      const int64_t band = schedules_[0].axes[cut.axes[0]].size;
      // Each thread starts afresh once.
      const Schedule afresh = *halo_->feeder_for(band, band, false);
      const Schedule usual = halo_->feeder_for(band, band, true).value_or(afresh);
      const double carrying = static_cast<double>(halo_->carried_bytes()) * costs_.cycles_per_carried_byte;
      add_schedule(usual, halo_->feeder_axes.back());
      cycles += carrying;
      once = cycles_of(graph_, afresh, target_) - cycles_of(graph_, usual, target_) - carrying;
      add_array(halo_->bytes_for(band));
    }
    if (held + weights > static_cast<double>(costs_.cache_bytes)) {
      cycles += weights * costs_.prefetched_cycles_per_byte * (weights < costs_.shared_cache_bytes ? 1 : 4);
    }
    // Each thread now fetches all of the weights, where it had a share of them.
    return cycles * static_cast<double>(ceil_div(pieces, threads_)) + once +
           weights * costs_.shared_cache_cycles_per_byte * (threads_ - 1) / threads_;
  }

  // Where in the scratch memory the buffer lies, if it does.
  std::optional<int64_t> start_of(NodeId buffer) const {
    for (size_t link = 0; link < spans_.size(); ++link) {
      if (buffer == link_buffer(link)) return starts_[link % 2];
    }
    return halo_ && buffer == halo_->buffer ? std::optional(kBandStart) : std::nullopt;
  }

  // From one piece to the next, the schedule takes these steps along these axes.
  void add_stage(Launch& launch, const Schedule& schedule, const Dims& axes, const Dims& steps, When when) const {
    Launch part = make_launch(graph_, schedule, target_, 1);
    const auto first = static_cast<int>(launch.arguments.size());
    std::vector<Pipeline::Move> moves;
    for (size_t place = 0; place < part.kernel.accesses.size(); ++place) {
      const std::optional<int64_t> start = start_of(schedule.places[place].buffer);
      Pipeline::Move& move = moves.emplace_back(
          Pipeline::Move{part.kernel.address_argument(static_cast<int>(place)), start.has_value(), {}});
      if (start) {
        part.arguments[move.argument] += *start;
        std::erase_if(part.patches, [&](const Launch::Patch& patch) { return patch.argument == move.argument; });
        continue;
      }
      for (size_t level = 0; level < axes.size(); ++level) {
        move.steps.push_back(schedule.axes[axes[level]].strides[place] * steps[level] * schedule.places[place].size);
      }
    }
    for (const auto& [argument, node] : part.patches) launch.patches.push_back({first + argument, node});
    launch.arguments.insert(launch.arguments.end(), part.arguments.begin(), part.arguments.end());
    if (launch.pipeline->stages.size() == 1 && when != When::Afresh) {
      launch.cycles += part.cycles * static_cast<double>(launch.tasks);
    }
    launch.pipeline->stages.back().push_back({std::move(part.kernel), nullptr, part.tasks, first,
                                              static_cast<int>(part.arguments.size()), std::move(moves), when});
  }

  const Graph& graph_;
  const Target& target_;
  const CostModel& costs_ = target_.costs;
  int threads_;
  std::vector<Schedule> schedules_;
  Dims spans_;  // the elements of each link in one part
  int64_t starts_[2] = {0, 0};
  // If the chain starts with a halo, its first schedule is kept apart.
  std::optional<Halo> halo_;
  const Schedule* feeder_ = nullptr;
};

}  // namespace

std::optional<Slicing> best_slicing(const Graph& graph, std::span<const Schedule* const> chain, const Target& target,
                                    int threads) {
  return Slicer(graph, chain, target, threads).find_best();
}

Launch make_pipeline(const Graph& graph, std::span<const Schedule* const> chain, const Slicing& slicing,
                     const Target& target, int threads) {
  return Slicer(graph, chain, target, threads).build(slicing);
}

}  // namespace rl
