#pragma once

#include "runtime/object.h"

namespace rl {

// Python's complex. It does its arithmetic by special methods, as any object would.
class ComplexNumber final : public Object {
 public:
  ComplexNumber(double re, double im) : re(re), im(im) {}

  std::string type_name() const override { return "complex"; }
  std::string repr() const override;
  std::optional<Value> find_attribute(Symbol name) override;
  Ref<Callable> find_method(Symbol name) override;
  Value type() override;

  const double re;
  const double im;
};

inline bool is_complex_number(const Value& value) { return value.object_as<ComplexNumber>() != nullptr; }
inline Value complex_number(double re, double im) { return make_ref<ComplexNumber>(re, im); }

}  // namespace rl
