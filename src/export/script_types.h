#pragma once

#include <optional>

#include "base/source.h"
#include "runtime/type.h"

// Types as TorchScript needs them: exact, and with no class in them. Any stands for the items of a container that has
// had none yet.
namespace rl {

// Thrown where a program leaves TorchScript's language.
struct Obstacle {
  std::string reason;
  Ref<const Site> site;
  bool is_host_call = false;
};

// Throws an Obstacle at the user's line that is being translated.
[[noreturn]] void obstruct(std::string reason, bool is_host_call = false);

[[noreturn]] void refuse_foreign_tensor();

// The least type that holds both.
Type widen(const Type& a, const Type& b);
// The members of a union, or else the type itself.
std::vector<Type> options_of(const Type& type);
// The option of `type` that values like those of `example` belong to, if it has one.
std::optional<Type> option_like(const Type& type, const Type& example);
// Replaces each Any by TorchScript's default: Tensor, or str for the keys of a dict.
Type settled(Type type);
// Whether it is a list in TorchScript.
bool is_listed(const Type& type);
bool mentions(const Type& type, Type::Kind kind);
bool is_expressible(const Type& type);

// Whether this reason for leaving a function to the host is that the user marked it with @ignore.
bool is_ignored_function(std::string_view host_reason);

bool is_identifier(std::string_view name);
// Source for None, a number, a dtype, a device or a plain string.
std::optional<std::string> literal_of(const Value& value);

}  // namespace rl
