#pragma once

#include "base/source.h"
#include "runtime/value.h"

// The prelude is the Python in prelude/, which spells Python's meaning in TorchScript's operators. The translator
// inlines it like the user's code. There `ops.raw.NAME` is TorchScript's own operator, and `ops.static.NAME` asks the
// translator a question (translator/intrinsics.h).
namespace rl {

// None if the prelude has no such function.
Value prelude_function(std::string_view name);
bool is_prelude(const Site& site);

}  // namespace rl
