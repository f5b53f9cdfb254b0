#pragma once

#include <functional>

#include "python.h"
#include "runtime/value.h"

// What has been found out about Python's classes, since asking Python takes far longer than an operator does.
namespace rl {

// The result of `work`, which must depend on nothing but the members of the class, `name` and `detail`. It is kept
// until the class changes. Unless it is None or a bool, it is dropped when the call ends, so that it keeps nothing
// alive.
Value memo_of_class(nb::handle type, Symbol name, const void* detail, const std::function<Value()>& work);
void clear_class_memos();

}  // namespace rl
