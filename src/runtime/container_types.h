#pragma once

#include "runtime/type.h"

// To torch.jit a container has a type of its own, whatever it holds: an empty List[str] is no List[int], and nor is a
// List[Optional[int]] of ints. Containers of an archive's code carry that type where it could show.
namespace rl {

// Null for a value that is no list or dict, or that carries none.
const Type* script_type_in(const Value& value);

// Gives their types to the containers in the value that have none yet. Of a union it takes the only option that fits.
void declare_type(const Value& value, const Type& type);

// The type of a value by the types that its containers carry.
Type carried_type(const Value& value);

// As Type::contains, but a container that carries a type is judged by that.
bool has_script_type(const Value& value, const Type& type);

}  // namespace rl
