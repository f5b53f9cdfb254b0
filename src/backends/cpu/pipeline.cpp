#include "backends/cpu/pipeline.h"

namespace rl {

void Pipeline::Border::fill(uint32_t* band, int64_t piece) const {
  const auto fill_part = [&](int64_t begin, int64_t end) {
    bits == 0 ? void(std::memset(band + begin, 0, (end - begin) * sizeof(bits)))
              : std::fill(band + begin, band + end, bits);
  };
  for (int64_t y = piece * rows_per_piece; y < piece * rows_per_piece + rows; ++y, band += row) {
    fill_part(0, y < top || y >= bottom ? right : left);
    fill_part(right, row);
  }
}

void Pipeline::Border::carry_over(uint32_t* band) const {
  if (rows > rows_per_piece) std::copy(band + rows_per_piece * row, band + rows * row, band);
}

void Pipeline::run(const int64_t* arguments, int64_t begin, int64_t end) {
  const Pipeline& self = *reinterpret_cast<const Pipeline*>(arguments[kSelf]);
  const int64_t scratch = arguments[kScratch] + worker_number() * self.scratch_bytes;
  auto& progress = *reinterpret_cast<Progress*>(scratch);
  auto* band = reinterpret_cast<uint32_t*>(scratch + sizeof(Progress));
  Dims index(self.counts.size());
  int64_t own[kMostArguments];
  for (int64_t piece = begin; piece < end; ++piece) {
    int64_t rest = piece;
    for (size_t axis = index.size(); axis-- > 0; rest /= self.counts[axis]) index[axis] = rest % self.counts[axis];
    const bool carries_on = index.back() > 0 && progress.pipeline == &self && progress.piece == piece - 1;
    progress = {&self, piece};
    if (carries_on) self.border.carry_over(band);
    self.border.fill(band, index.back());
    const size_t set = index.back() == 0 ? self.first_set : index.back() + 1 == self.counts.back() ? self.last_set : 0;
    for (const Stage& stage : self.stages[set]) {
      if (stage.when == (carries_on ? When::Afresh : When::CarryingOn)) continue;
      std::copy_n(arguments + stage.first_argument, stage.argument_count, own);
      for (const auto& [argument, in_scratch, steps] : stage.moves) {
        if (in_scratch) own[argument] += scratch;
        for (size_t axis = 0; axis < steps.size(); ++axis) own[argument] += steps[axis] * index[axis];
      }
      stage.code->entry(own, 0, stage.tasks);
    }
  }
}

}  // namespace rl
