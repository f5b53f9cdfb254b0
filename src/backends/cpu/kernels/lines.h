#pragma once

#include <span>

#include "graph/attributes.h"
#include "nest/nest.h"

namespace rl {

// Reads the coded lines of a panel (see Coding) as float32 weights.
class LineDecoder {
 public:
  LineDecoder(Nest& nest, const Coding& coding, int lanes, int vectors)
      : nest_(nest),
        coding_(coding),
        lanes_(lanes),
        vectors_(vectors),
        line_bytes_(coding.column_bytes() * lanes * vectors) {}

  // One vector of a line that has a single step and no parameters.
  Reg weights(Reg line, int vector) const;
  // Writes the weights of `count` lines to `target`, as a plain panel.
  void decode(Reg lines, Reg count, Reg target) const;
  // Adds the products of one row of floats with `count` lines to the variables `sums`. No weight leaves the registers.
  void multiply(Reg row, Reg lines, Reg count, const std::vector<Reg>& sums) const;

 private:
  using Parameters = std::vector<std::vector<Reg>>;  // by operation, then by vector
  // Gets a step's number in the line, a counter that tells neighbouring steps apart, and the step's weights.
  using Step = std::function<void(Reg step, int turn, const std::vector<Reg>& weights)>;

  int width() const { return lanes_ * vectors_; }
  Parameters parameters_of(Reg line) const;
  Reg finished(Reg code, const Parameters& parameters, int vector) const;
  void for_each_step(Reg line, const Parameters& parameters, const Step& take) const;

  Nest& nest_;
  Coding coding_;
  int lanes_;
  int vectors_;
  int64_t line_bytes_;
};

}  // namespace rl
