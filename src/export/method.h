#pragma once

#include "export/model.h"

namespace rl {

// A method of a part as TorchScript, or with the obstacle that prevents that. It is translated on first use.
// Throws a Retry if what it learns invalidates other methods.
const Method& translate_method(Model& model, Part& part, Symbol name);

}  // namespace rl
