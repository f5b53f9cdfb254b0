#pragma once

#include "graph/recorder.h"
#include "runtime/value.h"

// Under torch.autocast("cpu"), some operators first cast those of their tensors that are floats of up to 32 bits.
namespace rl {

enum class Autocasting : uint8_t {
  None,
  Lower,     // to autocast's dtype
  Full,      // to float32
  Widest,    // to float32 if any is that
  Padding,   // Full, if its mode is to reflect or to replicate
  Products,  // it is made of other operators, of which the products are Lower
  Host,      // the same, in a way that only PyTorch knows
};

// For a name with its package. In-place and `out=` forms never cast.
Autocasting autocasting_of(std::string_view op);

// The arguments of an operator as it is to get them. Raises where that is for the host to say.
std::vector<Value> autocast_arguments(Autocasting rule, std::string_view op, std::span<const Value* const> arguments);
// An operand of a product, inside an operator whose rule is Products.
Tensor autocast_factor(const Tensor& x);

class AutocastScope {
 public:
  // Within an operator that has cast already, or must not.
  explicit AutocastScope(Autocasting rule = Autocasting::None);
  explicit AutocastScope(Autocast mode);
  AutocastScope(const AutocastScope&) = delete;
  AutocastScope& operator=(const AutocastScope&) = delete;
  ~AutocastScope();

 private:
  Autocast outer_;
  bool casts_products_outside_;
};

}  // namespace rl
