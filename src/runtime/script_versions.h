#pragma once

#include <string_view>

namespace rl {

// Of the archives that torch.jit writes. An overload named script10::f therefore serves all of them.
inline constexpr int kNewestArchiveVersion = 10;

// The Dialect::archive_version of the TorchScript that we write, whose files say 10. It stands for a Python program, so
// the script10:: overloads pass it by: its strings count characters, and its ints raise where they would wrap.
inline constexpr int kOwnScriptVersion = kNewestArchiveVersion + 1;
// The last line of each file of that source.
inline constexpr std::string_view kOwnSourceMark = "# Written by Rushlight\n";

}  // namespace rl
