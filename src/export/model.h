#pragma once

#include <deque>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "export/portable.h"
#include "export/signature.h"
#include "ir/function.h"
#include "runtime/outline.h"

namespace rl {

// Thrown when something has been learned that the code so far did not allow for.
struct Retry {
  bool everything = false;  // and not just the method at hand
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

// A module, or another object that the saved code keeps state in.
struct Part {
  struct Attribute {
    Value value;
    Type type;  // a Class if TorchScript cannot hold it
    Part* child = nullptr;
    bool is_fixed = false;   // code that reads it may take its present value for good
    bool is_folded = false;  // and some code has
    bool is_read = false;
    bool is_assigned = false;
    bool is_aliased = false;  // some code reads it in place of another reference to its present value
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
  // Makes a plain object a part, if an attribute leads to it.
  bool add_stateful(const Value& object);
  // The attribute that holds a tensor, a list or a dict.
  std::optional<std::pair<Part*, Symbol>> holder_of(const Value& value) const;

  // Translates it on first use.
  const Method& method(Part& part, Symbol name);
  void forget_methods();
  // Counts a call that is being translated. False once there have been too many for a model of this size.
  bool may_translate_call();

  std::string constant(const Value& value);
  std::string spell(const Type& type);
  // The name of a context manager that sets the grad mode.
  std::string grad_switch();
  std::span<const Signature> signatures(const std::string& op);
  // A function with no unused results of branches and loops, which would need types too.
  const Function& trimmed(const Function& function, const Value& owner);

  const bool fixes_settings;
  bool leaves_out_host_calls = false;  // those in branches, as it always does those of the framework's own code
  bool meets_host = false;
  bool is_flat = false;  // it is translated for `flatten_call`, and not for torch.jit
  std::vector<Value> constants;
  std::string support;                          // the source of the classes that the methods name
  std::unordered_map<size_t, Type> containers;  // by allocation site: those that must exist at run time
  std::unordered_map<size_t, std::map<std::string, Type>>
      variables;  // by allocation site: fields that change in branches

 private:
  Part& add_part(const Value& object, Outline outline, std::vector<const Part*>& path);

  const SchemaSource& schemas_;
  size_t calls_ = 0;
  std::deque<Part> parts_;
  std::unordered_map<const RefCounted*, Part*> parts_by_object_;
  std::unordered_map<const RefCounted*, std::pair<Part*, Symbol>> holders_;
  std::unordered_map<std::string, std::vector<Signature>> signatures_;
  std::unordered_map<const Function*, std::pair<Function, Value>> trimmed_;
  std::map<std::string, std::string> tuple_classes_;  // names by definition
};

// The package of the classes that the methods name.
inline constexpr std::string_view kSupportPackage = "__torch__.rushlight";

}  // namespace rl
