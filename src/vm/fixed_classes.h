#pragma once

#include "vm/instance.h"

// A frozen program still refers to the host's classes, since the objects that it creates must be real instances of
// them. To be frozen all the same, it carries copies of the class members that it uses. While its code runs, lookups on
// those classes find the copies first:
//
//   class Scaler:
//       def __call__(self, x): return x * SCALE
//   def forward(self, x): return Scaler()(x)     # once frozen, it sees no change to SCALE or to Scaler
namespace rl {

class FixedClasses final : public Object {
 public:
  // Makes a program's classes the current ones, or none with null.
  class Scope {
   public:
    explicit Scope(const FixedClasses* classes);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const FixedClasses* outer_;
  };

  struct Members {
    Value original;
    Ref<Class> own;
    Ref<Class> of_instances;
  };

  // The fixed classes of a frozen module or function. Null for any other value.
  static const FixedClasses* of(const Value& program);
  // The copied members of a class, or of a member of an enum. Null if the running code has no copy of them.
  static const Members* members_of(const Object& original);

  std::string type_name() const override { return "fixed classes"; }
  void list_references(References& references) const override;
  void drop_references() override { table.clear(); }

  std::unordered_map<const RefCounted*, Members> table;  // by the address of the original
};

// Looks up a constant in Members::own or Members::of_instances.
std::optional<Value> fixed_constant(const Class& members, Symbol name);

}  // namespace rl
