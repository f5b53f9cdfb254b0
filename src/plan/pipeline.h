#pragma once

#include "base/shape.h"
#include "kernels/backend.h"

namespace rl {

// Kernels that each take a piece of their work in turn, on one thread, so that what one hands to the next never
// leaves that core's cache.
struct Pipeline {
  enum Argument : uint8_t { kSelf, kScratch, kFirstStage };

  // An address among a stage's arguments.
  struct Move {
    int argument;
    bool in_scratch;
    Dims steps;  // for each of the counts
  };
  struct Stage {
    Kernel kernel;
    std::shared_ptr<const CompiledKernel> code;
    int64_t tasks;
    int first_argument;
    int argument_count;
    std::vector<Move> moves;
  };
  static constexpr int kMostArguments = 256;

  // A TaskFunction, whose tasks are the pieces.
  static void run(const int64_t* arguments, int64_t begin, int64_t end);

  Dims counts;  // the pieces, as an array
  // A second set serves the last piece of each row, if that is smaller.
  std::vector<std::vector<Stage>> stages;
  int64_t scratch_bytes = 0;  // for each thread
};

}  // namespace rl
