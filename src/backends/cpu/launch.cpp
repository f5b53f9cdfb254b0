// Gives a scheduled kernel its tile shape and its arguments, and cuts its work into tasks for the threads. A task of a
// product is a block of rows in one panel of columns, and a task of any other kernel is a run of its last outer axis.
#include "backends/cpu/launch.h"

#include <numeric>
#include <utility>

#include "backends/cpu/general_kernels.h"
#include "backends/cpu/kernel_stock.h"
#include "backends/cpu/tile_shapes.h"

namespace rl {
namespace {

using enum Schedule::Role;

// Beyond this many steps, one running sum loses digits that PyTorch's blocks keep.
constexpr int64_t kLongestRunningSum = 4096;

// As many plain ones as it takes the time of.
int steps_in_line(const Coding& coding) {
  return coding.kind == Coding::NibbleDots ? coding.span / 2 : coding.decodes() ? coding.span : 1;
}

TileShape tile_of(const Graph& graph, const Schedule& schedule, const Target& target) {
  const int64_t rows = schedule.count_of(kOuter);
  if (schedule.kernel.is<DotForm>()) return choose_dot_tile(target, rows, schedule.count_of(kColumns));
  const Node& product = *schedule.anchor;
  const auto vectors = static_cast<int>(product.get<Contraction>().panel_width / schedule.kernel.lanes);
  // A small product of two activations changes with the input's length, so it keeps to one height.
  const bool is_minor = graph[graph.base_of(product.operands[1])].prim != Prim::Input &&
                        product.count() * schedule.count_of(kInner) < target.costs.minor_product;
  // So does a single product, where a short tile takes up what is left.
  const TileShape tallest{max_tile_rows(target, vectors), vectors};
  const bool is_single =
      schedule.kernel.tiling().batch_rank == 0 && rows > tallest.rows && has_short_tile(target, tallest);
  return (is_minor && rows > 1) || is_single ? tallest : TileShape{choose_tile_rows(target, rows, vectors), vectors};
}

class LaunchBuilder {
 public:
  LaunchBuilder(const Graph& graph, const Schedule& schedule, const Target& target, bool tunes)
      : graph_(graph), schedule_(schedule), target_(target), tunes_(tunes) {}

  Launch run(int threads) {
    kernel_ = schedule_.kernel;
    launch_.arguments.reserve(kernel_.scalar_argument(static_cast<int>(schedule_.scalars.size())));
    launch_.patches.reserve(schedule_.places.size() + schedule_.scalars.size());
    launch_.arguments.resize(Kernel::kSettingCount);
    launch_.cycles = cycles_of(graph_, schedule_, target_);
    launch_.threads = static_cast<int>(std::clamp<double>(launch_.cycles / costs_.cycles_per_thread, 1, threads));
    if (kernel_.is<WinogradForm>()) {
      launch_.tasks = schedule_.count_of(kOuter);
    } else if (kernel_.is<AttentionForm>()) {
      const auto& form = kernel_.as<AttentionForm>();
      const int64_t block = form.is_short ? 1 : int64_t{form.vectors} * kernel_.lanes;
      launch_.tasks = schedule_.count_of(kBatch) * ceil_div(schedule_.count_of(kOuter), block);
    } else if (kernel_.is<ScatterForm>()) {
      cut_scatter();
    } else {
      kernel_.contracts() ? cut_tiles() : cut_loops();
    }
    launch_.threads = static_cast<int>(std::min<int64_t>(launch_.threads, launch_.tasks));
    add_arguments();
    if (!kernel_.is<ScatterForm>()) find_overwritable();
    return std::move(launch_);
  }

 private:
  void cut_loops() {
    const int64_t length = schedule_.axes[kernel_.outer_rank - 1].size;
    int64_t rows = schedule_.count_of(kOuter) / length;
    if (kernel_.task_rows() > 1) {
      const int64_t height = schedule_.axes[kernel_.outer_rank - 2].size;
      if (height < AcrossForm::kSlidingRows) kernel_.as<AcrossForm>().slide = 0;
      rows = rows / height * ceil_div(height, kernel_.task_rows());
    }
    const bool rows_suffice =
        rows % launch_.threads == 0 || rows * kernel_.task_rows() >= costs_.rows_per_thread * launch_.threads;
    const int64_t step = kernel_.is<AcrossForm>() ? kernel_.lanes : 1;
    const int64_t chunk = round_up(ceil_div(length, rows_suffice ? 1 : launch_.threads * Work::kMostPieces), step);
    launch_.arguments[Kernel::kChunk] = chunk;
    launch_.tasks = rows * ceil_div(length, chunk);
  }

  // Each range of offsets costs a pass over all of them, so there are no more than the threads need.
  void cut_scatter() {
    const int64_t outer = schedule_.count_of(kOuter);
    const int row_rank = kernel_.as<ScatterForm>().row_rank;
    const bool needs_ranges =
        row_rank > 0 && row_rank < kernel_.inner_rank && outer < costs_.rows_per_thread * launch_.threads;
    launch_.arguments[Kernel::kChunk] = needs_ranges ? launch_.threads / std::gcd<int64_t>(outer, launch_.threads) : 1;
    launch_.tasks = outer * launch_.arguments[Kernel::kChunk];
  }

  void cut_tiles() {
    const Node& product = *schedule_.anchor;
    const TileShape tile =
        tunes_ ? tile_of(graph_, schedule_, target_) : TileShape{kernel_.tiling().rows, kernel_.tiling().vectors};
    kernel_.tiling().rows = tile.rows;
    kernel_.tiling().vectors = tile.vectors;
    const bool takes_dots = kernel_.is<DotForm>();
    const bool is_packed = is_packed_product(graph_, product);
    const int64_t width = kernel_.panel_width();
    const int64_t depth = schedule_.count_of(kInner);
    const int64_t line = width * schedule_.column_bytes() / depth;
    const Coding coding = kernel_.coding();
    const int64_t decoded_steps = coding.decodes() ? coding.span : 1;  // in each of the depth's
    const int64_t columns = schedule_.count_of(kColumns);
    const int64_t panels = ceil_div(columns, width);
    const int64_t strips = schedule_.count_of(kBatch) * panels;
    const int64_t tiles = ceil_div(schedule_.count_of(kOuter), tile.rows);

    // Blocks are as large as the busiest thread's share allows.
    const auto busiest = [&](int64_t size) {
      return ceil_div(strips * ceil_div(tiles, size), launch_.threads) * (8 * size + 1);
    };
    const int64_t kept_rows = costs_.kept_block_bytes / (depth * coding.span * schedule_.places[0].size);
    const bool is_resident = panels * depth * line <= costs_.resident_bytes;
    // Where neither operand fits the cache, fetching the right one for each block is less than the left for each panel.
    const bool keeps_block =
        !takes_dots && !is_resident && kept_rows >= costs_.fewest_kept_rows && tiles * tile.rows > 2 * kept_rows;
    const int64_t most_rows = std::min<int64_t>(Tiling::kMaxBlockRows, keeps_block ? kept_rows : INT64_MAX);
    const int64_t largest = std::min<int64_t>(tiles, most_rows / tile.rows);
    int64_t block_tiles = largest;
    for (int64_t size = largest - 1; 2 * size >= largest; --size) {
      if (busiest(size) < busiest(block_tiles)) block_tiles = size;
    }
    launch_.tasks = strips * ceil_div(tiles, block_tiles);

    const int64_t run = schedule_.axes.back().size;
    const bool is_deep =
        is_floating(product.dtype) && depth * coding.span > kLongestRunningSum * (takes_dots ? kernel_.lanes : 1);
    const int64_t decoded_line = coding.decodes() ? width * coding.span * size_of(product.dtype) : line;
    const int64_t chunk =
        block_tiles == 1 && !is_deep && (!coding.decodes() || tile.rows == 1) ? depth
        : takes_dots ? costs_.dot_chunk_bytes / size_of(product.dtype)
                     : std::max<int64_t>(std::min(costs_.chunk_bytes, TileForm::kMostDecodedBytes) / decoded_line, 1);
    launch_.arguments[Kernel::kChunk] = block_tiles * tile.rows;
    launch_.arguments[Kernel::kDepthChunk] =
        round_up(ceil_div(run, ceil_div(run, chunk)), takes_dots ? kernel_.lanes : 1);
    launch_.arguments[Kernel::kLastPanel] = is_packed ? panels * width : columns - width;
    launch_.arguments[Kernel::kSlabChunk] = std::clamp<int64_t>(chunk / run, 1, Tiling::kMostSlabs);
    launch_.arguments[Kernel::kPanelOrder] = goes_by_panels(graph_, schedule_, costs_) ? Kernel::kPanelsBeforeBatches
                                             : !keeps_block && !is_resident            ? Kernel::kPanelsBeforeRows
                                                                                       : Kernel::kPanelsLast;
    std::ranges::copy(schedule_.insides, launch_.arguments.begin() + Kernel::kInsides);
    launch_.arguments[Kernel::kPrefetchStep] =
        std::min(ceil_div(line, block_tiles * decoded_steps), Kernel::kCacheLine);
    if (takes_dots || !tunes_) return;
    auto& form = kernel_.as<TileForm>();
    form.adds_chunks = is_deep;
    form.has_short_tile = has_short_tile(target_, tile);
    form.prefetches = is_packed && (block_tiles > 1 || (coding.decodes() && tile.rows > 1));
    form.ends_in_registers = depth * steps_in_line(coding) <= costs_.shallow_depth &&
                             kernel_.terms.size() <= costs_.most_terms_in_registers && kernel_.is_light();
    if (tile.rows == 1) form.streams = costs_.memory_streams;
    form.takes_streams = tile.rows == 1 && kernel_.rank() == 2 && is_packed && !is_deep && form.group_size == 0 &&
                         form.tiling.margins == 0 && kernel_.accesses[TileForm::kLeft].step == Kernel::Step::Unit &&
                         panels >= costs_.least_stream_panels * (form.streams - 1) &&
                         panels * depth * line >= costs_.least_streamed_bytes;
    if (!form.takes_streams) return;
    launch_.threads = static_cast<int>(std::min<int64_t>(launch_.threads, panels / form.streams));
    launch_.most_pieces = panels * depth * line / costs_.streamed_piece_bytes;
  }

  void find_overwritable() {
    const RecycledVector<Schedule::Place>& places = schedule_.places;
    const auto is_loaded = [&](size_t place) {
      return std::ranges::any_of(kernel_.terms, [&](const Kernel::Term& term) {
        return term.prim == Prim::Input && std::cmp_equal(term.index, place);
      });
    };
    for (const Kernel::Store& store : kernel_.stores) {
      const Schedule::Place& written = places[store.access];
      const auto is_in_step = [&](size_t place) {
        const auto steps_alike = [&](const Schedule::Axis& axis) {
          return axis.strides[place] == axis.strides[store.access];
        };
        return is_loaded(place) && places[place].size == written.size && places[place].offset == written.offset &&
               std::ranges::all_of(schedule_.axes, steps_alike);
      };
      if (std::ranges::count(places, written.buffer, &Schedule::Place::buffer) > 1) continue;
      for (const Kernel::Term& term : kernel_.terms) {
        if (term.prim != Prim::Input) continue;
        const NodeId read = places[term.index].buffer;
        bool fits = graph_[read].bytes() == graph_[written.buffer].bytes();
        for (size_t place = 0; place < places.size(); ++place) {
          fits &= places[place].buffer != read || is_in_step(place);
        }
        if (fits) launch_.overwritable.emplace_back(read, written.buffer);
      }
    }
  }

  void add_arguments() {
    RecycledVector<int64_t>& arguments = launch_.arguments;
    const auto add = [&](int64_t value, NodeId patch) {
      if (patch != kNoNode) launch_.patches.push_back({static_cast<int>(arguments.size()), patch});
      arguments.push_back(value);
    };
    for (const Schedule::Axis& axis : schedule_.axes) add(axis.size, kNoNode);
    for (size_t access = 0; access < schedule_.places.size(); ++access) {
      const auto& [buffer, size, offset] = schedule_.places[access];
      add(offset * size, buffer);
      for (const Schedule::Axis& axis : schedule_.axes) add(axis.strides[access], kNoNode);
    }
    for (const auto& [node, bits] : schedule_.scalars) add(bits, node);
  }

  const Graph& graph_;
  const Schedule& schedule_;
  const Target& target_;
  bool tunes_;  // or else the schedule's kernel stays as it is
  const CostModel& costs_ = target_.costs;
  Launch launch_;
  Kernel& kernel_ = launch_.kernel;
};

}  // namespace

bool goes_by_panels(const Graph& graph, const Schedule& schedule, const CostModel& costs) {
  const int64_t reads = schedule.count_of(kInner) * schedule.count_of(kColumns);
  return schedule.kernel.coding().kind == Coding::Plain &&
         2 * graph[graph.base_of(schedule.anchor->operands[1])].count() <= schedule.count_of(kBatch) * reads &&
         2 * reads * size_of(schedule.anchor->dtype) > costs.resident_bytes;
}

double cycles_of(const Graph& graph, const Schedule& schedule, const Target& target) {
  const Kernel& kernel = schedule.kernel;
  const int64_t rows = schedule.count_of(kOuter);
  const auto depth = static_cast<double>(schedule.count_of(kInner));
  if (kernel.is<WinogradForm>()) {
    return static_cast<double>(rows * ceil_div(schedule.count_of(kColumns), kernel.lanes)) * depth *
           target.costs.cycles_per_transformed_vector;
  }
  if (kernel.is<AttentionForm>()) {
    const auto& form = kernel.as<AttentionForm>();
    const int64_t features = form.key_width + form.value_width;
    const int64_t steps =
        form.is_short ? rows * ceil_div(features, kernel.lanes) : ceil_div(rows, kernel.lanes) * features;
    return static_cast<double>(schedule.count_of(kBatch) * steps) * depth;
  }
  if (kernel.contracts()) {
    const auto [height, vectors] = tile_of(graph, schedule, target);
    const int64_t panels = ceil_div(schedule.count_of(kColumns), int64_t{vectors} * kernel.lanes);
    return static_cast<double>(schedule.count_of(kBatch) * panels * strip_step_cost(target, {height, vectors}, rows)) *
           depth * steps_in_line(kernel.coding()) / 2;
  }
  double cycles = schedule.vector_cost(
      kernel.runs_along_inside() ? schedule.axes.back() : schedule.axes[kernel.outer_rank - 1], target.costs);
  for (const Kernel::Term& term : kernel.terms) {
    cycles += kind_of(term.prim) == PrimKind::RealMath && term.prim >= Prim::Sqrt ? 1 : 0;
  }
  if (kernel.is<ScatterForm>()) {
    const auto row = static_cast<double>(schedule.axes.back().size);
    cycles += kernel.as<ScatterForm>().row_rank > 0 ? target.costs.scattered_row_cycles / row
                                                    : target.costs.serial_step_cycles;
  }
  // What is only filled is not in the cache yet.
  if (schedule.places.size() == 1) cycles *= target.costs.fill_penalty;
  return cycles * static_cast<double>(rows) * depth;
}

Launch make_launch(const Graph& graph, const Schedule& schedule, const Target& target, int threads) {
  Launch tuned = LaunchBuilder(graph, schedule, target, /*tunes=*/true).run(threads);
  if (!target.stock || target.stock->find(tuned.kernel.digest())) return tuned;
  for (const Kernel& general : general_variants(tuned.kernel, target)) {
    const bool fits = general.scalar_argument(static_cast<int>(schedule.scalars.size())) <= Pipeline::kMostArguments;
    if (!fits || !target.stock->find(general.digest())) continue;
    return LaunchBuilder(graph, schedule_for(general, schedule), target, /*tunes=*/false).run(threads);
  }
  return tuned;
}

}  // namespace rl
