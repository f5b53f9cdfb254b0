#pragma once

#include <functional>
#include <memory>

#include "runtime/operator.h"

// Operators that a program brings along, such as lab::neighbors. No Operator has overloads for them, so every pass
// takes a call for one that may do anything, and the name is looked up only when the call is reached.
namespace rl {

// Whether we lack it, and its package is neither ours nor PyTorch's. It need not have been registered.
bool is_custom(const Operator& op);

// One overload. It lives for ever.
struct CustomOverload {
  explicit CustomOverload(std::string text);
  CustomOverload(const CustomOverload&) = delete;
  CustomOverload& operator=(const CustomOverload&) = delete;

  const std::string text;
  const Schema schema;
  // Takes the arguments in the schema's order, converted to its types.
  std::function<Value(const std::vector<Value>&)> run;
};

// Safe while other threads are in calls.
void register_custom_overload(std::unique_ptr<CustomOverload> overload);
// In the order of their registration.
std::vector<const CustomOverload*> custom_overloads(const std::string& name);

// Nothing if it has not been registered, or if only the host can read the arguments.
std::optional<Value> call_custom(const Operator& op, Arguments arguments);

// Why an operator that we lack cannot run.
std::string why_absent(const Operator& op);

}  // namespace rl
