#pragma once

#include <unordered_map>
#include <unordered_set>

#include "ir/cycles.h"
#include "vm/instance.h"
#include "vm/script_function.h"

namespace rl {

// Copies a value with all that it reaches, and brings the host's objects over to our side. A function's copy has its
// globals fixed, apart from those that the code assigns. Types are not known, so any name that the code mentions is
// taken from every class that has it.
class Copier {
 public:
  virtual ~Copier() = default;

  Value run(const Value& root);
  void mention(Symbol name);

  std::vector<Tensor> tensors;  // the copies, which still share memory with their originals
  std::vector<Ref<Instance>> instances;
  std::vector<Ref<ScriptFunction>> functions;

 protected:
  Value copy(const Value& value);
  Ref<Callable> copy(const Ref<Callable>& callable);
  Value remember(const Value& original, Value replica);
  // Has `type` take the mentioned methods and accessors of `sample`, and the attributes of `owner`. Either may be None.
  void adopt(Value sample, Value owner, Ref<Class> type);

  // Whether the user has the name as a string, which getattr might get.
  bool is_text(Symbol name) const { return texts_.contains(name); }

  // The class for the copy of an instance that is on our side already. With none, that class is copied too.
  virtual Ref<Class> class_for(Class& original) { return Ref<Class>(&original); }
  // An object that has no outline.
  virtual Value copy_opaque(const Value& value) { return value; }
  // A number or a string that is a member of an enum.
  virtual Value copy_member(const Value& value) { return value; }
  // The object that holds a global from now on, given that some function assigns a global of that name.
  virtual Value home_of(const Value& globals, const Instruction& /*use*/) { return globals; }
  // A value that cannot be read may never be used. With nothing in its place, it is missing when it is.
  virtual std::optional<Value> in_place_of(const Error& /*error*/) { return std::nullopt; }
  virtual void note_function(const Function& /*function*/) {}
  virtual void add_member(const Value& sample, const Value& owner, Class& type, Symbol name);
  void add_constant(const Value& owner, Class& type, Symbol name);
  std::optional<Value> copy_attribute(const Value& owner, Symbol name);

  // The first store to each global, with the object that it goes to.
  struct Assignment {
    Value globals;
    Symbol name;
    bool is_nonlocal;
  };
  std::vector<Assignment> assignments;

 private:
  struct Adoption {
    Value sample;
    Value owner;
    Ref<Class> type;
    size_t names_done = 0;
  };

  Value copy_object(const Value& value, Outline outline);
  Value copy_function(const Value& value, ScriptFunction& original);
  void define(ScriptFunction& replica, ScriptFunction& original);
  Function with_fixed_globals(Function function);
  void note_assignments(const Function& function);
  bool is_assigned(Symbol name) const;
  void add_accessors(Object& sample, const Value& owner, Class& type, Symbol name);
  void mention_text(const Value& value, bool is_users);

  std::unordered_map<const RefCounted*, std::pair<Value, Value>> copies_;  // the original is held, to keep its address
  Made made_;
  std::vector<Adoption> adopted_;
  std::vector<Ref<ScriptFunction>> originals_;  // of `functions`
  std::vector<Symbol> names_;
  std::unordered_set<Symbol> mentioned_;
  std::unordered_set<Symbol> texts_;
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

// Tensors of one dtype that overlap end up together, even if they came from the host one by one.
std::vector<SharedMemory> group_by_memory(std::vector<Tensor> tensors);

}  // namespace rl
