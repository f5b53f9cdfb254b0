#pragma once

#include <span>

#include "graph/attributes.h"
#include "nest/nest.h"

namespace rl {

// Reads the lines of a panel (see Coding). Each `multiply` adds its products with one line to the variables `sums`,
// which hold each row's vectors in turn. No weight leaves the registers.
class LineDecoder {
 public:
  // The addresses of one span of a left operand that was rounded to 16 bits.
  struct RoundedRow {
    Reg codes;
    Reg scale;
    Reg total;
  };

  // `dtype` is that of the sums.
  LineDecoder(Nest& nest, const Coding& coding, DType dtype, int lanes, int vectors)
      : nest_(nest), coding_(coding), dtype_(dtype), lanes_(lanes), vectors_(vectors) {}

  int64_t line_bytes() const {
    return width() * (coding_.kind == Coding::Plain ? size_of(dtype_) : coding_.column_bytes());
  }
  void prefetch(Reg lines, int count) const;
  // Writes the float32 weights of `count` lines to `target`, as a plain panel.
  void decode(Reg lines, Reg count, Reg target) const;
  // For a line that takes one instruction for each sum. `offset` is in elements, from the address of each row.
  void multiply_step(std::span<const Reg> rows, Reg offset, Reg line, const std::vector<Reg>& sums) const;
  // For a longer line of Codes or Nibbles.
  void multiply(Reg row, Reg line, const std::vector<Reg>& sums) const;
  // For NibbleDots.
  void multiply_rounded(std::span<const RoundedRow> rows, Reg line, const std::vector<Reg>& sums) const;

 private:
  using Parameters = std::vector<std::vector<Reg>>;  // by operation, then by vector
  // Gets a step's number in the line, a counter that tells neighbouring steps apart, and the step's weights.
  using Step = std::function<void(Reg step, int turn, const std::vector<Reg>& weights)>;

  int width() const { return lanes_ * vectors_; }
  Parameters parameters_of(Reg line) const;
  Reg finished(Reg code, const Parameters& parameters, int vector) const;
  void for_each_step(Reg line, const Parameters& parameters, const Step& take) const;
  std::vector<Reg> nibble_dots(std::span<const RoundedRow> rows, Reg line, int vector) const;

  Nest& nest_;
  Coding coding_;
  DType dtype_;
  int lanes_;
  int vectors_;
};

}  // namespace rl
