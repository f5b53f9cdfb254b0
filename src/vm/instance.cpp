#include "vm/instance.h"

#include "ir/protocol.h"

namespace rl {
namespace {

class Allocator final : public Callable {
 public:
  explicit Allocator(Class& type) : class_(&type) {}

  std::string name() const override { return "__new__"; }
  Value call(Arguments /*arguments*/) override { return make_ref<Instance>(class_); }

 private:
  Ref<Class> class_;
};

}  // namespace

Value Class::call(Arguments arguments) {
  const Value instance = make_ref<Instance>(Ref<Class>(this));
  if (Ref<Callable> initializer = method(Symbol("__init__"))) BoundMethod(instance, initializer).call(arguments);
  return instance;
}

std::optional<Value> Class::find_attribute(Symbol name) {
  if (name == "__new__") return make_ref<Allocator>(*this);
  if (name == "__name__") return name_.substr(name_.rfind('.') + 1);
  if (const auto constant = constants.find(name); constant != constants.end()) return constant->second;
  if (Ref<Callable> function = method(name)) return function;
  return std::nullopt;
}

std::optional<bool> Class::has_instance(const Value& value) {
  const auto* instance = value.object_as<Instance>();
  return instance && &instance->own_class() == this;
}

Ref<Callable> Class::method(Symbol name) {
  const auto entry = methods.find(name);
  return entry == methods.end() ? nullptr : entry->second;
}

std::optional<Value> Instance::find_attribute(Symbol name) {
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [key, value] : attributes_) {
      if (key == name) return value;
    }
  }
  if (const auto constant = class_->constants.find(name); constant != class_->constants.end()) return constant->second;
  const auto property = class_->properties.find(name);
  if (property == class_->properties.end()) return std::nullopt;
  return call(property->second, std::vector<Value>{Ref<Instance>(this)});
}

void Instance::set_attribute(Symbol name, Value value) {
  const std::lock_guard lock(mutex_);
  for (auto& [key, held] : attributes_) {
    if (key != name) continue;
    // The old value is released with the argument, after the lock.
    std::swap(held, value);
    return;
  }
  attributes_.emplace_back(name, std::move(value));
}

std::optional<std::vector<Symbol>> Instance::state_names() {
  std::vector<Symbol> names;
  for (const auto& [name, value] : attributes()) names.push_back(name);
  return names;
}

std::vector<std::pair<Symbol, Value>> Instance::attributes() const {
  const std::lock_guard lock(mutex_);
  return attributes_;
}

}  // namespace rl
