#pragma once

#include "python.h"
#include "runtime/object.h"

// What our stand-ins for Python's objects share.
namespace rl {

// The part of one of our objects that stands for one of Python's.
struct Origin {
  Origin(nb::handle object, Object* owner);
  Origin(const Origin&) = delete;
  Origin& operator=(const Origin&) = delete;
  virtual ~Origin();

  // The one that stands for the object now, if any does.
  static Object* find(nb::handle object);

  nb::object object;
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
// A subclass counts, unless it has its own way to get or to set.
bool is_property(nb::handle member);
// Null if the object's class has no such member.
nb::handle class_member(nb::handle object, nb::handle name);
// As Python reads it, which may run Python's code.
std::optional<Value> python_attribute(nb::handle object, Symbol name);
// Null for what is not a function, such as None.
Ref<Callable> to_callable(nb::handle object);
// A method that the instances of a class have. Null where the core's own meaning serves.
Ref<Callable> method_of_class(nb::handle type, Symbol name);

}  // namespace rl
