#pragma once

#include <source_location>

#include "runtime/operator_traits.h"
#include "runtime/schema.h"

namespace rl {

// A function behind a schema, with its C++ type erased. ops/define.h makes these.
struct Implementation {
  using Erased = void (*)();

  std::string_view schema;
  Erased function;
  // `arguments` are in the schema's order; `rest` is what `...` took.
  Value (*invoke)(Erased function, const Value* const* arguments, std::span<Value> rest);
  size_t arity;
  Traits traits = {};
};

// Overloads are tried by the names of their files, so that the linker has no say, and within a file as it registers
// them. Those whose first argument is Any come last.
void register_operator(const Implementation& implementation,
                       std::source_location place = std::source_location::current());
// Reads every schema, and raises at the first that is malformed or does not fit its function.
std::vector<std::string> registered_operators();

// The operator that `name` is the in-place form of, or nothing: "add" for "add_", and "aten::__or__" for
// "aten::__ior__".
std::string out_of_place_name(std::string_view name);

// Which meaning a name has. Overloads registered as method::f, script::f or scriptN::f go before those of aten::f.
struct Dialect {
  bool method = false;      // called as x.f(...): method::f
  int archive_version = 0;  // TorchScript's source: script::f, and scriptN::f for versions up to N
  bool from_file = false;   // our own program, as it was saved
  bool function = false;    // called as torch.add(a, b), which the host must not take for a + b

  bool is_sealed() const { return from_file || archive_version > 0; }

  bool operator==(const Dialect&) const = default;
};

// All overloads of a name. The values of the arguments choose among them. `f_` and `out=` are derived from `f`.
class Operator {
 public:
  Operator(Symbol name, Dialect dialect);
  ~Operator();

  Symbol name() const { return name_; }
  Dialect dialect() const { return dialect_; }
  bool exists() const { return !overloads_.empty() || in_place_of_; }
  // Whether an overload takes or gives a tensor.
  bool works_on_tensors() const { return works_on_tensors_; }
  // Whether any overload has one of these flags, or else the operator that this is the in-place form of.
  bool has(Traits traits) const { return traits_.has(traits); }
  bool is_in_place() const { return is_in_place_; }
  bool takes_receiver(const Value& value) const;
  // The text of each overload's schema.
  std::vector<std::string_view> schemas() const;
  // What we cannot do goes to the host: an operator that we lack, a foreign tensor, or an option that is unsupported.
  Value call(Arguments arguments) const;
  // The operator as a value. Where it stands for a type, as `int` does, isinstance takes it.
  Ref<Callable> as_callable() const { return callable_; }

  // What holds for every overload that positional arguments of these types might choose.
  struct Summary {
    Type result;
    bool pure = false;
    bool total = false;
  };
  Summary summarize(std::span<const Type> types) const;

 private:
  struct Overload;

  std::optional<Value> call_here(Arguments arguments) const;
  Value call_inner(Arguments arguments) const;
  std::optional<Value> dispatch(Arguments arguments) const;
  std::optional<Value> call_derived(Arguments arguments) const;
  std::optional<Value> call_special_method(Arguments arguments) const;
  std::optional<Value> call_on_builtins(Arguments arguments) const;
  [[noreturn]] void refuse(Arguments arguments) const;

  Symbol name_;
  Dialect dialect_;
  std::vector<Overload> overloads_;
  const Operator* in_place_of_ = nullptr;
  bool works_on_tensors_ = false;
  bool is_in_place_ = false;
  Traits traits_;
  std::span<const std::string_view> special_methods_;  // by which objects take part: the direct and the reflected one
  Ref<Callable> callable_;
};

// Always succeeds, since a missing operator is an error only when it is reached. The result lives for ever.
const Operator& find_operator(std::string_view name, Dialect dialect = {});
// Null for a missing one, which leaves nothing behind. It is for names that may come from data.
const Operator* existing_operator(std::string_view name, Dialect dialect = {});

}  // namespace rl
