#pragma once

#include "graph/recorder.h"
#include "runtime/value.h"

// Under torch.autocast, some operators first cast those of their tensors that are floats of up to 32 bits. The CPU and
// GPUs each have their own mode, and their own rules.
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

struct AutocastRules {
  // For a name with its package, and optionally its schema. In-place and `out=` forms never cast.
  static AutocastRules of(std::string_view op, std::string_view schema = {});

  bool has_any() const { return on_cpu != Autocasting::None || on_gpu != Autocasting::None; }
  // That of the arguments' device, if autocast is on for it.
  Autocasting in_force(std::span<const Value* const> arguments) const;

  Autocasting on_cpu = Autocasting::None;
  Autocasting on_gpu = Autocasting::None;
};

// The arguments of an operator as it is to get them. Raises where that is for the host to say.
std::vector<Value> autocast_arguments(Autocasting rule, std::string_view op, std::span<const Value* const> arguments);
// On a GPU. Versions of PyTorch differ in this.
void set_autocast_widens_rms_norm(bool widens);
// An operand of a product, inside an operator whose rule is Products.
Tensor autocast_factor(const Tensor& x);

class AutocastScope {
 public:
  // Within an operator that has cast already, or must not.
  explicit AutocastScope(Autocasting rule = Autocasting::None);
  explicit AutocastScope(Autocasts mode);
  AutocastScope(const AutocastScope&) = delete;
  AutocastScope& operator=(const AutocastScope&) = delete;
  ~AutocastScope();

 private:
  Autocasts outer_;
  bool casts_products_outside_;
};

}  // namespace rl
