#pragma once

#include <cstdint>

// What the rest of the system needs to know about an operator. It is stated with the operator's definition:
//
//   {"transpose(Tensor self, int dim0, int dim1) -> Tensor", transpose, kView},
//   {"cat(Tensor[] tensors, int dim=0) -> Tensor", cat, kReadsAnywhere | OnComplex::ByParts},
//
// With no traits, an operator reads only its arguments, gives a new value, may raise, passes gradients on, and refuses
// complex values unless ops/complex has a formula for it.
namespace rl {

// How an operator's real function serves for complex values. ops/complex/rules.cpp carries these out.
enum class OnComplex : uint8_t {
  Formula,           // by its own formula in ops/complex, if there is one
  AsItIs,            // the function takes complex values itself
  Metadata,          // it asks only about sizes, strides or the device
  View,              // it gives views
  ViewOfOwn,         // the same, but it reaches beyond the tensor or changes its shape
  ConjugateView,     // a view, conjugated
  ByParts,           // it is linear with real coefficients, so it runs on the real and on the imaginary parts
  IntoParts,         // the same, where the result has the first argument's dtype
  ByPartsOrSame,     // the same, but it gives back a tensor that needs no conversion
  RealValued,        // it makes a tensor of real numbers, and reads no elements
  UniformParts,      // it draws each part on its own
  NormalParts,       // the same, with the variance shared between them
  Product,           // it is linear in each tensor, and adds `bias`
  PromotingProduct,  // the same for operands of mixed dtypes
  AddedProduct,      // the same, and adds `self`
  InnerProduct,      // the same, with the first operand conjugated
  Nonzero,           // it asks only whether each element is zero
  Norm,              // it depends on the magnitudes alone
  Distance,          // it depends on the magnitudes of the difference of its first two arguments
  Variance,          // the parts' results add up
  Deviation,         // their squares do
};

struct Traits {
  constexpr Traits() = default;
  constexpr Traits(OnComplex rule) : on_complex(rule) {}
  constexpr explicit Traits(uint32_t flags, OnComplex rule = OnComplex::Formula) : flags(flags), on_complex(rule) {}

  // Whether it has any of these flags.
  constexpr bool has(Traits wanted) const { return (flags & wanted.flags) != 0; }

  uint32_t flags = 0;
  OnComplex on_complex = OnComplex::Formula;
};

constexpr Traits operator|(Traits a, Traits b) {
  return Traits(a.flags | b.flags, b.on_complex == OnComplex::Formula ? a.on_complex : b.on_complex);
}

// ---- Effects
inline constexpr Traits kImpure{1U << 0};      // reads or changes more than its arguments: never folded or merged
inline constexpr Traits kTotal{1U << 1};       // never raises on arguments of its types: dead if unused
inline constexpr Traits kNoGradient{1U << 2};  // its result does not require grad
// It has effects, but only on what a recorded call watches: tensors, containers, instances, and what the call has made.
// So the call can be replayed. A method of a list, a dict or a set counts as such unless it is kUnrepeatable.
inline constexpr Traits kRepeatable{1U << 3};
inline constexpr Traits kUnrepeatable{1U << 4};
// It asks the host for help itself, where that is right. Running it there after an error would not be.
inline constexpr Traits kNoFallback{1U << 5};

// ---- Views and writes
inline constexpr Traits kMayAlias{1U << 6};  // its result may be, or share memory with, an argument or a part of one
inline constexpr Traits kView = kMayAlias | OnComplex::View;
inline constexpr Traits kWritesFirst{1U << 7};      // it changes its first argument, though its name does not say so
inline constexpr Traits kChangesMetadata{1U << 8};  // it changes a tensor's shape or history, and not its elements

// ---- The in-place and `out=` forms
inline constexpr Traits kReadsAnywhere{1U << 9};     // a result depends on other places, so no source may overlap it
inline constexpr Traits kReadsValueFirst{1U << 10};  // it takes the number out of a 0-dim tensor before it writes
inline constexpr Traits kDTypeFromOut{1U << 11};     // `out` decides its `dtype` argument
inline constexpr Traits kExactOut{1U << 12};         // PyTorch does not convert its result for `out`
inline constexpr Traits kOutMayBeBytes{1U << 13};    // unless that is uint8, in place of bool

// ---- Other kinds of value
inline constexpr Traits kConvertsArrays{1U << 14};  // it makes a tensor from a NumPy array of any dtype

// ---- Devices. With neither, its tensors must be on one device (runtime/placement.h).
inline constexpr Traits kTakesCpuTensors{1U << 19};  // such as indices or lengths, beside a first argument on a GPU
inline constexpr Traits kAnyDevices{1U << 20};       // it takes tensors from anywhere, and places its results itself

// ---- Saving as TorchScript, which runs an operator at once where its arguments are known
inline constexpr Traits kHoldsArguments{1U << 15};  // it only holds or passes on its arguments, known or not
inline constexpr Traits kNeedsRunTime{1U << 16};    // it acts on the process or asks about it, so it is never run early
inline constexpr Traits kWalksItems{1U << 17};      // it looks at items one by one, so all must be known
inline constexpr Traits kBytewiseInScript{1U << 18};  // in torch.jit it counts bytes, or knows only ASCII's letters

}  // namespace rl
