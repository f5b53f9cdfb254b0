#pragma once

#include <unordered_map>
#include <unordered_set>

#include "ir/function.h"
#include "vm/instance.h"

// What a program can reach: the functions that it may call, and what it may read from each object. Freezing and saving
// copy only that. flow.h has the analysis.
namespace rl {

// Questions about objects that only the host language can answer.
class Introspection {
 public:
  virtual ~Introspection() = default;

  // The active implementation. The defaults serve a process with no host language.
  static Introspection*& current();

  // The members of a class of the host's, apart from those that it inherits from the language or the framework.
  virtual std::vector<Symbol> member_names(const Value& /*type*/) { return {}; }
  // The attributes that a tensor of the host's has been given.
  virtual std::vector<Symbol> attribute_names(const Tensor& /*tensor*/) { return {}; }
  // The class of a tensor of the host's and its bases, apart from the framework's own.
  virtual std::vector<Value> own_classes(const Tensor& /*tensor*/) { return {}; }
  // Whether the host has this tensor as an nn.Parameter.
  virtual bool is_parameter(const Tensor& /*tensor*/) { return false; }
};

// The special methods, such as __len__, that Python's syntax and builtins call without the code naming them.
std::span<const Symbol> implicit_methods();
// Whether isinstance takes it for an nn.Parameter.
bool is_parameter(const Tensor& tensor);
void mark_parameter(const Tensor& tensor);
// A function's globals, or one of Python's modules.
bool is_namespace(const Value& value);
bool is_enum_member(const Value& object);
// Whether a dict is sys.modules, or holds all the globals of a module.
bool describes_process(const Dict& dict);
// The reason given for a step that needs more of such a dict than the entries of known keys.
inline constexpr const char* kWholeProcess = "it goes through all of sys.modules, or all the globals of a module";

// Follows the name of a function that only_what_has_run has left out.
inline constexpr const char* kHasNotRun = "has not run in this process";

struct Reach {
  // The result of looking up one name on an object.
  struct Member {
    Symbol name;
    Ref<Callable> method = nullptr;
    Ref<Callable> getter = nullptr;
    Ref<Callable> setter = nullptr;
    std::optional<Value> data = std::nullopt;
    std::optional<Error> failure = std::nullopt;  // of looking it up
    bool is_written = false;
    bool is_read = false;  // otherwise the program only sets it, or asks whether it exists
  };
  // What super() finds, for the instances of a class or for one frozen object.
  using Inherited = Class::Inherited;
  // The part of one object, class, function or dict that is used.
  struct Use {
    const Member* find(Symbol name) const;

    Value value;  // held, to keep its address
    std::vector<Member> members;
    std::unordered_map<Symbol, size_t> places;  // among the members
    std::vector<Inherited> inherited;
    Value builtin;          // what an instance of a subclass of a built-in type is as a value of that type
    Value answers;          // of an Inspection
    bool is_whole = false;  // for a dict: any of its values may be read
    Value keys;             // otherwise, the set of keys whose values may be read
    Value tested_keys;      // the set of keys that are only tested, as by `in`
  };
  // A step that only the host could take.
  struct HostCall {
    std::string reason;
    CallStack stack;
  };

  // Both return an empty Use for a value that the program never reaches.
  const Use& use_of(const Value& value) const;
  const Use& use_of_instances(const Value& type) const;
  bool calls(const Function& function) const { return called.contains(key_of(function)); }
  // Identifies a function by its source. Its address is not stable, since the host may compile it again at each lookup.
  static std::string key_of(const Function& function);

  std::unordered_map<const RefCounted*, Use> uses;
  std::unordered_map<const RefCounted*, Use> instance_uses;  // of the objects that the program makes, by their class
  std::unordered_set<std::string> called;
  std::unordered_set<const RefCounted*> constructed;  // classes
  std::unordered_set<Symbol> assigned_in_classes;
  std::unordered_set<Symbol> asked_of_tensors;  // attribute names read from Unknown values, which include tensors
  // The host calls that the root's entry points may reach.
  std::vector<HostCall> host_calls;
  // A host call that an entry point reaches whatever its arguments are.
  std::optional<HostCall> unavoidable;
  // Where the search gave up, if it did.
  std::optional<CallStack> too_large;
};

struct ReachOptions {
  // The copy will run with the host present (freezing), so host calls succeed, and the host's objects may change.
  bool has_host = false;
  // The plain attributes of objects keep their present values, apart from `training`.
  bool fixes_settings = false;
  // Analyse only the root's entry points, not the methods that users could call on submodules or on results.
  bool only_root = false;
  // Calls are followed only into the functions that have run (history.h), and those of the framework.
  bool only_what_has_run = false;
  // Further attributes and methods that users may access. A name may be a dotted path.
  std::span<const Symbol> preserved = {};
};

// To be called inside run_call. It runs none of the program.
Reach find_reach(const Value& root, const ReachOptions& options);

// Runs `work` and returns its error, if any. An external error, such as a cancellation, is rethrown.
template <class Work>
std::optional<Error> failure_of(const Work& work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    if (error.is_external()) throw;
    return error;
  }
}

}  // namespace rl
