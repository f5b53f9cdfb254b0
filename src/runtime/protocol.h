#pragma once

#include "runtime/containers.h"

// What Python can do with a value of any kind.
namespace rl {

bool truth(const Value& value);
// Python's `==` as a condition.
bool equal(const Value& a, const Value& b);
// Python's `is`, which also holds for two copies of one string or tuple of the host's.
bool identical(const Value& a, const Value& b);
size_t hash_of(const Value& value);

std::string repr(const Value& value);
std::string str(const Value& value);
// The shortest text that reads back as the same float.
std::string float_repr(double value);

Ref<Iterator> iterate(const Value& iterable);
std::vector<Value> collect(const Value& iterable);

// Whether it may have methods beyond the built-in ones: an object, a named tuple or a member of an enum.
inline bool has_class(const Value& value) {
  return value.is_object() || (value.is_tuple() && value.as_tuple().type) || value.member();
}
std::optional<Value> find_attribute(const Value& value, Symbol name);
Value get_attribute(const Value& value, Symbol name);
void set_attribute(const Value& value, Symbol name, Value attribute);

Value call(const Value& callee, Arguments arguments);
Value call(const Value& callee, std::vector<Value> positional);
// The receiver is the first argument.
Value call_method(Symbol name, Arguments arguments);
// Calls a special method such as __len__, if the first argument has it and it does not give
// NotImplemented.
std::optional<Value> call_special(std::string_view name, std::vector<Value> positional);

// The value itself, unless it is an instance of a subclass of a built-in type.
Value builtin_of(const Value& value);

Value type_of(const Value& value);
// Whether the value is an instance of the type that an operator such as `list` stands for. Nothing if that is no type.
std::optional<bool> is_instance(const Value& value, const Operator& type);
// `type` is a class or a tuple of classes.
bool is_instance(const Value& value, const Value& type);

// Raises if the thread is near the end of its stack.
void guard_stack();

// Bounds the depth of a recursion that a program or a file controls.
class RecursionGuard {
 public:
  RecursionGuard();
  RecursionGuard(const RecursionGuard&) = delete;
  RecursionGuard& operator=(const RecursionGuard&) = delete;
  ~RecursionGuard();
};

}  // namespace rl
