#include "archive/enum.h"

#include <algorithm>

#include "runtime/protocol.h"

namespace rl {

struct EnumType::Member final : Object {
  Member(std::string owner, Symbol name, Value value) : owner(std::move(owner)), name(name), value(std::move(value)) {}

  std::string type_name() const override { return owner; }
  std::string repr() const override { return format("{}.{}", owner.substr(owner.rfind('.') + 1), name); }
  std::optional<Value> find_attribute(Symbol attribute) override {
    if (attribute == "name") return name.text();
    if (attribute == "value") return value;
    return std::nullopt;
  }

  std::string owner;
  Symbol name;
  Value value;
};

std::optional<Value> EnumType::find_attribute(Symbol name) {
  for (const Value& member : members_) {
    if (member.object_as<Member>()->name == name) return member;
  }
  return std::nullopt;
}

std::optional<bool> EnumType::has_instance(const Value& value) {
  return std::ranges::any_of(members_, [&](const Value& member) { return member.is(value); });
}

std::optional<Value> EnumType::value_of(const Value& member) {
  return member.object_as<Member>() ? std::optional(member.object_as<Member>()->value) : std::nullopt;
}

void EnumType::add(Symbol name, Value value) { members_.emplace_back(make_ref<Member>(name_, name, std::move(value))); }

Value EnumType::member(const Value& value) const {
  for (const Value& member : members_) {
    const Value& own = member.object_as<Member>()->value;
    if (own.kind() == value.kind() && equal(own, value)) return member;
  }
  fail("the enum {} has no member with the saved value", name_);
}

}  // namespace rl
