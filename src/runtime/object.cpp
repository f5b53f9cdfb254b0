#include "runtime/object.h"

#include "runtime/protocol.h"
#include "runtime/references.h"

namespace rl {

// NOLINTNEXTLINE(performance-unnecessary-value-param): overrides keep the value
void Object::set_attribute(Symbol name, Value /*value*/) {
  fail_as(kAttributeError, "cannot set attribute '{}' of a '{}' object", name, type_name());
}

void Object::delete_attribute(Symbol name) {
  fail_as(kUnsupported, "the attribute '{}' of this '{}' object cannot be deleted", name, type_name());
}

Ref<Callable> Object::find_method(Symbol /*name*/) { return nullptr; }

Ref<Callable> Object::find_getter(Symbol /*name*/) { return nullptr; }

Ref<Callable> Object::find_setter(Symbol /*name*/) { return nullptr; }

Ref<Callable> Object::find_inherited(const Value& /*base*/, Symbol /*name*/) { return nullptr; }

Value BoundMethod::call(Arguments arguments) {
  guard_stack();
  std::vector<Value> values{receiver};
  for (Value& value : arguments.values) values.push_back(std::move(value));
  return method->call({values, arguments.keywords});
}

void BoundMethod::list_references(References& references) const {
  references.add(receiver);
  references.add(method);
}

}  // namespace rl
