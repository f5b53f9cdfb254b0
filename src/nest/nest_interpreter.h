#pragma once

#include "nest/nest.h"

namespace rl {

// Runs a CPU's nest statement by statement, where no machine code may be made. It is some tens of times slower.
class NestInterpreter {
 public:
  // A statement, made ready to run. Each value has its own bytes in a frame, laid out as in memory.
  struct Step {
    // Gives the step to go on with.
    using Action = const Step* (*)(const Step& step, std::byte* frame);
    struct Slot {
      int32_t place = 0;
      int16_t lanes = 0;  // 0 for an operand that is absent
      DType dtype = DType::Int64;
    };

    Action action;
    Slot result;
    Slot operands[4];
    int32_t bytes = 0;     // of the result, or of what is stored
    int32_t distance = 0;  // to the step that it may jump to
    Nest::Statement statement;
  };

  explicit NestInterpreter(const Nest& nest);

  // As a TaskFunction does. The argument at `replaced` is read as `replacement`. Threads may share the interpreter.
  void run(const int64_t* arguments, int64_t begin, int64_t end, int replaced, int64_t replacement) const;

 private:
  std::vector<Step> invariants_;  // arguments, constants and the like, which are set once, wherever they stand
  std::vector<Step> steps_;
  int64_t frame_bytes_ = 0;
};

}  // namespace rl
