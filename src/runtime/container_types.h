#pragma once

#include "runtime/type.h"

// In torch.jit a container has a static type, whatever it holds: an empty List[str] is not a List[int], and neither is
// a List[Optional[int]] that holds only ints. So code from an archive tags its containers with their declared type
// wherever the difference can be observed, as by isinstance.
namespace rl {

// The declared type of a list or a dict. Null if it has none, or for any other value.
const Type* script_type_in(const Value& value);

// Tags the untagged containers in the value with their part of `type`. A union counts only if exactly one option fits.
void declare_type(const Value& value, const Type& type);

// The value's type, using the declared types of the containers in it.
Type carried_type(const Value& value);

// As Type::contains, but a container with a declared type is judged by that type and not by its items.
bool has_script_type(const Value& value, const Type& type);

}  // namespace rl
