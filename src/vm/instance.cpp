#include "vm/instance.h"

#include <algorithm>

#include "ir/protocol.h"

namespace rl {
namespace {

class Allocator final : public Callable {
 public:
  explicit Allocator(Class& type) : class_(&type) {}

  std::string name() const override { return "__new__"; }
  Value call(Arguments /*arguments*/) override { return class_->allocate(); }

 private:
  Ref<Class> class_;
};

Ref<Callable> look_up(const Class::Functions& functions, Symbol name) {
  const auto entry = functions.find(name);
  return entry == functions.end() ? nullptr : entry->second;
}

}  // namespace

Value Class::call(Arguments arguments) {
  if (!refusal.empty()) throw_error(kUnsupported, refusal);
  const Value instance = allocate();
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

Value Class::allocate() { return refusal.empty() ? Value(make_ref<Instance>(Ref<Class>(this))) : Value(); }

Ref<Class> Class::clone() {
  auto twin = make_ref<Class>(name_);
  twin->declared = declared;
  twin->methods = methods;
  twin->getters = getters;
  twin->setters = setters;
  twin->constants = constants;
  twin->origin = origin.is_none() ? Value(Ref<Class>(this)) : origin;
  twin->source = source;
  return twin;
}

Ref<Callable> Class::find_inherited(const Value& base, Symbol name) {
  for (const auto& [ancestor, later] : ancestors) {
    if (ancestor == base.identity()) return look_up(later, name);
  }
  return nullptr;
}

std::optional<bool> Class::has_instance(const Value& value) {
  const Value type = value.is_object() ? value.as_object().type() : Value();
  const auto* own = type.object_as<Class>();
  return own && (own == this || std::ranges::any_of(own->ancestors, [&](const auto& at) { return at.first == this; }));
}

Ref<Callable> Class::method(Symbol name) const { return look_up(methods, name); }

std::vector<Value> lineage_of(const Value& type) {
  const auto* native = type.object_as<Class>();
  if (const auto order = native ? std::nullopt : find_attribute(type, Symbol("__mro__"))) return order->items();
  std::vector<Value> lineage{type};
  if (const auto bases = native ? find_attribute(type, Symbol("__bases__")) : std::nullopt) {
    lineage.insert(lineage.end(), bases->items().begin(), bases->items().end());
  }
  return lineage;
}

std::optional<Value> Instance::find_attribute(Symbol name) {
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [key, value] : attributes_) {
      if (key == name) return value;
    }
  }
  if (class_->methods.contains(name)) return std::nullopt;
  if (const auto constant = class_->constants.find(name); constant != class_->constants.end()) return constant->second;
  const Ref<Callable> getter = find_getter(name);
  if (!getter) return std::nullopt;
  return call(getter, std::vector<Value>{Ref<Instance>(this)});
}

void Instance::set_attribute(Symbol name, Value value) {
  if (const Ref<Callable> setter = find_setter(name)) {
    call(setter, std::vector<Value>{Ref<Instance>(this), std::move(value)});
  } else {
    store(name, std::move(value));
  }
}

void Instance::store(Symbol name, Value value) {
  const std::lock_guard lock(mutex_);
  for (auto& [key, held] : attributes_) {
    if (key != name) continue;
    // The old value is released with the argument, after the lock.
    std::swap(held, value);
    return;
  }
  attributes_.emplace_back(name, std::move(value));
}

Ref<Callable> Instance::find_getter(Symbol name) {
  Ref<Callable> getter = look_up(class_->getters, name);
  const std::lock_guard lock(mutex_);
  const auto is_held = [&](const auto& attribute) { return attribute.first == name; };
  return getter && std::ranges::none_of(attributes_, is_held) ? getter : nullptr;
}

Ref<Callable> Instance::find_setter(Symbol name) { return look_up(class_->setters, name); }

std::optional<Outline> Instance::outline() {
  Outline outline = class_->declared;
  const std::vector<std::pair<Symbol, Value>> held = attributes();
  std::erase_if(outline.members, [&](const Outline::Member& member) {
    return !class_->constants.contains(member.name) &&
           std::ranges::none_of(held, [&](const auto& attribute) { return attribute.first == member.name; });
  });
  for (const auto& [name, value] : held) {
    if (!outline.find(name)) outline.members.push_back({name});
    // An archive does not tell submodules from other attributes.
    const auto* child = value.object_as<Instance>();
    Outline::Role& role = std::ranges::find(outline.members, name, &Outline::Member::name)->role;
    if (class_->source && child && child->class_->declared.is_module) role = Outline::Role::Submodule;
  }
  return outline;
}

std::vector<std::pair<Symbol, Value>> Instance::attributes() const {
  const std::lock_guard lock(mutex_);
  return attributes_;
}

}  // namespace rl
