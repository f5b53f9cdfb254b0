#pragma once

#include "python.h"

// Guards on Python's classes, for a call that is being recorded for replay (runtime/watcher.h).
namespace rl {

// Makes the record depend on the class and its bases staying as they are.
void watch_class(nb::handle type);

// As in_python, for work that depends on nothing but the members of the class, and changes nothing outside the call.
template <class Work>
auto by_class(nb::handle type, const Work& work) {
  watch_class(type);
  const Watcher::Pause pause;
  return in_python(work);
}

// A member of the class that is no descriptor, and so is the same for its instances. Nothing for any other.
std::optional<Value> plain_member(nb::handle type, Symbol name);

}  // namespace rl
