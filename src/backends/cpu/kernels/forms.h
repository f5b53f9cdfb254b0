#pragma once

#include <variant>

#include "graph/attributes.h"

// The shapes that a kernel's loops can take. Each has the settings that its generator reads, and no others.
namespace rl {

// Elementwise work and reductions whose vectors run along the last outer axis, as in x + y or x.sum(0).
struct AcrossForm {
  static constexpr int kStripRows = 14;
  static constexpr int kSlidingRows = 7;

  // If not 0, both inner axes have this extent, as a pooling window's do, and the loop over the last is written out.
  int window = 0;
  bool unrolls_rows = false;  // so is the loop over the first
  // Each vector goes down a strip of rows, which are the axis before, and so finds its mask or loads a window's weights
  // once.
  bool takes_strips = false;
  // If not 0, a row's window lies this many places on from the last one's, and a block of rows shares its loads.
  int slide = 0;
  // An operand is strided along the vector axis but contiguous along the previous one, as in x.t() + y. The kernel
  // loads a square block and transposes it in registers, in place of gathering each lane.
  bool transposes_blocks = false;
};

// Reductions whose vectors run along the last inner axis, as in x.softmax(-1).
struct AlongForm {
  static constexpr int kMaxKeptRow = 4096;

  bool keeps_rows = false;  // rows are short, so a costly term waits on the stack for the next pass over the row
};

// What both forms of a product have. The outer axes are batches, rows, then one of columns. Accesses 0 and 1 are the
// left and the right operand.
struct Tiling {
  static constexpr int kMostMargins = 2;
  static constexpr int kMaxBlockRows = 144;
  static constexpr int kMostSlabs = 256;  // in a chunk

  int batch_rank = 0;
  int rows = 0;     // of a register tile
  int vectors = 0;  // in each of those rows
  // This many accesses, the last ones, count along the padded axes of an image, by one for each step of the last inner
  // axis. Outside the range from 0 to their kInsides, the image is zero. Those steps are left out if access 2, a single
  // number, is finite.
  int margins = 0;
};

// A product whose vectors run along the columns. The right operand comes in panels as wide as a tile, and its stride
// for the columns is a panel's.
struct TileForm {
  // Its first accesses. The last two are for Coding::NibbleDots, which has no margins.
  enum Operand : uint8_t { kLeft, kRight, kScales, kTotals };

  // Memory delivers at full speed only if it is asked this far ahead, over all streams together.
  static constexpr int64_t kBytesAhead = 4096;
  // Where a tile has several rows, a chunk of coded lines is decoded once for all the tiles of a block, onto the stack.
  static constexpr int64_t kMostDecodedBytes = 48 << 10;

  Tiling tiling = {};
  bool has_short_tile = false;     // of half the height, for a block's last rows
  bool prefetches = false;         // the right operand's next chunk
  bool ends_in_registers = false;  // the epilogue is written out for each sum of a tile
  bool adds_chunks = false;        // each chunk of the depth is summed from zero, so that a long sum does not drift
  bool takes_streams = false;      // a single row goes through whole panels, one for each stream
  uint8_t streams = 0;             // of memory, that a single row reads side by side: a power of 2
  int group_size = 0;              // as in Contraction; the left operand's vectors then run along the columns too
  Coding coding = {};  // a step of the last inner axis is then one line, and that axis runs on through the left operand
};

// A product whose operands are both contiguous along the depth, so that vectors run along that and nothing is packed.
struct DotForm {
  Tiling tiling = {};
};

// A Winograd transform of access 0. The outer axes are tiles, then one of channels that fills whole vectors, and the
// two inner ones are the places in a tile.
struct WinogradForm {
  // The first filters of a convolution, by whose results a tile is checked.
  static constexpr int kProbedFilters = 16;

  WinogradMatrix matrix;
  bool is_ragged = false;  // the last tiles overhang, and accesses 1 and 2 count the rows and columns that are left
  // It computes a doubtful tile directly, from the last two accesses: the padded image and the plain weights.
  bool checks_tiles = false;
};

// Its first store goes to offsets that it computes. Tasks share the outer axes, along which no two elements meet, and
// the inner ones are walked in order, with the vectors along the last.
struct ScatterForm {
  Prim combiner;
  int offset_term;
  int limit_term;
  int row_rank = 0;        // how many of the last axes make a row: a run of memory with one offset
  bool rows_meet = false;  // two neighbouring rows with the same offset have the same destination
};

// One pass of attention. Its axes are those of the batch, the queries and the keys. Its accesses are the node's
// operands and then its result.
struct AttentionForm {
  enum Bias : uint8_t { kNoBias, kBiasByKey, kBiasByPair };

  AttentionPass pass;
  Bias bias;
  int64_t key_width;
  int64_t value_width;
  int rows;               // of a register tile
  int vectors;            // in each of those rows
  bool is_short = false;  // a task is then one query, and there is no tile
};

using KernelForm = std::variant<AcrossForm, AlongForm, TileForm, DotForm, WinogradForm, ScatterForm, AttentionForm>;

}  // namespace rl
