#pragma once

#include <numeric>
#include <vector>

#include "backends/cpu/target.h"
#include "base/dtype.h"
#include "base/hash.h"
#include "graph/primitive.h"

namespace rl {

// A fused loop nest with no sizes in it: extents, strides, addresses and scalars are arguments, so one kernel serves
// every shape. Its outer axes are shared among threads, and its inner axes are reduced over.
struct Kernel {
  enum class Form : uint8_t {
    Across,  // vectors run along the last outer axis
    Along,   // vectors run along the last inner axis
    // A contraction in register tiles. The outer axes are batches, rows, then one of columns. Access 0 is the left
    // operand. Access 1 is the right one, in panels as wide as a tile; its stride for the columns is a panel's.
    Tiles,
    // The same where both operands are contiguous along the depth, so that vectors run along that and nothing is
    // packed. The right operand's stride for the columns is one column's.
    Dots,
    // A Winograd transform, whose operand is access 0. The outer axes are tiles, then one of channels that fills whole
    // vectors, and the two inner ones are the places in a tile. If it is ragged, accesses 1 and 2 count the rows and
    // columns left. If it checks its tiles, the last two accesses are the convolution's padded image and its plain
    // weights.
    Winograd,
  };
  enum class Step : uint8_t { Zero, Unit, Any };

  // An address and a stride for each axis.
  struct Access {
    Step step;  // along the vectors; for a contraction's left operand, along the last inner axis
    bool varies_inside;
    bool varies_by_row = true;  // false for what contractions and strips may load once for all their rows
  };

  // One value of the expression, after its operands. `index` is the access of an Input, a Gather or an Iota, the
  // argument of a Scalar, the bits of a Literal, or the matrix of a Winograd transform. A Gather's operands are its
  // offset and that offset's limit.
  struct Term {
    Prim prim;
    DType dtype;
    int operands[3] = {-1, -1, -1};
    int64_t index = 0;

    bool is_function() const { return kind_of(prim) == PrimKind::RealMath && prim > Prim::Sqrt; }
    // Whether it is more than an instruction or two.
    bool is_heavy() const { return is_function() || prim == Prim::Pow || prim == Prim::Rem || prim == Prim::Gather; }
  };

  struct Store {
    int term;
    int access;
  };

  static constexpr int kMostMargins = 2;
  // The first filters of a convolution, by whose results a tile is checked.
  static constexpr int kProbedFilters = 16;

  // Arguments that say how the work is cut up.
  enum Setting : uint8_t {
    kChunk,         // how much of the last outer axis a task takes; for Tiles, how many rows
    kLibrary,       // the address of library_math
    kDepthChunk,    // Tiles: how much of the last inner axis is done for all rows before the next
    kSlabChunk,     // Tiles: the same for the other inner axes, flattened
    kPanelOrder,    // Tiles: a PanelOrder
    kPrefetchStep,  // Tiles: bytes of the right operand's next chunk to fetch in each step
    kLastPanel,     // Tiles: no panel starts after this column, so the last may overlap the one before
    kInsides,       // contractions: the length of the inside, for each of the margins
    kSettingCount = kInsides + kMostMargins,
  };
  // Where the panels come in the order of the tasks.
  enum PanelOrder : uint8_t { kPanelsLast, kPanelsBeforeRows, kPanelsBeforeBatches };
  static constexpr int kMaxBlockRows = 144;
  static constexpr int kStripRows = 14;
  static constexpr int kSlidingRows = 7;
  static constexpr int kMaxKeptRow = 4096;
  static constexpr int64_t kCacheLine = 64;

  bool contracts() const { return form == Form::Tiles || form == Form::Dots; }
  // How many columns a task takes.
  int panel_width() const { return form == Form::Dots ? std::lcm(tile_vectors, 2 * lanes) : tile_vectors * lanes; }
  // How many of the axis before the last outer one a task of a loop kernel takes.
  int task_rows() const { return transposes_blocks ? lanes : takes_strips ? kStripRows : 1; }
  int rank() const { return outer_rank + inner_rank; }
  static int extent_argument(int axis) { return kSettingCount + axis; }
  int address_argument(int access) const { return extent_argument(rank()) + access * (rank() + 1); }
  int stride_argument(int access, int axis) const { return address_argument(access) + 1 + axis; }
  int scalar_argument(int index) const { return address_argument(static_cast<int>(accesses.size())) + index; }
  // Whether the expression loads or stores anything lane by lane.
  bool scatters() const;
  // Whether copies of the expression compile quickly.
  bool is_light() const;
  // A function such as exp is one long chain, and so is a sum. Either leaves the processor waiting, unless several
  // vectors go through it together. Gives their lanes, which are `lanes` where that would take long to compile.
  int wide_lanes() const;
  Digest digest() const;

  Form form = Form::Across;
  int lanes = 0;
  int outer_rank = 0;
  int inner_rank = 0;
  int batch_rank = 0;
  int tile_rows = 0;
  int tile_vectors = 0;
  // This many of a contraction's accesses, the last ones, count along the padded axes of an image, by one for each step
  // of the last inner axis. Outside the range from 0 to their kInsides, all is zero. It is left out if access 2,
  // a single number, is finite.
  int margins = 0;
  int window = 0;             // the extent of both inner axes, if the last is to be written out
  bool unrolls_rows = false;  // and the first as well
  // An operand is strided along the vector axis but contiguous along the previous one, as in x.t() + y. The kernel
  // loads a square block and transposes it in registers, in place of gathering each lane.
  bool transposes_blocks = false;
  // Each vector goes down a strip of rows, which are the axis before, and so loads a window's weights once.
  bool takes_strips = false;
  // If not 0, a row's window lies this many places on from the last one's, and a block of rows shares its loads.
  int slide = 0;
  bool keeps_rows = false;      // they are short enough for a costly term to wait on the stack between passes
  bool has_short_tile = false;  // of half the height, for a block's last rows
  bool prefetches = false;
  bool ends_in_registers = false;  // the epilogue is written out for each sum of a tile
  bool adds_chunks = false;        // each chunk of the depth is summed from zero, so that a long sum does not drift
  bool is_ragged = false;
  bool checks_tiles = false;
  std::vector<Access> accesses;
  std::vector<Term> terms;
  std::vector<Store> stores;
};

}  // namespace rl
