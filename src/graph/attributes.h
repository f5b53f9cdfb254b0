#pragma once

#include <memory>
#include <string>
#include <variant>

#include "graph/index_map.h"
#include "graph/primitive.h"

// What a node holds besides its operands. graph.h says which primitive has which.
namespace rl {

using NodeId = int32_t;
inline constexpr NodeId kNoNode = -1;
// Set in the id of a constant whose convolutions keep to the direct method.
inline constexpr int64_t kForbidsWinograd = int64_t{1} << 62;

// A run of elements in one of a job's slots.
struct InputRange {
  bool operator==(const InputRange&) const = default;
  bool is_constant() const { return constant_id != 0 || folded >= 0; }

  size_t slot = 0;
  int64_t first = 0;
  bool is_whole = false;    // it is all of the slot
  int64_t constant_id = 0;  // names the slot's data, if that never changes
  // These two are for plans.
  NodeId argument = kNoNode;  // the recorded Input whose `first` each run is to use
  int folded = -1;            // in place of a slot, the plan's constant with this index
};

// The value of every element.
struct Fill {
  bool operator==(const Fill&) const = default;

  int64_t bits = 0;
  NodeId argument = kNoNode;  // in a plan, the recorded Scalar whose bits each run is to use
};

struct Padding {
  bool operator==(const Padding&) const = default;

  Dims low;  // an edge for each axis
  Dims high;
  int64_t fill_bits;
};

struct ConcatAxis {
  bool operator==(const ConcatAxis&) const = default;

  int64_t axis;
};

// The binary primitive that joins a new element with what is there. Copy replaces it.
struct Combiner {
  bool operator==(const Combiner&) const = default;

  Prim prim;
};

// How a row is ordered. Methods differ in where equal elements end up, so each operator takes the one that PyTorch
// takes. NaN counts as the largest.
struct SortOrder {
  enum Method : uint8_t {
    Stable,
    Unstable,
    // These bring the right element to `place`, with none before it that should come later.
    Partition,
    SortedPartition,  // and sort those before it
    Heap,             // the same, for a few of many
    MedianOfThree,
  };

  bool operator==(const SortOrder&) const = default;

  Method method;
  bool descending = false;
  int64_t place = 0;
};

struct ConvGeometry {
  bool operator==(const ConvGeometry&) const = default;

  Dims strides;
  Dims padding;
  Dims dilations;
  int64_t groups = 1;
};

struct Contraction {
  bool operator==(const Contraction&) const = default;
  bool takes_dots() const { return panel_width == 0; }

  int64_t panel_width;      // in columns; 0 for dot products
  int padded_operand = -1;  // the one that is a convolution's padded image, whose zeros need not be multiplied
};

// A 3-tap filter gives `tile` results from tile + 2 products: Output * ((Weight * taps) . (Input * samples)).
struct WinogradMatrix {
  enum Transform : uint8_t { Input, Weight, Output };

  bool operator==(const WinogradMatrix&) const = default;

  Transform transform;
  int64_t tile;
};

// Keeps a large and rare kind of attributes on the heap, so that every other node stays small and quick to move.
template <class T>
class Boxed {
 public:
  Boxed(T value) : value_(std::make_shared<const T>(std::move(value))) {}

  const T& operator*() const { return *value_; }
  bool operator==(const Boxed& other) const { return **this == *other; }

 private:
  std::shared_ptr<const T> value_;
};

template <class T>
using Stored = std::conditional_t<(sizeof(T) > sizeof(IndexMap)), Boxed<T>, T>;

using Attributes = std::variant<std::monostate, InputRange, Fill, IndexMap, Stored<Padding>, ConcatAxis, Combiner,
                                SortOrder, Stored<ConvGeometry>, Contraction, WinogradMatrix>;

std::string to_text(const Attributes& attributes);

}  // namespace rl
