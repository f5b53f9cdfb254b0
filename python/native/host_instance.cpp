#include "host_instance.h"

#include "border.h"
#include "fresh_instances.h"
#include "host_objects.h"
#include "ir/protocol.h"
#include "outlines.h"
#include "vm/script_function.h"

namespace rl {
namespace {

constexpr int kDeepestHandOver = 64;

nb::handle python_function(nb::handle owner, const char* name) {
  const nb::handle member = owner ? class_member(owner, name_of(name)) : owner;
  return member && PyFunction_Check(member.ptr()) ? member : nb::handle();
}

// Only PyTorch can run a module's backward hooks. Freezing and saving read the definition, and so leave them out.
class CallWithBackwardHooks final : public ScriptFunction {
 public:
  explicit CallWithBackwardHooks(Ref<Callable> compiled)
      : ScriptFunction(*compiled->definition(), {}, true), compiled_(std::move(compiled)) {}

  Value call(Arguments arguments) override {
    if (!grad_enabled()) return compiled_->call(arguments);
    return Border::current().call_host(Torch::get()->module_call, arguments,
                                       format("{} has backward hooks", rl::type_name(arguments.values[0])));
  }

 private:
  Ref<Callable> compiled_;
};

void check(int status) {
  if (status != 0) throw nb::python_error();
}

}  // namespace

HostInstance::HostInstance(nb::handle object) : Origin(object, this) {
  const Torch* torch = Torch::get();
  is_module_ = torch && PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(torch->module_type.ptr()));
  dict_ = nb::steal(PyObject_GenericGetDict(object.ptr(), nullptr));
  if (!dict_.is_valid()) PyErr_Clear();
}

HostInstance::~HostInstance() {
  if (fresh_) fresh_->erase(this);
}

Ref<HostInstance> HostInstance::of(nb::handle object) {
  auto* known = dynamic_cast<HostInstance*>(Origin::find(object));
  return known ? Ref<HostInstance>(known) : make_ref<HostInstance>(object);
}

Value HostInstance::fresh(nb::handle object) {
  const auto instance = make_ref<HostInstance>(object);
  instance->fresh_ = fresh_instances();
  instance->fresh_->insert(instance.get());
  return instance;
}

// The far end of a long chain waits for the outermost call, so that the stack stays short.
void HostInstance::hand_over() {
  thread_local std::vector<Ref<HostInstance>> waiting;
  thread_local int depth = 0;
  if (!fresh_) return;
  if (depth >= kDeepestHandOver) {
    waiting.emplace_back(this);
    return;
  }
  std::exchange(fresh_, nullptr)->erase(this);
  ++depth;
  const std::unique_ptr<int, void (*)(int*)> leave(&depth, [](int* count) {
    if (--*count == 0) waiting.clear();
  });
  const auto set = is_module_ ? PyObject_SetAttr : PyObject_GenericSetAttr;
  for (const auto& [name, value] : std::exchange(kept_, {})) {
    check(set(object.ptr(), python_name(name).ptr(), computed_to_python(value).ptr()));
  }
  while (depth == 1 && !waiting.empty()) {
    const Ref<HostInstance> next = std::move(waiting.back());
    waiting.pop_back();
    next->hand_over();
  }
}

std::string HostInstance::repr() const {
  return in_python([&] {
    const_cast<HostInstance*>(this)->hand_over();
    Border::current().settle_stores(object);
    return python_text(nb::repr(object));
  });
}

Value HostInstance::type() {
  return in_python([&] { return object_to_value(object.type()); });
}

// A member of an IntEnum, or an exception, is more than this to the program.
Value HostInstance::self() {
  return in_python([&] { return object_to_value(object); });
}

// What the program has stored, and Python has not seen yet.
std::optional<Value> HostInstance::pending_attribute(Symbol name) {
  for (const auto& [key, value] : kept_) {
    if (key == name) return value;
  }
  if (const Value* stored = Border::current().stored_attribute(object, name)) return *stored;
  const Value table = exposed_table_with(name);
  return table.is_none() ? std::nullopt : std::optional(*table.as_dict().find(name.text()));
}

Value HostInstance::exposed_table_with(Symbol name) {
  for (const nb::handle table : exposed_) {
    Value mirror = Border::current().to_value(table);
    if (mirror.is_dict() && mirror.as_dict().find(name.text())) return mirror;
  }
  return {};
}

// A module keeps most of its attributes in three tables, which its slow __getattr__ would search.
nb::handle HostInstance::own_attribute(nb::handle key) const {
  static const nb::handle tables[] = {name_of("_parameters"), name_of("_modules"), name_of("_buffers")};
  if (!dict_.is_valid()) return {};
  PyObject* found = PyDict_GetItem(dict_.ptr(), key.ptr());
  for (size_t i = 0; is_module_ && !found && i < std::size(tables); ++i) {
    PyObject* table = PyDict_GetItem(dict_.ptr(), tables[i].ptr());
    if (table && PyDict_Check(table)) found = PyDict_GetItem(table, key.ptr());
  }
  return found;
}

std::optional<Value> HostInstance::expose(Symbol table) {
  Border& border = Border::current();
  hand_over();
  border.settle_stores(object);
  const nb::handle found = table == "__dict__" ? dict_ : own_attribute(python_name(table));
  if (!found) return std::nullopt;
  if (table != "_modules" && std::ranges::none_of(exposed_, [&](nb::handle known) { return known.is(found); })) {
    exposed_.push_back(nb::borrow(found));
    border.keep_alive(nb::cast(Handle{Ref<Object>(this)}));
  }
  return border.to_value(found);
}

// Unbound for a method, and nothing if reading it is more than a look into a table.
std::optional<Value> HostInstance::plain_attribute(Object& owner, Symbol name) {
  const auto& self = static_cast<HostInstance&>(owner);
  return in_python([&]() -> std::optional<Value> {
    const nb::handle key = python_name(name);
    const nb::handle member = class_member(self.object, key);
    const bool is_method = member && PyFunction_Check(member.ptr());
    if (self.fresh_ || !self.exposed_.empty() || name == "_buffers" || name == "_parameters" ||
        (member && !is_method && (Py_TYPE(member.ptr())->tp_descr_get || Py_TYPE(member.ptr())->tp_descr_set))) {
      return std::nullopt;
    }
    if (const nb::handle own = self.own_attribute(key)) return Border::current().to_value(own);
    return is_method ? std::optional(Value::unbound()) : std::nullopt;
  });
}

std::optional<Value> HostInstance::find_attribute(Symbol name) {
  if (Watcher* watcher = Watcher::current()) {
    std::optional<Value> answer = watcher->ask(*this, name, plain_attribute);
    if (answer) return answer->kind() == Value::Kind::Unbound ? std::nullopt : std::move(answer);
  }
  return in_python([&]() -> std::optional<Value> {
    if (name == "__dict__" || (is_module_ && (name == "_buffers" || name == "_parameters" || name == "_modules"))) {
      return expose(name);
    }
    const nb::handle key = python_name(name);
    const nb::handle member = class_member(object, key);
    if (!is_property(member) && !python_function(member, "__set__")) {
      if (std::optional<Value> pending = pending_attribute(name)) return pending;
      if (const nb::handle own = own_attribute(key)) return Border::current().to_value(own);
      if (member && PyFunction_Check(member.ptr())) return std::nullopt;
    }
    // The user's code must not run behind our back, where it would miss pending writes.
    if (const Ref<Callable> getter = find_getter(name)) return call(getter, {self()});
    return python_attribute(object, name);
  });
}

Ref<Callable> HostInstance::find_getter(Symbol name) {
  return in_python([&]() -> Ref<Callable> {
    const nb::handle key = python_name(name);
    const nb::handle member = class_member(object, key);
    if (is_property(member)) return to_callable(member.attr("fget"));
    const nb::handle reader = member ? python_function(member, "__get__") : python_function(object, "__getattr__");
    if (!reader || PyModule_Check(object.ptr()) || (own_attribute(key) && !python_function(member, "__set__"))) {
      return nullptr;
    }
    return to_callable(border_function("attribute_reader")(reader, member ? member : nb::none(), key));
  });
}

// The class's __setattr__, if a store cannot be held back because of it.
nb::handle HostInstance::own_setter() const {
  const nb::handle setter = python_function(object, "__setattr__");
  const bool may_wait = !setter || (is_module_ && setter.is(Torch::get()->module_type.attr("__setattr__"))) ||
                        nb::hasattr(setter, "_rushlight_may_wait");
  return may_wait ? nb::handle() : setter;
}

Ref<Callable> HostInstance::find_setter(Symbol name) {
  return in_python([&]() -> Ref<Callable> {
    const nb::handle key = python_name(name);
    const nb::handle member = class_member(object, key);
    // PyTorch's recurrent layers have theirs only for their weights.
    const nb::handle setter = own_setter();
    if (!setter || (name == "training" && python_text(setter.attr("__module__")) == "torch.nn.modules.rnn")) {
      const bool is_coded = is_property(member) || python_function(member, "__set__");
      return is_coded ? to_callable(border_function("descriptor_writer")(member, key)) : nullptr;
    }
    const nb::object writer = border_function("attribute_writer")(key);
    if (!is_module_) return to_callable(writer);
    return make_ref<HostFunction>(writer, format("{} has its own way to set {}", type_name(), name), false);
  });
}

void HostInstance::set_attribute(Symbol name, Value value) {
  if (const Ref<Callable> setter = find_setter(name)) {
    call(setter, {self(), std::move(value)});
  } else {
    store_attribute(name, std::move(value));
  }
}

void HostInstance::store_attribute(Symbol name, Value value) {
  in_python([&] {
    Border& border = Border::current();
    const nb::handle key = python_name(name);
    const nb::handle member = class_member(object, key);
    if (is_property(member) || python_function(member, "__set__")) {
      call(to_callable(border_function("descriptor_writer")(member, key)), {self(), std::move(value)});
    } else if (!dict_.is_valid() && !(member && Py_TYPE(member.ptr())->tp_descr_set)) {
      fail_as(kAttributeError, "'{}' object has no attribute '{}'", type_name(), name);
    } else if (fresh_) {
      const auto entry = std::ranges::find(kept_, name, &Attributes::value_type::first);
      (entry == kept_.end() ? kept_.emplace_back(name, Value()) : *entry).second = std::move(value);
    } else if (const Value table = exposed_table_with(name); !table.is_none()) {
      table.as_dict().set(name.text(), std::move(value));
    } else if (!exposed_.empty() && !is_module_ && !member) {
      border.to_value(dict_).as_dict().set(name.text(), std::move(value));
    } else if (own_setter()) {
      check(PyObject_GenericSetAttr(object.ptr(), key.ptr(), computed_to_python(value).ptr()));
    } else {
      border.store_attribute(object, name, std::move(value));
    }
  });
}

void HostInstance::delete_attribute(Symbol name) {
  if (std::erase_if(kept_, [&](const auto& entry) { return entry.first == name; }) > 0) return;
  in_python([&] {
    const nb::handle key = python_name(name);
    if (const nb::handle member = class_member(object, key); is_property(member) && !member.attr("fdel").is_none()) {
      call(to_callable(member.attr("fdel")), std::vector{self()});
      return;
    }
    Border::current().settle_stores(object);
    const Value table = exposed_table_with(name);
    if (!table.is_none()) table.as_dict().erase(name.text());
    if (!table.is_none() && !own_attribute(key)) return;
    if (is_module_) {
      Torch::get()->module_type.attr("__delattr__")(object, key);
    } else {
      check(PyObject_GenericSetAttr(object.ptr(), key.ptr(), nullptr));
    }
  });
}

Ref<Callable> HostInstance::find_method(Symbol name) {
  if (Watcher* watcher = Watcher::current()) {
    const auto question = [](Object& owner, Symbol key) { return std::optional<Value>(owner.find_method(key)); };
    if (const std::optional<Value> answer = watcher->ask(*this, name, question)) {
      return Ref<Callable>(answer->object_as<Callable>());
    }
  }
  return in_python([&]() -> Ref<Callable> {
    const nb::handle key = python_name(name);
    const nb::handle member = class_member(object, key);
    if (!member || own_attribute(key) || pending_attribute(name)) return nullptr;
    const bool is_call = is_module_ && member.is(Torch::get()->module_call);
    if (is_call && has_plain_call()) return find_method(Symbol("forward"));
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
  return method && PyFunction_Check(method.ptr()) && !own_attribute(forward) &&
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
