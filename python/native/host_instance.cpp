#include "host_instance.h"

#include "array_border.h"
#include "base/options.h"
#include "border.h"
#include "bound_names.h"
#include "class_guards.h"
#include "class_memo.h"
#include "host_objects.h"
#include "laziness.h"
#include "outlines.h"
#include "runtime/arrays.h"
#include "runtime/cycles.h"
#include "runtime/operator.h"
#include "runtime/protocol.h"
#include "runtime/references.h"
#include "shared_container.h"
#include "shared_weights.h"
#include "vm/fixed_classes.h"
#include "vm/script_function.h"

namespace rl {
namespace {

constexpr int kDeepestHandOver = 64;

nb::handle python_function(nb::handle owner, const char* name) {
  const nb::handle member = owner ? class_member(owner, name_of(name)) : owner;
  return member && PyFunction_Check(member.ptr()) ? member : nb::handle();
}

// Only PyTorch can run a module's backward hooks, so strict mode allows it. Freezing and saving read the definition,
// and so leave them out.
class CallWithBackwardHooks final : public ScriptFunction {
 public:
  explicit CallWithBackwardHooks(Ref<Callable> compiled)
      : ScriptFunction(*compiled->definition(), {}, true), compiled_(std::move(compiled)) {}

  Value call(Arguments arguments) override {
    if (!grad_enabled()) return compiled_->call(arguments);
    return Border::current().call_host(Torch::get()->module_call, arguments,
                                       format("{} has backward hooks", rl::type_name(arguments.values[0])),
                                       /*asked=*/Options::current().is_strict);
  }

 private:
  Ref<Callable> compiled_;
};

// Makes blank instances of a class that has already allowed it (HostClass::allocate).
class Mould final : public Object {
 public:
  Mould(nb::handle type, Ref<Class> fixed) : type_(nb::borrow(type)), fixed_(std::move(fixed)) {}

  std::string type_name() const override { return "type"; }
  Value allocate() override {
    return in_python([&] { return HostInstance::fresh(type_.attr(name_of("__new__"))(type_), fixed_); });
  }

 private:
  nb::object type_;
  Ref<Class> fixed_;
};

enum Kept : uint8_t { kDict, kSlots, kItems };

HostInstance& instance_in(const Value& value) { return static_cast<HostInstance&>(value.as_object()); }

bool is_slot(nb::handle member) { return member && Py_TYPE(member.ptr())->tp_descr_set; }

bool has_member(const Class* fixed, Symbol name) {
  return fixed && (fixed->methods.contains(name) || fixed->getters.contains(name) || fixed->constants.contains(name));
}

// Whether it is a descriptor other than a function or a property. Its value varies by instance, so it is not fixed.
bool binds_in_c(nb::handle member) {
  if (!member || PyFunction_Check(member.ptr()) || is_property(member)) return false;
  const PyTypeObject* type = Py_TYPE(member.ptr());
  return type->tp_descr_get && type != &PyStaticMethod_Type && type != &PyClassMethod_Type;
}

// Whether nn.Module.__setattr__ might register the value as a parameter, a buffer or a submodule.
bool may_be_registered(const Value& value) {
  const Torch& torch = *Torch::get();
  nb::handle origin = tensor_behind(value);
  if (!origin && value.is_tensor()) origin = Border::current().tensors().origin_of(value.as_stored_tensor());
  if (origin) return !origin.type().is(torch.tensor_type) || has_own_attributes(origin);
  if (value.is_tensor()) return value.as_stored_tensor().storage().is_weight;
  if (!value.is_object() || value.object_as<Callable>()) return false;
  origin = origin_of(value.as_object());
  return !origin || nb::isinstance(origin, torch.module_type);
}

}  // namespace

HostInstance::HostInstance(nb::handle object) : Origin(object, this) {
  const Torch* torch = Torch::get();
  is_module_ = torch && PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(torch->module_type.ptr()));
  static const nb::handle reader = name_of("__getattribute__");
  const nb::handle member = class_member(object, reader);
  reads_own_way_ = member && PyFunction_Check(member.ptr()) && !nb::hasattr(member, "_rushlight_reads_plainly");
}

Ref<HostInstance> HostInstance::of(nb::handle object) {
  auto* known = dynamic_cast<HostInstance*>(Origin::find(object));
  return known ? Ref<HostInstance>(known) : make_ref<HostInstance>(object);
}

Value HostInstance::fresh(nb::handle object, Ref<Class> fixed) {
  const auto instance = make_ref<HostInstance>(object);
  instance->fresh_ = true;
  instance->fixed_ = std::move(fixed);
  if (PyList_Check(object.ptr())) instance->kept_[kItems] = Value::list();
  if (PyDict_Check(object.ptr())) {
    instance->kept_[kItems] = PyODict_Check(object.ptr()) ? find_operator("prim::OrderedDict").call({}) : Value::dict();
  }
  return instance;
}

Ref<Object> HostInstance::mould() const { return is_module_ ? nullptr : make_ref<Mould>(object.type(), fixed_); }

const Class* HostInstance::fixed_members() const {
  if (fixed_) return fixed_.get();
  const FixedClasses::Members* of_enum = FixedClasses::members_of(*this);
  return of_enum ? of_enum->own.get() : nullptr;
}

// Python's collector cannot see these attributes.
void HostInstance::list_references(References& references) const {
  references.add_all(kept_);
  references.add(fixed_);
}

// Converting the attributes hands over the instances in them. Beyond a depth they are queued, to bound the recursion.
void HostInstance::hand_over() {
  thread_local std::vector<Ref<HostInstance>> waiting;
  thread_local int depth = 0;
  if (!fresh_) return;
  if (depth >= kDeepestHandOver) {
    waiting.emplace_back(this);
    return;
  }
  fresh_ = false;
  ++depth;
  const std::unique_ptr<int, void (*)(int*)> leave(&depth, [](int* count) {
    if (--*count == 0) waiting.clear();
  });
  const std::array<Value, 3> kept = std::exchange(kept_, {});
  const auto set = is_module_ ? PyObject_SetAttr : PyObject_GenericSetAttr;
  for (const Value& table : kept) {
    if (table.is_none()) continue;
    const nb::object attributes = computed_to_python(table);
    if (&table == &kept[kItems]) {
      border_function("fill")(object, attributes);
      continue;
    }
    // The program may hold a reference to __dict__, so install this same dict and not a copy.
    if (&table == &kept[kDict] && !is_module_) {
      check(PyObject_GenericSetDict(object.ptr(), attributes.ptr(), nullptr));
      continue;
    }
    for (const auto [name, value] : nb::borrow<nb::dict>(attributes)) check(set(object.ptr(), name.ptr(), value.ptr()));
  }
  while (depth == 1 && !waiting.empty()) {
    const Ref<HostInstance> next = std::move(waiting.back());
    waiting.pop_back();
    next->hand_over();
  }
}

void HostInstance::expose() {
  if (fresh_ && !fixed_) in_python([&] { hand_over(); });
}

std::string HostInstance::repr() const {
  return in_python([&] {
    const_cast<HostInstance*>(this)->hand_over();
    if (Border::current().has_deferred()) Border::current().settle();
    return python_text(nb::repr(object));
  });
}

Value HostInstance::type() {
  return *ask_watched(Ref<Object>(this), {}, [](const Value& owner, Symbol /*name*/) {
    return std::optional(in_python([&] { return object_to_value(instance_in(owner).object.type()); }));
  });
}

// The program's Value for the object. For a member of an IntEnum or an exception, that is not this HostInstance.
Value HostInstance::self() {
  const Watcher::Pause pause;
  return in_python([&] { return object_to_value(object); });
}

Value HostInstance::as_builtin() {
  // To isinstance, it is the tuple of its options.
  const auto is_union = [](nb::handle given) {
    const std::string_view name = Py_TYPE(given.ptr())->tp_name;
    return name == "types.UnionType" || name == "typing.Union" || name == "_UnionGenericAlias";
  };
  if (fresh_) return kept_[kItems];
  PyObject* const raw = object.ptr();
  const bool is_container = PyList_Check(raw) || PyDict_Check(raw) || PyAnySet_Check(raw);
  if (!is_container && !PyTuple_Check(raw) && !PyLong_Check(raw) && !PyUnicode_Check(raw) && !PyFloat_Check(raw) &&
      !is_numpy_scalar(object) && !is_union(object)) {
    return {};
  }
  if (!is_container) {
    return in_python([&] { return Border::current().to_value(border_function("builtin_of")(object)); });
  }
  return *ask_watched(Ref<Object>(this), {}, [](const Value& owner, Symbol /*name*/) {
    return std::optional(in_python([&] { return Border::current().containers().view_of(instance_in(owner).object); }));
  });
}

nb::object HostInstance::own_dict() const {
  nb::object dict = nb::steal(PyObject_GenericGetDict(object.ptr(), nullptr));
  if (!dict) PyErr_Clear();
  return dict;
}

// Returns the first result of `visit` on the object's __dict__, and for a module on its _parameters, _modules and
// _buffers. This avoids nn.Module's slow __getattr__.
template <class Visit>
auto HostInstance::search_tables(const Visit& visit) const {
  static const nb::handle tables[] = {name_of("_parameters"), name_of("_modules"), name_of("_buffers")};
  const nb::object dict = own_dict();
  decltype(visit(dict.ptr())) found = dict ? visit(dict.ptr()) : nullptr;
  for (size_t i = 0; dict && is_module_ && !found && i < std::size(tables); ++i) {
    PyObject* table = PyDict_GetItem(dict.ptr(), tables[i].ptr());
    if (table && PyDict_Check(table)) found = visit(table);
  }
  return found;
}

nb::handle HostInstance::own_attribute(nb::handle key) const {
  return search_tables([&](PyObject* table) { return PyDict_GetItem(table, key.ptr()); });
}

// An attribute that the program has stored, and that has not been written to Python yet.
std::optional<Value> HostInstance::pending_attribute(Symbol name) {
  for (const Value& table : std::span(kept_).first(kItems)) {
    if (std::optional<Value> value = table.is_none() ? std::nullopt : table.as_dict().get(name.text())) return value;
  }
  Border& border = Border::current();
  if (!border.has_deferred()) return std::nullopt;
  const Value* stored = border.stored_attribute(object, name);
  if (!stored) {
    const nb::handle key = python_name(name);
    stored = search_tables([&](PyObject* table) { return border.containers().deferred(table, key); });
  }
  return stored ? std::optional(*stored) : std::nullopt;
}

std::optional<Value> HostInstance::attribute_dict() {
  const nb::object dict = own_dict();
  if (!dict) return std::nullopt;
  if (fresh_ && !is_module_) {
    if (kept_[kDict].is_none()) kept_[kDict] = Value::dict();
    return kept_[kDict];
  }
  hand_over();
  return Border::current().to_value(dict);
}

// Whether neither the object nor its class has the name, and no code could supply it.
bool HostInstance::lacks(nb::handle key) const {
  static const nb::handle fallback = name_of("__getattr__");
  const bool has_no_fallback =
      reads_own_way_ || Py_TYPE(object.ptr())->tp_getattro == PyObject_GenericGetAttr ||
      (is_module_ && class_member(object, fallback).is(Torch::get()->module_type.attr(fallback)));
  return has_no_fallback && !class_member(object, key);
}

// A lookup with no side effects, which a replay can repeat. It gives Unbound for a method or a missing name, and
// nothing if the lookup might run code.
std::optional<Value> HostInstance::plain_attribute(const Value& owner, Symbol name) {
  HostInstance& self = instance_in(owner);
  return in_python([&]() -> std::optional<Value> {
    const nb::handle key = python_name(name);
    const nb::handle member = class_member(self.object, key);
    if (self.fresh_ && self.is_module_) return std::nullopt;
    if (self.fresh_ && name == "__dict__") return self.attribute_dict();
    const bool is_built_in = member && Py_IS_TYPE(member.ptr(), &PyGetSetDescr_Type);
    if (is_built_in && name == "__class__") return self.type();
    if (is_built_in && name == "__dict__" && !self.is_module_ &&
        !Border::current().has_stored_attributes(self.object)) {
      return self.attribute_dict();
    }
    if (is_slot(member) && self.fresh_) return self.pending_attribute(name);
    const bool is_field =
        member && (Py_IS_TYPE(member.ptr(), &PyMemberDescr_Type) || (is_built_in && PyCode_Check(self.object.ptr())));
    if (is_slot(member) && (!is_field || self.reads_own_way_)) return std::nullopt;
    if (std::optional<Value> pending = self.pending_attribute(name)) return pending;
    if (is_field) {
      const nb::object found = nb::steal(Py_TYPE(member.ptr())->tp_descr_get(member.ptr(), self.object.ptr(), nullptr));
      return found ? std::optional(Border::current().to_value(found)) : (PyErr_Clear(), std::nullopt);
    }
    if (const nb::handle own = self.own_attribute(key)) return Border::current().to_value(own);
    if (member ? PyFunction_Check(member.ptr()) : self.lacks(key)) return Value::unbound();
    if (member && Py_IS_TYPE(member.ptr(), &PyStaticMethod_Type)) {
      return Border::current().to_value(member.attr("__func__"));
    }
    return member && !Py_TYPE(member.ptr())->tp_descr_get ? std::optional(Border::current().to_value(member))
                                                          : std::nullopt;
  });
}

// As plain_attribute, with guards on all that the answer depends on. It runs the getter of a descriptor.
std::optional<Value> HostInstance::watched_attribute(Watcher& watcher, Symbol name) {
  const Value owner = Ref<Object>(this);
  // The record will want the class. Converting it runs Python's code, which must not let other threads in after a read.
  Watcher::Pause(), in_python([&] { Border::current().note_converted(object.type(), object_to_value(object.type())); });
  const nb::handle member = class_member(object, python_name(name));
  const bool has_getter = is_property(member) || python_function(member, "__get__");
  if ((fresh_ && is_module_) || (!fresh_ && !(has_getter && is_slot(member)))) {
    return watcher.read(owner, name, plain_attribute);
  }
  // The record knows the class of what the call has made.
  if (!fresh_) type();
  watch_class(object.type());
  if (std::optional<Value> kept =
          fresh_ && !is_slot(member) ? (Watcher::Pause(), pending_attribute(name)) : std::nullopt) {
    return kept;
  }
  if (!has_getter) {
    return member && !Py_TYPE(member.ptr())->tp_descr_get ? plain_member(object.type(), name)
                                                          : watcher.read(owner, name, plain_attribute);
  }
  const Ref<Callable> getter = by_class(object.type(), [&] { return find_getter(name); });
  return getter ? std::optional(call(admit_to_watcher(getter), {self()})) : std::nullopt;
}

// The same for a name that a fresh instance's fixed class has, which needs no guard but one on the class.
std::optional<Value> HostInstance::watched_fixed_attribute(Symbol name) {
  const nb::handle member = class_member(object, python_name(name));
  if (!is_property(member) && !python_function(member, "__set__")) {
    if (std::optional<Value> pending = by_class(object.type(), [&] { return pending_attribute(name); })) return pending;
  }
  if (fixed_->method(name)) return Value::unbound();
  if (std::optional<Value> constant = binds_in_c(member) ? std::nullopt : fixed_constant(*fixed_, name)) {
    return constant;
  }
  const auto getter = fixed_->getters.find(name);
  if (getter == fixed_->getters.end()) return std::nullopt;
  return call(admit_to_watcher(getter->second), {self()});
}

std::optional<Value> HostInstance::find_attribute(Symbol name) {
  if (!reads_own_way_) return find_plain_attribute(name);
  if (!is_module_) return read_own_way(self(), name);
  // A module's __getattribute__ leans on nn.Module's __getattr__, and may be the tracer's.
  return in_python([&] {
    hand_over();
    Border::current().settle();
    return python_attribute(object, name);
  });
}

std::optional<Value> HostInstance::find_plain_attribute(Symbol name) {
  const Class* fixed = fixed_members();
  if (fixed && !fixed_) {
    if (std::optional<Value> constant = fixed_constant(*fixed, name)) return constant;
  }
  if (PyContextVar_CheckExact(object.ptr()) && (name == "get" || name == "set" || name == "reset")) {
    // Its class cannot change, so this needs no guard.
    const Watcher::Pause pause;
    return in_python([&]() -> Value {
      return make_ref<BoundMethod>(Ref<Object>(this), to_callable(class_member(object, python_name(name))));
    });
  }
  // Python has no such attributes, so a record could not ask for them.
  if (name == kArrayData || name == kArrayCopy) Watcher::spoil_current();
  if (Watcher* watcher = fixed && (!fresh_ || is_module_) ? nullptr : Watcher::current()) {
    std::optional<Value> answer =
        has_member(fixed, name) ? watched_fixed_attribute(name) : watched_attribute(*watcher, name);
    if (answer) return answer->kind() == Value::Kind::Unbound ? std::nullopt : std::move(answer);
  }
  return in_python([&]() -> std::optional<Value> {
    Border& border = Border::current();
    if (name == kArrayData && is_numpy_array(object)) return data_of_array(border, object);
    if (name == kArrayCopy && is_numpy_array(object)) return border.to_value(object.attr("copy")("K"));
    // A deferred setattr on a module may add to one of these tables, so apply it first.
    const bool is_table = name == "__dict__" || name == "_buffers" || name == "_parameters" || name == "_modules";
    if (is_table && border.has_stored_attributes(object)) border.settle();
    if (name == "__dict__") return attribute_dict();
    const nb::handle key = python_name(name);
    const nb::handle member = class_member(object, key);
    if (!is_property(member) && !python_function(member, "__set__")) {
      if (std::optional<Value> pending = pending_attribute(name)) return pending;
      if (const nb::handle own = own_attribute(key)) return border.to_value(own);
      if (!has_member(fixed, name) && member && PyFunction_Check(member.ptr())) return std::nullopt;
    }
    if (fixed && fixed->method(name)) return std::nullopt;
    if (std::optional<Value> constant = fixed && !binds_in_c(member) ? fixed_constant(*fixed, name) : std::nullopt) {
      return constant;
    }
    // Compile the getter and call it here. If Python ran it, it would not see the deferred writes.
    if (const Ref<Callable> getter = find_getter(name)) return call(getter, {self()});
    if (python_function(member, "__get__")) hand_over();
    if (!reads_own_way_) return python_attribute(object, name);
    return member ? std::optional(border.to_value(checked(PyObject_GenericGetAttr(object.ptr(), key.ptr()))))
                  : std::nullopt;
  });
}

Ref<Callable> HostInstance::find_getter(Symbol name) {
  return in_python([&]() -> Ref<Callable> {
    const nb::handle key = python_name(name);
    const nb::handle member = class_member(object, key);
    if (const Class* fixed = fixed_members(); has_member(fixed, name) && !own_attribute(key)) {
      return fixed->getters.contains(name) ? fixed->getters.at(name) : nullptr;
    }
    if (is_property(member)) return to_callable(member.attr("fget"));
    if (!member && reads_own_way_) return nullptr;
    const nb::handle reader = member ? python_function(member, "__get__") : python_function(object, "__getattr__");
    if (!reader || PyModule_Check(object.ptr()) || (own_attribute(key) && !python_function(member, "__set__"))) {
      return nullptr;
    }
    return to_callable(border_function("attribute_reader")(reader, member ? member : nb::none(), key));
  });
}

// The class's custom __setattr__, which prevents deferring a store. Null if it has none, or one that may be deferred.
nb::handle HostInstance::own_setter() const {
  const nb::handle setter = python_function(object, "__setattr__");
  const bool may_wait = !setter || (is_module_ && setter.is(Torch::get()->module_type.attr("__setattr__"))) ||
                        nb::hasattr(setter, "_rushlight_may_wait");
  return may_wait ? nb::handle() : setter;
}

Ref<Callable> HostInstance::find_setter(Symbol name) {
  if (fixed_ && fixed_->setters.contains(name) && !fixed_->method(Symbol("__setattr__"))) {
    return fixed_->setters.at(name);
  }
  if (Watcher::current() && !fresh_) type();
  Ref<Callable> found = by_class(object.type(), [&]() -> Ref<Callable> {
    const nb::handle key = python_name(name);
    const nb::handle member = class_member(object, key);
    // PyTorch's recurrent layers define __setattr__ only to track their weights, so `training` can bypass it.
    const nb::handle setter = own_setter();
    if (!setter || (name == "training" && python_text(setter.attr("__module__")) == "torch.nn.modules.rnn")) {
      const bool is_coded = is_property(member) || python_function(member, "__set__");
      return is_coded ? to_callable(border_function("descriptor_writer")(member, key)) : nullptr;
    }
    const nb::object writer = border_function("write_own_way");
    if (!is_module_) return make_ref<BoundMethod>(name.text(), to_callable(writer));
    return make_ref<HostFunction>(checked(PyMethod_New(writer.ptr(), key.ptr())),
                                  format("{} has its own way to set {}", type_name(), name), false);
  });
  if (found) admit_to_watcher(found);
  return found;
}

void HostInstance::set_attribute(Symbol name, Value value) {
  if (const Ref<Callable> setter = find_setter(name)) {
    call(setter, {self(), std::move(value)});
  } else {
    store_attribute(name, std::move(value));
  }
}

// The dict that a store goes into. Null if the store is more than setting an entry of a dict.
nb::object HostInstance::table_for(nb::handle key, const Value& value) const {
  static const nb::handle buffers = name_of("_buffers");
  nb::object dict = own_dict();
  // A Python module's attributes are globals, and compiled code reads those without looking at deferred writes.
  if (!dict || is_slot(class_member(object, key)) || PyModule_Check(object.ptr())) return {};
  if (Py_TYPE(object.ptr())->tp_setattro == PyObject_GenericSetAttr || own_setter()) return dict;
  if (!is_module_ || may_be_registered(value) ||
      !python_function(object, "__setattr__").is(Torch::get()->module_type.attr("__setattr__"))) {
    return {};
  }
  const nb::handle table = search_tables([&](PyObject* each) {
    return PyDict_GetItem(each, key.ptr()) || Border::current().containers().deferred(each, key) ? each : nullptr;
  });
  if (!table || table.is(dict)) return dict;
  const bool is_buffer = table.is(PyDict_GetItem(dict.ptr(), buffers.ptr())) && (value.is_tensor() || value.is_none());
  return is_buffer && nb::len(Torch::get()->buffer_hooks) == 0 ? nb::borrow(table) : nb::object();
}

// False if a replay could not repeat the store, since it is more than setting an entry of a dict.
bool HostInstance::store_watched(Watcher& watcher, Symbol name, const Value& value) {
  const nb::handle member = class_member(object, python_name(name));
  if (name.text().starts_with("__") || is_property(member) || python_function(member, "__set__")) return false;
  if (fresh_) return by_class(object.type(), [&] { return store_attribute(name, value), true; });
  const Value owner = Ref<Object>(this);
  const auto is_plain = [](const Value& object, Symbol key) {
    return std::optional<Value>(
        in_python([&] { return instance_in(object).table_for(python_name(key), {}).is_valid(); }));
  };
  if (!watcher.ask(owner, name, is_plain)->as_bool() ||
      !by_class(object.type(), [&] { return table_for(python_name(name), value.unmarked()).is_valid(); }) ||
      !Watcher::current()) {
    return false;
  }
  watcher.store(owner, name, value, [](const Value& object, Symbol key, const Value& item) {
    object.as_object().store_attribute(key, item);
  });
  return true;
}

void HostInstance::store_attribute(Symbol name, Value value) {
  if (Watcher* watcher = Watcher::current(); watcher && store_watched(*watcher, name, value)) return;
  in_python([&] {
    Border& border = Border::current();
    const nb::handle key = python_name(name);
    const nb::handle member = class_member(object, key);
    if (is_property(member) || python_function(member, "__set__")) {
      call(to_callable(border_function("descriptor_writer")(member, key)), {self(), std::move(value)});
      return;
    }
    if (name == "__dict__" || name == "__class__" || (is_module_ && may_be_registered(value))) hand_over();
    if (fresh_) {
      if (!is_slot(member) && !own_dict()) {
        fail_as(kAttributeError, "'{}' object has no attribute '{}'", type_name(), name);
      }
      note_store(*this, value);
      Value& table = kept_[is_slot(member) ? kSlots : kDict];
      if (table.is_none()) table = Value::dict();
      return table.as_dict().set(name.text(), std::move(value));
    }
    const bool is_stored = border.stored_attribute(object, name) != nullptr;
    if (const nb::object table = is_stored ? nb::object() : table_for(key, value)) {
      return border.containers().state_of(table).set_by(key, value);
    }
    const bool is_past_setter = bool(own_setter());
    const bool waits = is_lazy(border, value);
    if (is_stored || (waits && !is_past_setter && !PyModule_Check(object.ptr()) && (own_dict() || is_slot(member)))) {
      return border.store_attribute(object, name, std::move(value));
    }
    if (pending_attribute(name)) border.settle();
    const auto set = is_past_setter ? PyObject_GenericSetAttr : PyObject_SetAttr;
    border.write_in_order([&] { check(set(object.ptr(), key.ptr(), computed_to_python(value).ptr())); }, &value);
    if (PyModule_Check(object.ptr())) BoundNames::check_running();
  });
}

void HostInstance::delete_attribute(Symbol name) {
  for (const Value& table : std::span(kept_).first(kItems)) {
    if (!table.is_none() && table.as_dict().erase(name.text())) return;
  }
  in_python([&] {
    const nb::handle key = python_name(name);
    if (const nb::handle member = class_member(object, key); is_property(member) && !member.attr("fdel").is_none()) {
      call(to_callable(member.attr("fdel")), std::vector{self()});
      return;
    }
    if (pending_attribute(name)) Border::current().settle();
    Border::current().write_in_order([&] {
      if (is_module_) {
        Torch::get()->module_type.attr("__delattr__")(object, key);
      } else {
        check(PyObject_GenericSetAttr(object.ptr(), key.ptr(), nullptr));
      }
    });
  });
}

Ref<Callable> HostInstance::find_method(Symbol name) {
  return reads_own_way_ && !name.text().starts_with("__") ? nullptr : find_plain_method(name);
}

Ref<Callable> HostInstance::find_plain_method(Symbol name) {
  const Class* fixed = fixed_members();
  if (Watcher* watcher = fixed && !fresh_ ? nullptr : Watcher::current()) {
    const auto question = [](const Value& owner, Symbol key) {
      return std::optional<Value>(instance_in(owner).find_plain_method(key));
    };
    if (fresh_) is_module_ ? watcher->spoil() : watch_class(object.type());
    if (const std::optional<Value> answer = ask_watched(Ref<Object>(this), name, question)) {
      if (fresh_) admit_to_watcher(*answer);
      return Ref<Callable>(answer->object_as<Callable>());
    }
  }
  return in_python([&]() -> Ref<Callable> {
    const nb::handle key = python_name(name);
    const nb::handle member = class_member(object, key);
    // Python looks for a special method in the class alone.
    const bool is_special = name.text().starts_with("__");
    if (!member && !has_member(fixed, name)) return nullptr;
    if (!is_special && (own_attribute(key) || pending_attribute(name))) return nullptr;
    const bool is_call = is_module_ && member.is(Torch::get()->module_call);
    if (is_call && has_plain_call()) return find_method(Symbol("forward"));
    if (!is_call && has_member(fixed, name)) return fixed->method(name);
    Ref<Callable> method = method_of_class(object.type(), name);
    if (!is_call || !border_function("has_backward_hooks")(object).is(Py_True)) return method;
    return make_ref<CallWithBackwardHooks>(std::move(method));
  });
}

bool HostInstance::has_plain_call() const {
  static const nb::handle forward = name_of("forward");
  static const nb::handle hooks[] = {name_of("_forward_hooks"), name_of("_forward_pre_hooks"),
                                     name_of("_backward_hooks"), name_of("_backward_pre_hooks")};
  for (const nb::handle table : Torch::get()->global_hooks) {
    if (nb::len(table) > 0) return false;
  }
  const nb::handle method = class_member(object, forward);
  return !reads_own_way_ && method && PyFunction_Check(method.ptr()) && !own_attribute(forward) &&
         std::ranges::all_of(hooks, [&](nb::handle name) {
           const nb::handle table = own_attribute(name);
           return table && PyObject_Not(table.ptr()) == 1;
         });
}

std::optional<Outline> HostInstance::outline() {
  return in_python([&] {
    hand_over();
    return outline_of(object);
  });
}

}  // namespace rl
