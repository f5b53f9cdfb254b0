#pragma once

#include <vector>

#include "base/hash.h"
#include "plan/expression.h"

namespace rl::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kWidestAccess = 16;  // in bytes

// A fused kernel with no sizes in it: extents, strides, addresses and scalars are arguments, so one kernel serves many
// shapes. The outer axes count its rows, and a team of threads walks the inner axes of each. With none of those, a row
// is one element, or one vector of them.
struct Kernel {
  enum class Step : uint8_t { Zero, Unit, Any };

  struct Access {
    std::vector<Step> steps;  // along each axis
    bool is_vector = false;   // its lanes are loaded or stored together, so its address must be aligned for them
  };

  struct Loops {
    int outer_rank = 1;
    int inner_rank = 0;
    int lanes = 1;             // how many neighbours along the last axis a thread takes at once
    int team = 1;              // threads for each row
    int team_stride = 1;       // between them; the threads in between have the next rows, which adjoin in memory
    int steps = 1;             // places of a row that a thread takes at once, so that their loads overlap
    bool is_resident = false;  // those are all its places, so they stay in registers from pass to pass
    bool has_tail = false;     // there is one axis, and the lanes do not divide it
    bool is_wide = false;      // positions need 64 bits
  };

  // As in an Expression. An ordered one has the axes along which elements may meet as its inner ones, and teams of one.
  // Any other uses atomics.
  struct Scatter {
    Prim combiner = Prim::Copy;
    int offset_term = -1;
    int limit_term = -1;
    bool is_ordered = false;
  };

  // The first arguments. The last axis counts vectors in both, unless it has a tail.
  enum Count : uint8_t { kRowCount, kInnerCount, kCounts };
  // Each axis has these next. Dividing by its extent is a multiply and a shift.
  enum AxisArgument : uint8_t { kExtent, kMultiplier, kShift, kPerAxis };

  int rank() const { return loops.outer_rank + loops.inner_rank; }
  static int axis_argument(int axis, AxisArgument which) { return kCounts + axis * kPerAxis + which; }
  int address_argument(int access) const { return axis_argument(rank(), kExtent) + access * (rank() + 1); }
  int stride_argument(int access, int axis) const { return address_argument(access) + 1 + axis; }
  int scalar_argument(int index) const { return address_argument(static_cast<int>(accesses.size())) + index; }

  bool scatters() const { return scatter.offset_term >= 0; }
  bool scans() const;
  bool varies_inside(int64_t access) const;
  // The same work for addresses that are not aligned.
  Kernel without_vectors() const;
  Digest digest() const;

  Loops loops;
  int block_size = 0;
  std::vector<Access> accesses;
  std::vector<Term> terms;
  std::vector<Expression::Store> stores;
  Scatter scatter;
};

}  // namespace rl::cuda
