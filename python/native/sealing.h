#pragma once

#include "runtime/value.h"

// From any of Python's objects, attributes lead to every other. So code from a file gets none that it was not given.
namespace rl {

// What the running code may have of a value that Python has made. For code from a file, an object of Python's becomes
// one that can be compared, printed and handed back, and shows only plain data.
Value sealed_if_loaded(Value value);
bool may_run_loaded_code();
// What a sealed object stands for; null for any other.
Object* unsealed(Object& object);

}  // namespace rl
