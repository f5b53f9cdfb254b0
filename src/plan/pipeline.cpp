#include "plan/pipeline.h"

namespace rl {

void Pipeline::run(const int64_t* arguments, int64_t begin, int64_t end) {
  const Pipeline& self = *reinterpret_cast<const Pipeline*>(arguments[kSelf]);
  const int64_t scratch = arguments[kScratch] + worker_number() * self.scratch_bytes;
  Dims index(self.counts.size());
  int64_t own[kMostArguments];
  for (int64_t piece = begin; piece < end; ++piece) {
    int64_t rest = piece;
    for (size_t axis = index.size(); axis-- > 0; rest /= self.counts[axis]) index[axis] = rest % self.counts[axis];
    for (const Stage& stage : index.back() + 1 == self.counts.back() ? self.stages.back() : self.stages.front()) {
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
