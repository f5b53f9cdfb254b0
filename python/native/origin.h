#pragma once

#include "python.h"
#include "runtime/object.h"

// The base of our wrappers for Python's objects, and helpers to look up their members.
namespace rl {

// Holds the Python object that one of our objects wraps, and registers the wrapper so that find() can reuse it.
struct Origin {
  Origin(nb::handle object, Object* owner);
  Origin(const Origin&) = delete;
  Origin& operator=(const Origin&) = delete;
  virtual ~Origin();

  // The live wrapper for the object, or null.
  static Object* find(nb::handle object);

  nb::object object;

 private:
  Object* owner_;
};

// A function that only Python can run.
class HostFunction : public Callable, public Origin {
 public:
  HostFunction(nb::handle object, std::string why, bool asked)
      : Origin(object, this), why_(std::move(why)), asked_(asked) {}

  std::string name() const override;
  Value call(Arguments arguments) override;
  std::string host_reason() const override { return why_; }
  std::optional<Value> find_attribute(Symbol name) override;

 private:
  std::string why_;
  bool asked_;
};

inline nb::handle name_of(const char* name) { return python_name(Symbol(name)); }
// A subclass of `property` counts, unless it overrides __get__ or __set__.
bool is_property(nb::handle member);
// Null if the object's class has no such member.
nb::handle class_member(nb::handle object, nb::handle name);
// Python's getattr, which may run arbitrary code. Nothing on an AttributeError.
std::optional<Value> python_attribute(nb::handle object, Symbol name);
// Null for what is not a function, such as None.
Ref<Callable> to_callable(nb::handle object);
// A method of the class's instances, compiled. Null where the core's built-in behaviour applies.
Ref<Callable> method_of_class(nb::handle type, Symbol name);

}  // namespace rl
