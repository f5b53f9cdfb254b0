#pragma once

#include "border.h"

// Our part in Python's full collections.
namespace rl {

// A handle on something that a call has made, which may lead back to whatever in Python comes to hold the handle.
nb::object watched_handle(Handle handle);
bool is_watched(nb::handle handle);

// For work that may drop a generator, which must then be able to run its `finally` blocks.
void as_running_code(const std::function<void()>& work);

void bind_collection(nb::module_& module);

}  // namespace rl
