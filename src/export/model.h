#pragma once

#include <deque>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "export/portable.h"
#include "export/signature.h"
#include "export/type_table.h"
#include "export/typed_ir.h"
#include "ir/function.h"
#include "runtime/outline.h"

namespace rl {

// Thrown to start again, after the model has recorded a fact that invalidates the code so far, such as a wider type.
struct Retry {
  bool everything = false;  // all methods are invalid, and not just the one at hand
};

// A method as TorchScript.
struct Method {
  struct Parameter {
    Type type;
    bool is_exact = false;  // the type takes every value that the original could have worked on
  };

  std::string text;
  std::vector<Parameter> parameters;  // apart from self
  Type result;
  bool is_exact = true;  // it does just what the original does
  std::optional<Obstacle> obstacle;
};

// A module, or another object that the saved code keeps state in. Each is saved as an instance of a class.
struct Part {
  struct Attribute {
    Value value;
    Type type;  // a Class if TorchScript cannot hold it
    Part* child = nullptr;
    bool is_fixed = false;   // code may use its present value as a constant
    bool is_folded = false;  // some code has done so
    bool is_read = false;
    bool is_assigned = false;
    bool is_aliased = false;  // some code has another reference to its value, and reads the attribute instead
  };

  Value object;
  Outline outline;
  std::unordered_map<Symbol, Attribute> attributes;
  std::unordered_map<Symbol, Method> methods;
};

// What the translations of all the methods of one module tree share.
class Model {
 public:
  // With `fixes_settings`, the plain attributes that no method assigns are taken as constants.
  Model(const Value& root, const SchemaSource& schemas, bool fixes_settings);

  Part& root() { return parts_.front(); }
  std::deque<Part>& parts() { return parts_; }
  Part* part_of(const Value& object) const;
  bool is_module(const Value& object) const;
  // Makes a plain object a part, so that its attributes can change. False unless an attribute of a part holds it.
  bool add_stateful(const Value& object);
  // The attribute that holds a tensor, a list or a dict.
  std::optional<std::pair<Part*, Symbol>> holder_of(const Value& value) const;

  void forget_methods();
  // Counts a call that is being translated. False once there have been too many for a model of this size.
  bool may_translate_call();

  // Whether a call of the host, in a branch at this site, may be saved as code that raises. If so, notes that one was.
  bool leave_out_host_call(const Site& site);

  // Adds a value to the constants, unless it is there already.
  typed::Expr constant(const Value& value);
  std::span<const Signature> signatures(const std::string& op);
  // A copy of the function without dead code, whose values would need static types too. `owner` keeps it alive.
  const Function& trimmed(const Function& function, const Value& owner);

  const bool fixes_settings;
  bool leaves_out_host_calls = false;  // in the user's branches too, and not only in those of library code
  bool meets_host = false;             // see ScriptBundle
  bool is_flat = false;                // it is translated for `flatten_call`, and not for torch.jit
  std::vector<Value> constants;
  TypeTable types;

  // What earlier tries have learned, by allocation key: the containers that must exist at run time, and the fields
  // that must be variables.
  std::unordered_map<size_t, Type> containers;
  std::unordered_map<size_t, std::map<std::string, Type>> variables;

 private:
  Part& add_part(const Value& object, Outline outline, std::vector<const Part*>& path);

  const SchemaSource& schemas_;
  size_t calls_ = 0;
  std::deque<Part> parts_;
  std::unordered_map<const RefCounted*, Part*> parts_by_object_;
  std::unordered_map<const RefCounted*, std::pair<Part*, Symbol>> holders_;
  std::unordered_map<std::string, std::vector<Signature>> signatures_;
  std::unordered_map<const Function*, std::pair<Function, Value>> trimmed_;
};

}  // namespace rl
