#pragma once

#include "vm/instance.h"

// A frozen program goes on naming the host's classes, since the objects that it makes must be the host's own. So it
// carries copies of the members that it uses of them, which the host prefers while the program's code is running:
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

  // Those of a frozen module or function. Null for any other value.
  static const FixedClasses* of(const Value& program);
  // For a class or a member of an enum. Null if the running code has none.
  static const Members* members_of(const Object& original);

  std::string type_name() const override { return "fixed classes"; }
  void list_references(References& references) const override;
  void drop_references() override { table.clear(); }

  std::unordered_map<const RefCounted*, Members> table;  // by the address of the original
};

// A constant of one of those copies. Nothing if it has none of that name.
std::optional<Value> fixed_constant(const Class& members, Symbol name);

}  // namespace rl
