#pragma once

#include "runtime/object.h"

namespace rl {

// A placeholder for something unsupported that a program names but may never use. Any use raises.
class Refusal : public Callable {
 public:
  explicit Refusal(std::string reason) : reason(std::move(reason)) {}

  std::string name() const override { return "<unavailable>"; }
  Value call(Arguments /*arguments*/) override { refuse(); }
  std::optional<Value> find_attribute(Symbol /*name*/) override { refuse(); }
  void set_attribute(Symbol /*name*/, Value /*value*/) override { refuse(); }
  Ref<Callable> find_method(Symbol /*name*/) override { refuse(); }

  std::string reason;

 private:
  [[noreturn]] void refuse() const { throw_error(kUnsupported, reason); }
};

}  // namespace rl
