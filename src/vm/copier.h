#pragma once

#include <deque>
#include <functional>
#include <unordered_map>

#include "runtime/cycles.h"
#include "vm/instance.h"
#include "vm/reach.h"
#include "vm/script_function.h"

namespace rl {

// Copies a value with all that it holds, and brings the host's objects over to our side. The copy of an object gets the
// methods and the class attributes that the program can reach on that object (reach.h). The copy of a function has its
// globals fixed, apart from those that the code assigns.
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
  // It is found when it is first needed, since a program that is wholly ours is copied whole.
  const Reach& reach();
  Value copy(const Value& value);
  Ref<Callable> copy(const Ref<Callable>& callable);
  Value copy_function(ScriptFunction& original);
  Value remember(const Value& original, Value replica);
  // Does the work later, so that a long chain of objects and functions needs no deep recursion.
  void defer(std::function<void()> work) { deferred_.push_back(std::move(work)); }
  // Gives `type` what the program uses of an object, apart from the attributes in `held`.
  void add_members(Class& type, const Reach::Use& use, const Outline& held = {});
  // The same for the class that is made for the copy of `original`, with the special methods.
  void add_own_members(Class& type, const Value& original, const Outline& held = {});
  // The special methods that the program is not known to use, which must not be taken for missing.
  void add_implicit_methods(Class& type, const std::function<Ref<Callable>(Symbol)>& find);
  std::optional<Value> copy_attribute(const Value& owner, Symbol name);
  static std::string unread(Symbol name);

  // The class for the copy of an instance that is on our side already. With none, that class is copied too.
  virtual Ref<Class> class_for(Class& original) { return Ref<Class>(&original); }
  // An object that has no outline, or a function that is not to be copied.
  virtual Value copy_opaque(const Value& value) { return value; }
  // A number or a string that is a member of an enum.
  virtual Value copy_member(const Value& value) { return value; }
  // Gives the copy one attribute of the original.
  virtual void copy_state(const Value& original, const Outline::Member& member, Instance& replica);
  // Nothing to leave the entry out.
  virtual std::optional<Value> copy_item(const Value& /*dict*/, const Dict::Entry& entry) { return copy(entry.second); }
  virtual bool should_copy(ScriptFunction& function);
  // What super() finds for one object.
  virtual void add_inherited(Class& type, const Reach::Inherited& found);
  // For a global that the program is not known to read.
  virtual void leave_unread(Instruction& /*read*/) {}
  // The object that holds a global from now on, given that some function assigns a global of that name.
  virtual Value home_of(const Value& globals, const Instruction& /*use*/) { return globals; }
  // A value that cannot be read may never be used. With nothing in its place, it is missing when it is.
  virtual std::optional<Value> in_place_of(const Error& /*error*/) { return std::nullopt; }

  // The first store to each global, with the object that it goes to.
  struct Assignment {
    Value globals;
    Symbol name;
    bool is_nonlocal;
  };
  std::vector<Assignment> assignments;
  Made made;

 private:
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
  std::unordered_map<const RefCounted*, Value> lost_classes_;   // those that tensors had
  std::unordered_map<const RefCounted*, Value> named_classes_;  // and functions
  std::deque<std::function<void()>> deferred_;
  std::vector<std::pair<Value, std::vector<Dict::Entry>>> unhashed_;  // dicts whose keys have methods
  std::vector<Ref<ScriptFunction>> originals_;                        // of `functions`
};

// A default that is a list or a dict may have changed since the function was compiled.
std::vector<Value> current_defaults(Callable& function);

// A stretch of memory, and the tensors that lie in it.
struct SharedMemory {
  const std::byte* start;
  int64_t size;
  DType dtype;
  std::vector<Tensor> tensors;

  int64_t offset_of(const Tensor& tensor) const;
};

// Tensors of one dtype that overlap end up together, even if they came from the host one by one. A file has
// storages of their own for complex tensors, which are otherwise pairs of real numbers.
std::vector<SharedMemory> group_by_memory(std::vector<Tensor> tensors, bool separates_complex = true);

}  // namespace rl
