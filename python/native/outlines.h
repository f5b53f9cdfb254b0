#pragma once

#include <optional>

#include "python.h"
#include "runtime/outline.h"

namespace rl {

std::optional<Outline> outline_of(nb::handle object);
nb::object outline_to_python(const Outline& outline);

}  // namespace rl
