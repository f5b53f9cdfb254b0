#pragma once

#include <vector>

#include "backends/cpu/kernels/forms.h"
#include "backends/cpu/target.h"
#include "base/dtype.h"
#include "base/hash.h"
#include "base/recycling.h"
#include "plan/expression.h"

namespace rl {

// A fused loop nest with no sizes in it: extents, strides, addresses and scalars are arguments, so one kernel serves
// every shape. Its outer axes are shared among threads, and its inner axes are reduced over.
struct Kernel {
  enum class Step : uint8_t { Zero, Unit, Any };

  // An address and a stride for each axis.
  struct Access {
    Step step;  // along the vectors; for a contraction's left operand, along the last inner axis
    bool varies_inside;
    bool varies_by_row = true;  // false for what contractions and strips may load once for all their rows
    int short_step = 0;         // if Any is 2 or -1, for which whole vectors can be loaded and shuffled
  };

  using Term = rl::Term;
  using Store = Expression::Store;

  // Arguments that say how the work is cut up.
  enum Setting : uint8_t {
    kChunk,         // how much of the last outer axis a task takes; a product's rows; a scatter's ranges
    kLibrary,       // the address of library_math
    kDepthChunk,    // products: how much of the last inner axis is done for all rows before the next
    kSlabChunk,     // products: the same for the other inner axes, flattened
    kPanelOrder,    // products: a PanelOrder
    kPrefetchStep,  // products: bytes of the right operand's next chunk to fetch in each step
    kLastPanel,     // products: no panel starts after this column, so the last may overlap the one before
    kInsides,       // products: the length of the inside, for each of the margins
    kSettingCount = kInsides + Tiling::kMostMargins,
  };
  // Where the panels come in the order of the tasks.
  enum PanelOrder : uint8_t { kPanelsLast, kPanelsBeforeRows, kPanelsBeforeBatches };
  static constexpr int64_t kCacheLine = 64;

  template <class Form>
  bool is() const {
    return std::holds_alternative<Form>(form);
  }
  template <class Form>
  Form& as() {
    return std::get<Form>(form);
  }
  template <class Form>
  const Form& as() const {
    return std::get<Form>(form);
  }
  bool contracts() const { return is<TileForm>() || is<DotForm>(); }
  Tiling& tiling() { return is<TileForm>() ? as<TileForm>().tiling : as<DotForm>().tiling; }
  const Tiling& tiling() const { return is<TileForm>() ? as<TileForm>().tiling : as<DotForm>().tiling; }
  Coding coding() const { return is<TileForm>() ? as<TileForm>().coding : Coding(); }
  bool runs_along_inside() const { return is<AlongForm>() || is<ScatterForm>(); }
  bool scans() const;
  bool transposes_blocks() const { return is<AcrossForm>() && as<AcrossForm>().transposes_blocks; }
  bool checks_tiles() const { return is<WinogradForm>() && as<WinogradForm>().checks_tiles; }
  // How many columns a task of a product takes.
  int panel_width() const;
  // How many of the axis before the last outer one a task of a loop kernel takes.
  int task_rows() const;
  int rank() const { return outer_rank + inner_rank; }
  static int extent_argument(int axis) { return kSettingCount + axis; }
  int address_argument(int access) const { return extent_argument(rank()) + access * (rank() + 1); }
  int stride_argument(int access, int axis) const { return address_argument(access) + 1 + axis; }
  int scalar_argument(int index) const { return address_argument(static_cast<int>(accesses.size())) + index; }
  // Whether the expression loads or stores anything lane by lane.
  bool goes_by_lanes() const;
  // Whether copies of the expression compile quickly.
  bool is_light() const;
  // A function such as exp is one long chain, and so is a sum. Either leaves the processor waiting, unless several
  // vectors go through it together. Gives their lanes, which are `lanes` where that would take long to compile.
  int wide_lanes() const;
  Digest digest() const;

  KernelForm form;
  int lanes = 0;
  int outer_rank = 0;
  int inner_rank = 0;
  RecycledVector<Access> accesses;
  RecycledVector<Term> terms;
  RecycledVector<Store> stores;
};

}  // namespace rl
