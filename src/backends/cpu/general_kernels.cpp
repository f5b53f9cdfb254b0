#include "backends/cpu/general_kernels.h"

#include <utility>

#include "backends/cpu/tile_shapes.h"
#include "graph/winograd.h"

namespace rl {
namespace {

constexpr int kLoopAxes = 4;
constexpr int kBatchAxes = 2;
constexpr int kRowAxes = 3;
constexpr int kImageAxes = 2;
constexpr int64_t kMany = 1 << 20;

void set_tile(Kernel& kernel, const Target& target, bool has_one_row) {
  Tiling& tiling = kernel.tiling();
  if (kernel.is<DotForm>()) {
    const TileShape tile = choose_dot_tile(target, has_one_row ? 1 : kMany, kMany);
    tiling.rows = tile.rows;
    tiling.vectors = tile.vectors;
    return;
  }
  // The width is that of the packed panels.
  auto& form = kernel.as<TileForm>();
  tiling.rows = has_one_row ? 1 : max_tile_rows(target, tiling.vectors);
  form.has_short_tile = has_short_tile(target, {tiling.rows, tiling.vectors});
  form.prefetches = !has_one_row;
  form.streams = has_one_row ? target.costs.memory_streams : 0;
  form.ends_in_registers = form.takes_streams = false;
}

void generalize_product(Kernel& kernel, const Target& target) {
  Tiling& tiling = kernel.tiling();
  const int row_rank = kernel.outer_rank - tiling.batch_rank - 1;
  tiling.batch_rank = std::max(tiling.batch_rank, kBatchAxes);
  kernel.outer_rank = tiling.batch_rank + std::max(row_rank, kRowAxes) + 1;
  kernel.accesses.resize(kernel.accesses.size() - std::exchange(tiling.margins, 0));
  for (Kernel::Access& access : kernel.accesses) access.varies_by_row = true;
  set_tile(kernel, target, row_rank == 0);
}

Kernel general_variant(Kernel kernel, const Target& target) {
  if (kernel.is<AttentionForm>()) return kernel;
  if (kernel.contracts()) return generalize_product(kernel, target), kernel;
  kernel.outer_rank = std::max(kernel.outer_rank, kLoopAxes);
  if (kernel.is<AlongForm>()) kernel.form = AlongForm();
  if (!kernel.is<AcrossForm>()) return kernel;
  auto& form = kernel.as<AcrossForm>();
  kernel.lanes = target.lanes(DType::Float32);
  form.slide = 0;
  form.transposes_blocks = false;
  form.takes_strips &= form.window > 0;
  for (Kernel::Access& access : kernel.accesses) access.varies_by_row |= !form.takes_strips;
  return kernel;
}

}  // namespace

std::vector<Kernel> general_variants(const Kernel& kernel, const Target& target) {
  std::vector<Kernel> variants{general_variant(kernel, target)};
  const auto* form = std::get_if<AcrossForm>(&variants[0].form);
  if (!form || form->takes_strips || kernel.inner_rank == 0 || kernel.scans()) return variants;
  if (form->window == 0 && kernel.inner_rank >= kImageAxes) return variants;
  // What is reduced may be a whole image. Whether its axes merge, or look like a window, then depends on its size.
  Kernel plain = variants[0];
  plain.form = AcrossForm();
  plain.inner_rank = kImageAxes;
  variants.push_back(std::move(plain));
  return variants;
}

std::vector<Kernel> variants_to_build(const Kernel& kernel, const Target& target) {
  std::vector<Kernel> variants = general_variants(kernel, target);
  const auto add = [&]() -> Kernel& { return variants.emplace_back(Kernel(variants[0])); };
  if (kernel.contracts() && kernel.inner_rank == 1) set_tile(add(), target, variants[0].tiling().rows > 1);
  if (!kernel.is<AttentionForm>()) return variants;
  // It has so few that all are built.
  const auto& own = kernel.as<AttentionForm>();
  for (int vectors = 1; vectors <= target.vector_registers / 8; vectors *= 2) {
    const bool may_be_short = own.pass.kind == AttentionPass::Forward && !own.pass.keeps_statistics && vectors <= 2;
    for (int is_short = 0; is_short <= int{may_be_short}; ++is_short) {
      auto& form = add().as<AttentionForm>();
      form.vectors = vectors;
      form.rows = max_tile_rows(target, vectors);
      form.is_short = is_short != 0;
    }
  }
  return variants;
}

std::vector<Target> leanings_of(const Target& target, bool convolves) {
  std::vector<Target> leanings(convolves ? kLargestWinogradTile : 2, target);
  for (size_t i = 0; i < leanings.size(); ++i) leanings[i].costs.forced_winograd_tile = static_cast<int64_t>(i) + 1;
  leanings[0].costs.forced_longest_sum = INT64_MAX;
  leanings[1].costs.forced_longest_sum = 0;
  return leanings;
}

Schedule schedule_for(const Kernel& general, Schedule schedule) {
  const Kernel& tuned = schedule.kernel;
  // It multiplies the padding too.
  schedule.insides.clear();
  schedule.places.resize(general.accesses.size());
  for (Schedule::Axis& axis : schedule.axes) axis.strides.resize(general.accesses.size());
  const auto add_axes = [&](int place, int count, Schedule::Role role) {
    schedule.axes.insert(schedule.axes.begin() + place, count, {role, 1, Dims(schedule.places.size(), 0)});
  };
  const int batch_rank = general.contracts() ? general.tiling().batch_rank : 0;
  const int new_batches = general.contracts() ? batch_rank - tuned.tiling().batch_rank : 0;
  add_axes(0, new_batches, Schedule::kBatch);
  add_axes(batch_rank, general.outer_rank - tuned.outer_rank - new_batches, Schedule::kOuter);
  add_axes(general.outer_rank, general.inner_rank - tuned.inner_rank, Schedule::kInner);
  schedule.kernel = general;
  return schedule;
}

}  // namespace rl
