#include "ir/object.h"

#include "ir/protocol.h"

namespace rl {

// NOLINTNEXTLINE(performance-unnecessary-value-param): overrides keep the value
void Object::set_attribute(Symbol name, Value /*value*/) {
  fail_as(kAttributeError, "cannot set attribute '{}' of a '{}' object", name, type_name());
}

Ref<Callable> Object::find_method(Symbol /*name*/) { return nullptr; }

Ref<Callable> Object::find_getter(Symbol /*name*/) { return nullptr; }

Ref<Callable> Object::find_setter(Symbol /*name*/) { return nullptr; }

Ref<Callable> Object::find_inherited(const Value& /*base*/, Symbol /*name*/) { return nullptr; }

Value BoundMethod::call(Arguments arguments) {
  std::vector<Value> values{receiver};
  for (Value& value : arguments.values) values.push_back(std::move(value));
  return method->call({values, arguments.keywords});
}

std::string Exception::repr() const { return format("{}({})", error.type, rl::repr(error.message)); }

}  // namespace rl
