#include "class_guards.h"

#include "border.h"

namespace rl {
namespace {

// What a record asks about a class. There is at most one for each, so that no question is put twice.
class WatchedClass final : public Object {
 public:
  static Value of(nb::handle type) {
    const auto known = all().find(type.ptr());
    return known == all().end() ? make_ref<WatchedClass>(type) : Ref<WatchedClass>(known->second);
  }
  static PyTypeObject* type_in(const Value& watched) {
    return reinterpret_cast<PyTypeObject*>(static_cast<WatchedClass&>(watched.as_object()).type_.ptr());
  }

  explicit WatchedClass(nb::handle type) : type_(nb::borrow(type)) { all()[type.ptr()] = this; }
  ~WatchedClass() override { all().erase(type_.ptr()); }

  std::string type_name() const override { return "type"; }

 private:
  static std::unordered_map<PyObject*, WatchedClass*>& all() {
    static auto& classes = *new std::unordered_map<PyObject*, WatchedClass*>;
    return classes;
  }

  nb::object type_;
};

// Python takes a class's version away when it or a base changes, and gives it a new one at the next lookup.
std::optional<Value> version_of(const Value& watched, Symbol /*name*/) {
  static const nb::handle any_name = python_name(Symbol("__init__"));
  PyTypeObject* const type = WatchedClass::type_in(watched);
  _PyType_Lookup(type, any_name.ptr());
  return type->tp_version_tag == 0 ? std::nullopt : std::optional<Value>(int64_t{type->tp_version_tag});
}

std::optional<Value> member_of(const Value& watched, Symbol name) {
  PyObject* const member = _PyType_Lookup(WatchedClass::type_in(watched), python_name(name).ptr());
  if (!member || Py_TYPE(member)->tp_descr_get || Py_TYPE(member)->tp_descr_set) return std::nullopt;
  return in_python([&] { return Border::current().to_value(member); });
}

}  // namespace

void watch_class(nb::handle type) {
  if (Watcher* watcher = Watcher::current()) watcher->ask(WatchedClass::of(type), {}, version_of);
}

std::optional<Value> plain_member(nb::handle type, Symbol name) {
  return ask_watched(WatchedClass::of(type), name, member_of);
}

}  // namespace rl
