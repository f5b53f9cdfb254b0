#pragma once

#include "runtime/value.h"

// Keeps code that was loaded from a file away from Python's objects. From any of them, a chain of attributes can reach
// every other, so loaded code gets only those that the caller passed to it.
namespace rl {

// Filters a value that Python has produced. For loaded code, a Python object is wrapped so that it can be compared,
// printed and passed back, but exposes only plain data. Other code gets the value unchanged.
Value sealed_if_loaded(Value value);
bool may_run_loaded_code();
// What a sealed object stands for; null for any other.
Object* unsealed(Object& object);

}  // namespace rl
