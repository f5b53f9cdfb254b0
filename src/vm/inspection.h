#pragma once

#include "runtime/object.h"

// Libraries look at themselves as they run: at a signature, a cache, a logger's level. The host answers such a question
// with no flush. Freezing and saving ask it ahead, for the arguments that are known, and the copy keeps the answers:
//
//   len(inspect.signature(self.step).parameters)     the copy has    {(self.step,): that signature}
namespace rl {

class Inspection : public Callable {
 public:
  // The answer, if it may be found before the program asks. `is_for_file` means that there will be no later chance.
  virtual std::optional<Value> foresee(Arguments arguments, bool is_for_file) = 0;
  // Compiled code that serves where the host cannot be asked, or None.
  virtual Value fallback() = 0;
  // Whether a copy may ask the host about these arguments. Otherwise the fallback serves.
  virtual bool can_ask(Arguments arguments) = 0;
  // Whether its answers are the entries of a cache, which other calls may push out.
  virtual bool is_cache() const = 0;
  // Whether the host may have run the code that the fallback leads to.
  virtual bool has_run() = 0;
};

// Stands for a tensor in the keys of a copy's cache. The host's tensor is a new one to us in each call, and this is
// not.
struct TensorKey : Object {
  std::string type_name() const override { return "Tensor"; }

  Value tensor;
};

// Answers are a list of (the arguments' values, their keywords, the result).
Value make_answer(Arguments arguments, Value result);
std::optional<Value> find_answer(const Value& answers, Arguments arguments);

// An Inspection with its own copies of the answers and of the fallback, for a frozen program.
Value fixed_inspection(Ref<Inspection> original, Value answers, Value fallback);
// The same for a saved program, which has no host.
Value saved_inspection(const Inspection& original, Value answers, Value fallback);

}  // namespace rl
