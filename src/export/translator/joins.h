#pragma once

#include "export/translator/exits.h"
#include "export/translator/lifter.h"

namespace rl::translation {

// Joins paths again after they have parted. Values that differ between the paths meet in a new variable, as in a phi.
//
// An early exit needs no code if only one path goes on, since what follows is written inside that path. If several
// do, a flag records how each path ended:
//
//   if a:                      if a:
//       if b:                    if b:
//           return 1               _0 = 1; _1 = 1
//       x += 1                   else:
//   rest(x)                        _0 = 0; ...
//                              else:
//                                _0 = 0; ...
//                              if torch.eq(_0, 0):
//                                rest
class Joins {
 public:
  Joins(Context& context, Lifter& lifter) : context_(context), lifter_(lifter) {}

  // Continues from the exits of one kind, and gives their values, or nothing if there is no such exit. The others stay
  // in `exits`. All must come from the code that starts at `start`.
  std::optional<Values> resume(const InsertionPoint& start, Exits& exits, Op kind);
  // The same for a computation with one result. Throws a DeadEnd if every path raises.
  Value resume_with_result(const InsertionPoint& start, Exits exits, Op kind);
  // Leaves one exit of each kind, after the statement that holds them all.
  void regroup(const InsertionPoint& start, Exits& exits);
  // The values of several exits as one list. The `bypasses` are paths that will not use them, but TorchScript requires
  // a variable to be defined on every path.
  Values merge(std::span<Exit> exits, std::span<typed::Block* const> bypasses);

 private:
  Value merge(const Values& options, std::span<Exit> exits, std::span<typed::Block* const> bypasses);
  Value merge_in_variable(const Values& options, const Type& type, std::span<Exit> exits,
                          std::span<typed::Block* const> bypasses);

  Context& context_;
  Lifter& lifter_;
};

}  // namespace rl::translation
