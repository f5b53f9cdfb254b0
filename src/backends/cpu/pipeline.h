#pragma once

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/threads.h"
#include "base/buffer.h"
#include "base/shape.h"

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
  // A band may carry on from the one that its thread has just done, whose last rows are its first.
  enum class When : uint8_t { Always, Afresh, CarryingOn };
  struct Stage {
    Kernel kernel;
    std::shared_ptr<const CompiledKernel> code;
    int64_t tasks;
    int first_argument;
    int argument_count;
    std::vector<Move> moves;
    When when;
  };
  // The padding round a band of an image, which follows the Progress. Its elements have four bytes.
  struct Border {
    void fill(uint32_t* band, int64_t piece) const;
    void carry_over(uint32_t* band) const;

    int64_t rows = 0;
    int64_t rows_per_piece = 0;
    int64_t top = 0;  // the rows from here up to the bottom are inside
    int64_t bottom = 0;
    int64_t row = 0;  // its length; the same goes for the elements from left up to right
    int64_t left = 0;
    int64_t right = 0;
    uint32_t bits = 0;
  };
  // With which each thread's scratch memory starts. A run of a plan resets it.
  struct alignas(Buffer::kAlignment) Progress {
    const Pipeline* pipeline = nullptr;
    int64_t piece = 0;
  };
  static constexpr int kMostArguments = 256;

  // A TaskFunction, whose tasks are the pieces.
  static void run(const int64_t* arguments, int64_t begin, int64_t end);

  Dims counts;  // the pieces, as an array

  // The first and the last piece of each row may have a set of their own.
  std::vector<std::vector<Stage>> stages;
  size_t first_set = 0;
  size_t last_set = 0;
  Border border;
  int64_t scratch_bytes = 0;  // for each thread
};

}  // namespace rl
