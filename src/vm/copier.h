#pragma once

#include <deque>
#include <functional>
#include <unordered_map>

#include "runtime/cycles.h"
#include "vm/instance.h"
#include "vm/reach.h"
#include "vm/script_function.h"

namespace rl {

// Deep-copies a program for freezing or saving, and converts the host's objects to native Instances. The copy of an
// object gets only the methods and class attributes that the program can reach on it (reach.h). In the copy of a
// function, each global becomes a constant, unless the code assigns it. For
//
//   def forward(self, x): return self.norm(x) * SCALE
//
// the copy has `forward`, a copy of `self.norm` with the methods that calling it needs, and SCALE's present value.
class Copier {
 public:
  explicit Copier(const ReachOptions& options = {.has_host = true}) : options_(options) {}
  explicit Copier(Reach reach) : reach_(std::move(reach)) {}
  virtual ~Copier() = default;

  Value run(const Value& root);

  std::vector<Tensor> tensors;  // the copies, which still share memory with their originals
  std::vector<Ref<Instance>> instances;
  std::vector<Ref<ScriptFunction>> functions;

 protected:
  // Computed on first use: a program with no host objects is copied whole, and never needs the analysis.
  const Reach& reach();
  Value copy(const Value& value);
  Ref<Callable> copy(const Ref<Callable>& callable);
  Value copy_function(ScriptFunction& original);
  Value remember(const Value& original, Value replica);
  // Does the work later, so that a long chain of objects and functions needs no deep recursion.
  void defer(std::function<void()> work) { deferred_.push_back(std::move(work)); }
  // Copies the members that `use` lists into `type`, except the data attributes in `held`, which the instance has.
  void add_members(Class& type, const Reach::Use& use, const Outline& held = {});
  // As add_members, for the class that is made for the copy of `original`. Adds the special methods too.
  void add_own_members(Class& type, const Value& original, const Outline& held = {});
  // Copies the special methods that the program is not known to call, or Python's defaults would silently apply.
  void add_implicit_methods(Class& type, const std::function<Ref<Callable>(Symbol)>& find);
  std::optional<Value> copy_attribute(const Value& owner, Symbol name);
  static std::string unread(Symbol name);

  // The class for the copy of a native Instance. Return null to have its class copied too.
  virtual Ref<Class> class_for(Class& original) { return Ref<Class>(&original); }
  // An object that has no outline, or a function that is not to be copied.
  virtual Value copy_opaque(const Value& value) { return value; }
  // A number or a string that is a member of an enum.
  virtual Value copy_member(const Value& value) { return value; }
  // Gives the copy one attribute of the original.
  virtual void copy_state(const Value& original, const Outline::Member& member, Instance& replica);
  // Copies the value of a dict's entry. Return nothing to leave the entry out.
  virtual std::optional<Value> copy_item(const Value& /*dict*/, const Dict::Entry& entry) { return copy(entry.second); }
  virtual bool should_copy(ScriptFunction& function);
  // Copies a method that super() finds for one object.
  virtual void add_inherited(Class& type, const Reach::Inherited& found);
  // For a global that the program is not known to read.
  virtual void leave_unread(Instruction& /*read*/) {}
  // Called for each use of a global that some function assigns. Returns the object that holds that global in the copy.
  virtual Value home_of(const Value& globals, const Instruction& /*use*/) { return globals; }
  // The placeholder for a value that failed to be read or copied. Such a failure is not fatal, since the program may
  // never use the value. Return nothing to leave it out.
  virtual std::optional<Value> in_place_of(const Error& /*error*/) { return std::nullopt; }

  // A global that the program assigns, and the namespace that holds it.
  struct Assignment {
    Value globals;
    Symbol name;
    bool is_nonlocal;
  };
  std::vector<Assignment> assignments;
  Made made;

 private:
  Value copy_inspection(const Value& value);
  Value copy_tensor(const Value& value);
  Value copy_tuple(const Value& value);
  Value copy_dict(const Value& value);
  Value copy_object(const Value& value, Outline outline);
  Value copy_callable(const Value& value);
  Value with_attributes(const Value& original, const Value& replica);
  void define(ScriptFunction& replica, ScriptFunction& original);
  Function with_fixed_globals(Function function);
  void fix_global(Instruction& read);
  void note_assignments(const Function& function);
  bool is_assigned(Symbol name) const;
  void finish_deferred();

  ReachOptions options_ = {};
  Value root_;
  std::optional<Reach> reach_;
  std::unordered_map<const RefCounted*, std::pair<Value, Value>> copies_;  // the original is held, to keep its address
  std::unordered_map<const RefCounted*, Value> attributed_;  // the objects that stand for functions with attributes
  std::unordered_map<const void*, std::pair<Value, Value>> tuples_;
  Symbol lost_attribute_;
  std::unordered_map<const RefCounted*, Value> lost_classes_;  // the subclasses of Tensor that the copied tensors lose
  // the classes and other callables that the program refers to
  std::unordered_map<const RefCounted*, Value> named_classes_;
  std::deque<std::function<void()>> deferred_;
  // dicts filled last, since hashing their keys runs methods
  std::vector<std::pair<Value, std::vector<Dict::Entry>>> unhashed_;
  std::vector<Ref<ScriptFunction>> originals_;  // of `functions`
};

// The function's present default values. A list or a dict among them may have changed since it was compiled.
std::vector<Value> current_defaults(Callable& function);

// A stretch of memory, and the tensors that lie in it.
struct SharedMemory {
  const std::byte* start;
  int64_t size;
  DType dtype;
  std::vector<Tensor> tensors;

  int64_t offset_of(const Tensor& tensor) const;
};

// Groups the tensors of one dtype that overlap, even if the host passed them separately. `separates_complex` keeps
// complex tensors apart from real ones, since a file gives them storages of their own.
std::vector<SharedMemory> group_by_memory(std::vector<Tensor> tensors, bool separates_complex = true);

}  // namespace rl
