#include "vm/instance.h"

#include <algorithm>

#include "ir/function.h"
#include "runtime/cycles.h"
#include "runtime/exceptions.h"
#include "runtime/operator.h"
#include "runtime/protocol.h"
#include "runtime/references.h"
#include "runtime/refusal.h"
#include "runtime/typed_number.h"
#include "runtime/watcher.h"
#include "vm/fixed_classes.h"
#include "vm/module_table.h"
#include "vm/reach.h"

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

// The instance behind an exception of a saved class, which holds its attributes.
struct ErrorState final : ForeignException {
  Value as_object() override { return instance; }
  bool derives_from(const std::string& builtin) override {
    return std::ranges::any_of(instance->own_class().error_kinds,
                               [&](Symbol kind) { return error_derives_from(kind.text(), builtin); });
  }

  Ref<Instance> instance;
};

Value as_exception(const Ref<Instance>& instance) {
  const Value kind = exception_type(instance->own_class().error_kinds[0].text());
  Value exception = call(kind, collect(get_attribute(instance, Symbol("args"))));
  Error& error = exception.object_as<Exception>()->error;
  if (const std::optional<Value> text = call_special("__str__", {instance})) error.message = text->as_str();
  const auto state = make_ref<ErrorState>();
  state->instance = instance;
  error.host_exception = state;
  return exception;
}

// Whether `type` derives from a class with the same module and name as `saved`. The caller may pass an instance of the
// host's class that `saved` was made from.
bool is_namesake(const Class& saved, const Value& type) {
  const auto package = saved.constants.find(Symbol("__module__"));
  return package != saved.constants.end() && std::ranges::any_of(lineage_of(type), [&](const Value& base) {
           const auto* named = base.object_as<Callable>();
           return named && named->name() == saved.name() &&
                  equal(attribute_or_none(base.as_object(), package->first), package->second);
         });
}

// object.__getattribute__
Value plain_attribute(const Value& object, const std::string& text) {
  const Symbol name(text);
  auto* reader = object.object_as<OwnReader>();
  if (!reader) return get_attribute(object, name);
  if (std::optional<Value> data = reader->find_plain_attribute(name)) return std::move(*data);
  if (Ref<Callable> method = reader->find_plain_method(name)) return make_ref<BoundMethod>(object, std::move(method));
  if (name == "__class__") return type_of(object);
  fail_as(kAttributeError, "'{}' object has no attribute '{}'", type_name(object), name);
}

const bool is_registered = [] {
  register_operator(
      {"prim::plain_attribute(Any object, str name) -> Any", nullptr,
       [](auto, const Value* const* given, auto) { return plain_attribute(*given[0], given[1]->as_str()); }, 2,
       kImpure | kNoGradient | kRepeatable});
  return true;
}();

}  // namespace

Value Class::call(Arguments arguments) {
  const RecursionGuard guard;  // a file may make a class its own constructor
  if (constructor) return constructor->call(arguments);
  if (!refusal.empty()) throw_error(kUnsupported, refusal);
  const auto instance = make_ref<Instance>(Ref<Class>(this));
  if (!error_kinds.empty()) {
    const std::span<const Value> given = arguments.values.first(arguments.positional_count());
    instance->store(Symbol("args"), Value::tuple({given.begin(), given.end()}));
  }
  if (Ref<Callable> initializer = method(Symbol("__init__"))) BoundMethod(instance, initializer).call(arguments);
  return error_kinds.empty() ? Value(instance) : as_exception(instance);
}

Ref<Callable> Class::find_method(Symbol name) { return look_up(own_methods, name); }

std::optional<Value> Class::find_attribute(Symbol name) {
  if (name == "__new__") return make_ref<Allocator>(*this);
  if (name == "__name__") return name_.substr(name_.rfind('.') + 1);
  if (name == "__constructor__" && constructor) return constructor;
  if (const auto constant = constants.find(name); constant != constants.end()) {
    return admit_to_watcher(constant->second);
  }
  if (Ref<Callable> function = method(name)) return function;
  return std::nullopt;
}

Value Class::allocate() { return refusal.empty() ? Value(make_ref<Instance>(Ref<Class>(this))) : Value(); }

Ref<Class> Class::clone() {
  auto copy = make_ref<Class>(name_);
  copy->declared = declared;
  copy->methods = methods;
  copy->getters = getters;
  copy->setters = setters;
  copy->constants = constants;
  copy->inherited = inherited;
  if (!origin.is_none()) copy->ancestors = ancestors;
  copy->origin = origin.is_none() ? Value(Ref<Class>(this)) : origin;
  copy->source = source;
  copy->slots = slots;
  return copy;
}

Ref<Callable> Class::find_inherited(const Value& base, Symbol name) {
  for (const auto& [ancestor, later] : ancestors) {
    if (ancestor == body_of(base)) return look_up(later, name);
  }
  return nullptr;
}

bool Class::derives_from(const Class& base) const {
  return this == &base || std::ranges::any_of(ancestors, [&](const auto& entry) { return entry.first == &base; });
}

std::optional<bool> Class::has_instance(const Value& value) {
  if (value.is_tensor() && is_parameter_class(*this)) return is_parameter(value.as_stored_tensor());
  if (!builtin_kinds.empty()) {
    const Symbol kind(value.is_tuple() ? "tuple" : rl::type_name(value));
    if (name_ == "object" || std::ranges::count(builtin_kinds, kind) > 0) return true;
  }
  // NumPy's own classes may be absent.
  if (const auto package = numpy_dtype(value) ? constants.find(Symbol("__module__")) : constants.end();
      package != constants.end() && number_type(value) == format("{}.{}", str(package->second), name_)) {
    return true;
  }
  const Value type = value.is_object() ? value.as_object().type() : has_class(value) ? type_of(value) : Value();
  if (const Class* own = body_of(type)) return own->derives_from(*this);
  return !type.is_none() && is_namesake(*this, type);
}

Ref<Callable> Class::method(Symbol name) const { return look_up(methods, name); }

void Class::list_references(References& references) const {
  for (const Functions* table : {&methods, &getters, &setters, &own_methods}) references.add_entries(*table);
  for (const auto& [ancestor, later] : ancestors) references.add_entries(later);
  for (const Inherited& entry : inherited) {
    references.add(entry.base);
    references.add(entry.method);
  }
  references.add_entries(constants);
  references.add(origin);
  references.add(constructor);
}

void Class::drop_references() {
  methods = getters = setters = own_methods = {};
  ancestors.clear();
  inherited.clear();
  constants.clear();
  origin = {};
  constructor = nullptr;
}

void TupleClass::list_references(References& references) const { references.add(body); }

Value TupleClass::call(Arguments arguments) {
  const Ref<Callable> own = body->method(Symbol("__new__"));
  return own ? BoundMethod(Ref<Object>(this), own).call(arguments) : TupleType::call(arguments);
}

std::optional<bool> TupleClass::has_instance(const Value& value) {
  return value.is_tuple() && value.as_tuple().type && *body->has_instance(value);
}

std::optional<Value> TupleClass::tuple_attribute(const Value& tuple, Symbol name) {
  if (const Ref<Callable> getter = look_up(body->getters, name)) return rl::call(getter, std::vector{tuple});
  const auto constant = body->constants.find(name);
  if (constant == body->constants.end() || constant->second.object_as<Refusal>()) return std::nullopt;
  return admit_to_watcher(constant->second);
}

std::optional<Value> TupleClass::find_attribute(Symbol name) {
  if (Ref<Callable> function = body->method(name)) return function;
  return name == "_fields" || name == "__new__" ? TupleType::find_attribute(name) : body->find_attribute(name);
}

Value attribute_or_none(Object& object, Symbol name) {
  if (std::optional<Value> found = object.find_attribute(name)) return std::move(*found);
  return {};
}

bool is_parameter_class(const Class& type) {
  const auto package = type.name() == "Parameter" ? type.constants.find(Symbol("__module__")) : type.constants.end();
  return package != type.constants.end() && equal(package->second, "torch.nn.parameter");
}

Class* body_of(const Value& type) {
  const auto* named = type.object_as<TupleClass>();
  return named ? named->body.get() : type.object_as<Class>();
}

Ref<Callable> property_getter(const Value& type, Symbol name) {
  if (const Class* body = body_of(type)) return look_up(body->getters, name);
  const FixedClasses::Members* fixed = type.is_object() ? FixedClasses::members_of(type.as_object()) : nullptr;
  if (Ref<Callable> getter = fixed ? look_up(fixed->of_instances->getters, name) : nullptr) return getter;
  const std::optional<Value> member = find_attribute(type, name);
  if (!member || type_name(*member) != "property") return nullptr;
  return Ref<Callable>(get_attribute(*member, Symbol("fget")).object_as<Callable>());
}

Ref<Callable> own_new(TupleType& type) {
  const Symbol name("__new__");
  const Value member = attribute_or_none(type, name);
  Ref<Callable> function(member.object_as<Callable>());
  // The default __new__ of a named tuple is a lambda, so its name differs.
  return function && function->definition() && function->definition()->name == name ? function : nullptr;
}

std::optional<std::vector<Symbol>> slots_of(const Value& type) {
  if (const Class* body = body_of(type)) return body->slots;
  const std::optional<Value> offset = type.is_none() ? std::nullopt : find_attribute(type, Symbol("__dictoffset__"));
  return offset && offset->is(0) ? std::optional(std::vector<Symbol>()) : std::nullopt;
}

Ref<Callable> own_setattr(Object& object) {
  static const Symbol name("__setattr__");
  Ref<Callable> method = object.find_method(name);
  return method && method->definition() ? method : nullptr;
}

std::vector<Value> lineage_of(const Value& type) {
  const Class* native = body_of(type);
  if (const auto order = native ? std::nullopt : find_attribute(type, Symbol("__mro__"))) return order->items();
  std::vector<Value> lineage{type};
  if (!native) return lineage;
  if (const auto bases = native->constants.find(Symbol("__bases__")); bases != native->constants.end()) {
    lineage.insert(lineage.end(), bases->second.items().begin(), bases->second.items().end());
  }
  for (const Symbol& kind : native->error_kinds) lineage.push_back(exception_type(kind.text()));
  return lineage;
}

Instance::Instance(Ref<Class> type) : class_(std::move(type)) {
  static const Symbol name(kEmptyBuiltin);
  if (Watcher* watcher = Watcher::current()) watcher->on_made(*this);
  const auto empty = class_->constants.find(name);
  if (empty != class_->constants.end()) builtin_ = empty->second.is_dict() ? empty_like(empty->second) : Value::list();
}

std::string Instance::repr() const {
  const Value self = Ref<Object>(const_cast<Instance*>(this));
  if (class_->error_kinds.empty()) return Object::repr();
  std::vector<std::string> parts;
  for (const Value& argument : collect(get_attribute(self, Symbol("args")))) parts.push_back(rl::repr(argument));
  return format("{}({})", class_->name(), join(parts));
}

void Instance::list_references(References& references) const {
  references.add(class_);
  references.add(builtin_);
  references.add_entries(attributes_);
  references.add_entries(tables_);
}

void Instance::drop_references() {
  attributes_ = tables_ = {};
  builtin_ = {};
}

Value Instance::table_for(Symbol name) const {
  if (!has_tables_) return {};
  std::unique_lock lock(mutex_);
  const std::vector<std::pair<Symbol, Value>> tables = tables_;
  lock.unlock();
  for (const auto& [title, table] : tables) {
    admit_to_watcher(table);
    if (title == "__dict__" || table.as_dict().find(name.text())) return table;
  }
  return {};
}

std::optional<Value> Instance::find_held(Symbol name) const {
  std::optional<Value> found;
  if (const Value table = table_for(name); !table.is_none()) {
    if (const Value* value = table.as_dict().find(name.text())) found = *value;
    return found;
  }
  {
    const std::lock_guard lock(mutex_);
    const auto entry = std::ranges::find(attributes_, name, &std::pair<Symbol, Value>::first);
    if (entry != attributes_.end()) found = entry->second;
  }
  if (Watcher* watcher = Watcher::current()) {
    Value missing = Value::unbound();
    watcher->on_read(*this, name, found ? *found : missing);
  }
  return found;
}

Value Instance::held(Symbol name) const {
  std::optional<Value> found = find_held(name);
  return found ? std::move(*found) : Value::unbound();
}

std::optional<Value> Instance::expose(Symbol table) {
  std::optional<Value> listed = find_held(table);
  if (table == "__dict__" ? class_->slots.has_value() : !listed || !listed->is_dict()) return listed;
  const auto find_known = [&] { return std::ranges::find(tables_, table, &std::pair<Symbol, Value>::first); };
  if (std::unique_lock lock(mutex_); find_known() != tables_.end()) {
    const Value known = find_known()->second;
    lock.unlock();
    return admit_to_watcher(known);
  }
  Watcher::spoil_current();
  Value fresh = Value::dict();
  for (const auto& [name, value] : attributes()) {
    if (!listed || listed->as_dict().find(name.text())) fresh.as_dict().set(name.text(), value);
  }
  const std::lock_guard lock(mutex_);
  if (find_known() != tables_.end()) return find_known()->second;
  ++version_;
  std::erase_if(attributes_, [&](const auto& entry) { return fresh.as_dict().find(entry.first.text()) != nullptr; });
  tables_.emplace_back(table, fresh);
  has_tables_ = true;
  return fresh;
}

std::optional<Value> OwnReader::read_own_way(const Value& self, Symbol name) {
  if (!find_plain_method(Symbol(kGetAttribute))) return find_plain_attribute(name);
  for (const char* method : {kGetAttribute, "__getattr__"}) {
    try {
      const Ref<Callable> reader = find_plain_method(Symbol(method));
      if (reader) return call(reader, std::vector<Value>{self, name.text()});
    } catch (const Error& error) {
      if (!error_derives_from(error.type, kAttributeError)) throw;
    }
  }
  return std::nullopt;
}

bool Instance::reads_own_way() const {
  static const Symbol name(kGetAttribute);
  return !class_->declared.is_module && class_->methods.contains(name);
}

Ref<Callable> Instance::find_method(Symbol name) {
  return reads_own_way() && !name.text().starts_with("__") ? nullptr : class_->method(name);
}

std::optional<Value> Instance::find_attribute(Symbol name) {
  return reads_own_way() ? read_own_way(Ref<Instance>(this), name) : find_plain_attribute(name);
}

std::optional<Value> Instance::find_plain_attribute(Symbol name) {
  static const Symbol dict("__dict__");
  static const Symbol buffers("_buffers");
  static const Symbol parameters("_parameters");
  if (class_->declared.is_module ? name == buffers || name == parameters : name == dict) return expose(name);
  if (name == dict && !class_->source) return module_table(Ref<Instance>(this));
  if (has_tables_ && class_->setters.contains(name) && class_->getters.contains(name)) {
    return call(class_->getters.at(name), std::vector<Value>{Ref<Instance>(this)});
  }
  if (std::optional<Value> held = find_held(name)) return held;
  if (class_->methods.contains(name) || name == "__qualname__") return std::nullopt;
  if (const Ref<Callable> getter = look_up(class_->getters, name)) {
    return call(getter, std::vector<Value>{Ref<Instance>(this)});
  }
  const auto constant = class_->constants.find(name);
  if (constant != class_->constants.end()) return admit_to_watcher(constant->second);
  static const Symbol others(kOtherMembers);
  const auto lacking = class_->constants.find(others);
  if (lacking == class_->constants.end() || name.text().starts_with("__")) return std::nullopt;
  if (std::ranges::none_of(lacking->second.items(), [&](const Value& known) { return equal(known, name.text()); })) {
    fail_as(kUnsupported,
            "the member '{}' of this Python module was not saved, since the program is not known to read it", name);
  }
  return std::nullopt;
}

void Instance::set_attribute(Symbol name, Value value) {
  if (const Ref<Callable> own = class_->declared.is_module ? nullptr : own_setattr(*this)) {
    call(own, std::vector<Value>{Ref<Instance>(this), name.text(), std::move(value)});
  } else {
    store_attribute(name, std::move(value));
  }
}

void Instance::store_attribute(Symbol name, Value value) {
  if (const Ref<Callable> setter = find_setter(name)) {
    call(setter, std::vector<Value>{Ref<Instance>(this), std::move(value)});
  } else if (class_->slots && std::ranges::count(*class_->slots, name) == 0) {
    fail_as(kAttributeError, "'{}' object has no attribute '{}'", type_name(), name);
  } else if (value.kind() == Value::Kind::Unbound) {
    delete_attribute(name);
  } else {
    store(name, std::move(value));
  }
}

void Instance::delete_attribute(Symbol name) {
  if (class_->source) Object::delete_attribute(name);
  const std::optional<Value> old = find_held(name);
  if (!old && class_->getters.contains(name)) Object::delete_attribute(name);
  if (!old) fail_as(kAttributeError, "'{}' object has no attribute '{}'", type_name(), name);
  if (const Value table = table_for(name); !table.is_none()) table.as_dict().erase(name.text());
  Watcher::spoil_current();
  const std::lock_guard lock(mutex_);
  ++version_;
  std::erase_if(attributes_, [&](const auto& entry) { return entry.first == name; });
}

void Instance::store(Symbol name, Value value) {
  if (const Value table = table_for(name); !table.is_none()) {
    table.as_dict().set(name.text(), std::move(value));
    return;
  }
  if (Watcher* watcher = Watcher::current()) watcher->on_stored(*this, name);
  note_store(*this, value);
  const std::lock_guard lock(mutex_);
  ++version_;
  for (auto& [key, held] : attributes_) {
    if (key != name) continue;
    // The old value is released with the argument, after the lock.
    std::swap(held, value);
    return;
  }
  attributes_.emplace_back(name, std::move(value));
}

Value Instance::as_builtin() {
  static const Symbol name(kBuiltinValue);
  if (!builtin_.is_none()) return builtin_;
  const auto constant = class_->constants.find(name);
  return constant == class_->constants.end() ? Value() : admit_to_watcher(constant->second);
}

Ref<Callable> Instance::find_inherited(const Value& base, Symbol name) {
  for (const Class::Inherited& entry : class_->inherited) {
    if (entry.name == name && entry.base.is(base)) return entry.method;
  }
  return class_->origin.is_none() ? nullptr : class_->find_inherited(base, name);
}

Ref<Callable> Instance::find_getter(Symbol name) {
  Ref<Callable> getter = look_up(class_->getters, name);
  return getter && !find_held(name) ? getter : nullptr;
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
  // A replay would have to guard every attribute, so give up recording.
  Watcher::spoil_current();
  const std::lock_guard lock(mutex_);
  std::vector<std::pair<Symbol, Value>> all = attributes_;
  for (const auto& [title, table] : tables_) {
    for (const auto& [name, value] : table.as_dict().entries()) all.emplace_back(Symbol(str(name)), value);
    if (const auto stale = std::ranges::find(all, title, &std::pair<Symbol, Value>::first); stale != all.end()) {
      stale->second = table;
    }
  }
  return all;
}

}  // namespace rl
