#pragma once

#include <string_view>

namespace rl {

// The newest version that torch.jit writes. So an overload named script10::f applies to all of its archives.
inline constexpr int kNewestArchiveVersion = 10;

// The Dialect::archive_version of the TorchScript that Rushlight writes, although its files say 10. That source keeps
// Python's semantics, so the script10:: overloads do not apply: strings count characters, and int overflow raises.
inline constexpr int kOwnScriptVersion = kNewestArchiveVersion + 1;
// The last line of each source file that Rushlight writes, by which the loader recognizes it.
inline constexpr std::string_view kOwnSourceMark = "# Written by Rushlight\n";

}  // namespace rl
