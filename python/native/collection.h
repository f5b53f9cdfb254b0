#pragma once

#include "border.h"

// Cooperation with Python's garbage collector, during its full collections.
namespace rl {

// Wraps a value that a call has made, such as a closure, which may form a cycle with the Python object that holds it.
nb::object watched_handle(Handle handle);
bool is_watched(nb::handle handle);

// Runs `work` inside a call. Use it where a generator may be dropped, and so may need to run its `finally` blocks.
void as_running_code(const std::function<void()>& work);

void bind_collection(nb::module_& module);

}  // namespace rl
