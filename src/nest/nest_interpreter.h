#pragma once

#include "nest/nest.h"

namespace rl {

// Runs a CPU's nest statement by statement, where no machine code may be made. It is some tens of times slower.
class NestInterpreter {
 public:
  explicit NestInterpreter(Nest nest);

  // As a TaskFunction does. The argument at `replaced` is read as `replacement`. Threads may share the interpreter.
  void run(const int64_t* arguments, int64_t begin, int64_t end, int replaced, int64_t replacement) const;

 private:
  class Run;

  Nest nest_;
  std::vector<int64_t> places_;  // of each statement's value in the frame
  std::vector<int> partners_;    // the End of a For or an If, and the other way round; where a Label lands
  int64_t frame_bytes_ = 0;
};

}  // namespace rl
