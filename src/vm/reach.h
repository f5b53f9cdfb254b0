#pragma once

#include <unordered_map>
#include <unordered_set>

#include "ir/function.h"
#include "vm/instance.h"

// What a program can reach: the functions that it may call, and what it may read from each object. Freezing and saving
// copy that. flow.h says how it is found.
namespace rl {

// What only the language that embeds us can tell about its objects.
class Introspection {
 public:
  virtual ~Introspection() = default;

  // The one in use. This base serves a process that has no such language.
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

// Python's syntax and builtins call these with no mention.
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

struct Reach {
  // What an object answers to a name.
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
    bool is_whole = false;  // any value of the dict may be read
    Value keys;             // or else, the set of those keys whose values may be
    Value tested_keys;      // and of those that are looked for
  };
  // A step that only the host could take.
  struct HostCall {
    std::string reason;
    CallStack stack;
  };

  // Each is empty for what the program never meets.
  const Use& use_of(const Value& value) const;
  const Use& use_of_instances(const Value& type) const;
  bool calls(const Function& function) const { return called.contains(key_of(function)); }
  // The host may compile a function anew each time that it is asked for it, so its address would not do.
  static std::string key_of(const Function& function);

  std::unordered_map<const RefCounted*, Use> uses;
  std::unordered_map<const RefCounted*, Use> instance_uses;  // of the objects that the program makes, by their class
  std::unordered_set<std::string> called;
  std::unordered_set<const RefCounted*> constructed;  // classes
  std::unordered_set<Symbol> assigned_in_classes;
  std::unordered_set<Symbol> asked_of_tensors;  // and of other values that are not followed
  // Those that the entry points of the root may come to.
  std::vector<HostCall> host_calls;
  // One that an entry point of the root comes to whatever its arguments are.
  std::optional<HostCall> unavoidable;
  // Where the search gave up, if it did.
  std::optional<CallStack> too_large;
};

struct ReachOptions {
  // The copy will run beside the host, so a call of the host returns, and the host's objects may change.
  bool has_host = false;
  // The plain attributes of objects keep their present values, apart from `training`.
  bool fixes_settings = false;
  // Leaves out what only users can get at: the methods of submodules, and those of results.
  bool only_root = false;
  // Further attributes and methods that users may get at. A name may have dots.
  std::span<const Symbol> preserved = {};
};

// To be called inside run_call. It runs none of the program.
Reach find_reach(const Value& root, const ReachOptions& options);

// Runs `work`, and gives its error, unless that is one that must end the search or the copying.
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
