#pragma once

#include "runtime/object.h"
#include "runtime/operator.h"

namespace rl {

class Namespace;

// What a name that is not a local variable stands for.
struct Meaning {
  enum class Kind : uint8_t {
    Undefined,
    Constant,  // `value`, fixed at compile time
    Operator,  // `op`
    Package,   // only `members`
    Variable,  // the attribute `name` of the object in `value`, read each time
  };

  static Meaning constant(Value value, Ref<Namespace> members = nullptr);
  static Meaning of(const Operator& op);
  // A name such as `torch`, which can be used only to look up its members.
  static Meaning package(Ref<Namespace> members);

  Kind kind = Kind::Undefined;
  Value value = {};
  const Operator* op = nullptr;
  Ref<Namespace> members = nullptr;  // resolves attributes at compile time; others are read from the value
  Symbol name = {};
};

// If a class has a member of this name, calling the class calls that member instead.
inline constexpr std::string_view kConstructor = "__constructor__";

inline constexpr std::string_view kBoundNames = "__bound_names__";

// Global names, or the members of a package. Asked only while a function is lowered.
class Namespace : public RefCounted {
 public:
  virtual Meaning resolve(Symbol name) = 0;
  // A top-level package, for an import inside a function.
  virtual Meaning import(Symbol name) { return resolve(name); }
  // For an import of `name` that must wait for run time: a function, and the arguments that go before the module's path
  // and its member, in a tuple. None if there is no such import.
  virtual Value importer(Symbol /*name*/) { return {}; }
  // An object whose attributes are the global names, where they may be assigned.
  virtual Value variables() { return {}; }
  // The class that the function is written in, for the mangling of private names such as __x.
  virtual std::string enclosing_class() { return ""; }
  // An object whose attribute kBoundNames raises if a name has been rebound since `resolve` saw it. A nested function
  // reads it on entry, since it may be called long after the function that made it.
  virtual Value guard() { return {}; }
  // False under python -O.
  virtual bool keeps_asserts() { return true; }
};

// The operator for one of Python's builtin functions, if we have it.
const Operator* builtin_operator(std::string_view name, Dialect dialect = {});

// Python's builtins and exceptions, and `torch`, `ops`, `math` and `Tensor`: the names that source strings and
// archives may use with no import.
Ref<Namespace> builtin_namespace(Dialect dialect = {});

}  // namespace rl
