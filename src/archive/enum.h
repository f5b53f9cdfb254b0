#pragma once

#include "runtime/object.h"

namespace rl {

// An Enum of an archive. Each member exists once, so members compare by identity.
class EnumType : public Object {
 public:
  explicit EnumType(std::string name) : name_(std::move(name)) {}

  std::string type_name() const override { return "type"; }
  std::string repr() const override { return "<enum '" + name_ + "'>"; }
  std::optional<Value> find_attribute(Symbol name) override;
  std::optional<bool> has_instance(const Value& value) override;

  // The value of a member, and nothing for anything else.
  static std::optional<Value> value_of(const Value& member);

  void add(Symbol name, Value value);
  // Raises if no member has this value.
  Value member(const Value& value) const;

 private:
  struct Member;

  std::string name_;
  std::vector<Value> members_;
};

}  // namespace rl
