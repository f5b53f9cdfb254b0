#pragma once

#include "script/simplify.h"

namespace rl {

// Lets a number stand for a parameter that is annotated `BroadcastingList2[int]`, or the like.
//
// TorchScript makes a list of such a number at once, whereas Python leaves it alone, and so `size * 2` means two
// things. Here it stays a number, and is repeated only where a number would raise: `size[0]`, `len(size)`, `h, w =
// size`, `*size` or a loop over it.
void repeat_broadcast_numbers(FunctionSyntax& function, const Resolver& resolve);

}  // namespace rl
