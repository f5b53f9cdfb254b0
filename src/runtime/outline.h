#pragma once

#include "runtime/type.h"

namespace rl {

// What makes up a module, or another object with state, as freezing and saving see it.
struct Outline {
  enum class Role : uint8_t {
    Parameter,
    Buffer,
    Submodule,
    Attribute,
    Constant,  // marked Final, or a setting of one of the framework's own layers
    Internal,  // the framework's bookkeeping, such as the tables of hooks
  };
  struct Member {
    Symbol name;
    Role role = Role::Attribute;
    Type declared = {};
    bool dropped = false;  // freezing has hidden it from users
  };

  const Member* find(Symbol name) const {
    for (const Member& member : members) {
      if (member.name == name) return &member;
    }
    return nullptr;
  }

  std::string class_name;  // with its package
  bool is_module = false;
  std::vector<Member> members;
  std::vector<Symbol> methods;  // the entry points: forward, and those that are exported, traced or preserved
};

}  // namespace rl
