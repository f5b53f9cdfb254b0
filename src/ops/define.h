#pragma once

#include <optional>
#include <utility>

#include "graph/math.h"
#include "runtime/operator.h"

// An operator is a plain function and a schema (runtime/schema.h):
//
//   const Operators operators{
//       {"relu(Tensor self) -> Tensor", +[](const Tensor& x) { return maximum(x, 0); }},
//   };
//
// Its traits (runtime/operator_traits.h) may follow. The function takes the schema's arguments in order, and may leave
// off the last ones if it has no use for them.
namespace rl {

// What `...` in a schema took. It may stand anywhere among the function's parameters.
struct Rest : std::span<Value> {};

template <class T>
struct As {};

// An absent Tensor? is an empty Tensor.
Tensor unbox(const Value& value, As<Tensor>);
Operand unbox(const Value& value, As<Operand>);
Scalar unbox(const Value& value, As<Scalar>);
int64_t unbox(const Value& value, As<int64_t>);
double unbox(const Value& value, As<double>);
Dims unbox(const Value& value, As<Dims>);
inline bool unbox(const Value& value, As<bool>) { return value.as_bool(); }
inline DType unbox(const Value& value, As<DType>) { return value.as_dtype(); }
inline Device unbox(const Value& value, As<Device>) { return value.as_device(); }
inline const std::string& unbox(const Value& value, As<std::string>) { return value.as_str(); }
// NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): arguments outlive the call
inline const Value& unbox(const Value& value, As<Value>) { return value; }
inline List& unbox(const Value& value, As<List>) { return value.as_list(); }
inline Dict& unbox(const Value& value, As<Dict>) { return value.as_dict(); }

template <class T>
std::optional<T> unbox(const Value& value, As<std::optional<T>> /*as*/) {
  return value.is_none() ? std::nullopt : std::optional<T>(unbox(value, As<T>()));
}

template <class T>
std::vector<T> unbox(const Value& value, As<std::vector<T>> /*as*/) {
  std::vector<T> items;
  items.reserve(value.items().size());
  for (const Value& item : value.items()) items.push_back(unbox(item, As<T>()));
  return items;
}

// Sequences become tuples, and then lists if the schema says so.
inline Value box(Value value) { return value; }
Value box(const Dims& dims);
Value box(const std::vector<Tensor>& tensors);
inline Value box(std::vector<Value> items) { return Value::tuple(std::move(items)); }
template <class A, class B>
Value box(const std::pair<A, B>& pair) {
  return Value::tuple({box(pair.first), box(pair.second)});
}

class Definition : public Implementation {
 public:
  template <class Result, class... Parameters>
  [[gnu::always_inline]] Definition(const char* schema, Result (*function)(Parameters...), Traits traits = {})
      : Definition(schema, reinterpret_cast<Erased>(function), &unpack<Result, Parameters...>,
                   (size_t{0} + ... + !std::same_as<Parameters, Rest>), traits) {}

 private:
  // A call takes a third of the code that storing the members would, and there are thousands.
  [[gnu::noinline]] Definition(const char* text, Erased erased, decltype(invoke) invoker, size_t count, Traits given);

  template <class Parameter>
  static decltype(auto) next(const Value* const*& arguments, std::span<Value> rest) {
    if constexpr (std::same_as<Parameter, Rest>) {
      return Rest{rest};
    } else {
      return unbox(**arguments++, As<std::remove_cvref_t<Parameter>>());
    }
  }

  // A braced list is evaluated from left to right, which the arguments of a call are not.
  template <class Result, class... Parameters>
  struct Invocation {
    Invocation(Result (*function)(Parameters...), Parameters... arguments) {
      if constexpr (std::is_void_v<Result>) {
        function(std::forward<Parameters>(arguments)...);
      } else {
        result = box(function(std::forward<Parameters>(arguments)...));
      }
    }
    Value result;
  };

  template <class Result, class... Parameters>
  static Value unpack(Erased erased, [[maybe_unused]] const Value* const* arguments,
                      [[maybe_unused]] std::span<Value> rest) {
    const auto function = reinterpret_cast<Result (*)(Parameters...)>(erased);
    return Invocation<Result, Parameters...>{function, next<Parameters>(arguments, rest)...}.result;
  }
};

// Registers its definitions when the library loads.
struct Operators {
  Operators(std::initializer_list<Definition> definitions,
            std::source_location place = std::source_location::current());
};

}  // namespace rl
