#pragma once

#include <span>

#include "nest/nest.h"
#include "runtime/operator.h"

namespace rl {

// Writes Python's operators on bools, ints and floats into a nest. None of them traps or raises. Where the interpreter
// would raise, or give another type, the code goes on with a wrong value and notes a fault.
class NumberCode {
 public:
  // `library` holds the address of library_math.
  NumberCode(Nest& nest, Reg library);

  // Absent for an operator that has no code on these types. Under a guard, also for one that is slow.
  Reg apply(const Operator& op, std::span<const Reg> operands);
  Reg truth(Reg x) const;
  Reg as_int(Reg x) const;
  Reg range_size(Reg start, Reg stop, Reg step);

  Reg has_fault() const { return nest_.get(fault_); }
  void fault_if(Reg condition);

  Reg guard;  // if present, faults count only where it is true

 private:
  Reg on_int(std::string_view name, Reg x);
  Reg on_float(std::string_view name, Reg x);
  Reg on_ints(std::string_view name, Reg a, Reg b);
  Reg on_wrapping_ints(std::string_view name, Reg a, Reg b);
  Reg on_floats(std::string_view name, Reg a, Reg b);
  Reg compare(std::string_view name, Reg a, Reg b);
  Reg checked(Prim prim, Reg a, Reg b);
  Reg floor_division(Reg a, Reg b, bool wants_remainder);
  Reg exact_float(Reg x);
  Reg whole(Reg x);
  Reg finite(Reg x);
  std::optional<int64_t> known(Reg x) const;

  Nest& nest_;
  Reg library_;
  Reg fault_;
};

}  // namespace rl
