#pragma once

#include <array>
#include <memory>
#include <string>
#include <variant>

#include "base/dtype.h"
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

// What a Scan takes of each start of its row.
struct Running {
  bool operator==(const Running&) const = default;

  Prim reduction;
};

// Each element goes to its position under `map`, plus its own offset. Elements that differ along an axis with a stride
// never meet.
struct Scattering {
  bool operator==(const Scattering&) const = default;

  IndexMap map;
  Prim combiner;  // Copy replaces what is there
};

// How a row is ordered. Methods differ in where equal elements end up, so each operator takes the one that PyTorch
// takes. NaN counts as the largest.
struct SortOrder {
  enum Method : uint8_t {
    Stable,
    Unstable,
    // These find the elements up to `place`.
    Partition,
    SortedPartition,  // and sort them
    Heap,             // the same, for a few of many
    // These find one element: that at `place`, or the lower of the middle ones.
    MedianOfThree,
    Median,  // the first NaN, if there is one
    MedianOfNumbers,
  };

  bool operator==(const SortOrder&) const = default;

  Method method;
  bool descending = false;
  int64_t place = 0;
};

// A library's work on each of a batch of matrices, in float64 or, but for LeastSquares, in float32. They lie
// column by column, so one of m rows and n columns has the shape [n, m]. From Svd on, a matrix that is not finite gives
// a row of NaNs. With k = min(m, n), a row of the result holds these, one after another:
struct Routine {
  enum Kind : uint8_t {
    Lu,            // (A): both factors in one matrix, k pivots counted from 1, and the first zero pivot or 0
    LuSolve,       // (a result of Lu, B): X; with `option` 1, for the transposed matrix
    Inverse,       // (a result of Lu for `option` rows): the inverse
    RowOrder,      // (a column of pivots): for each row, the one that their exchanges bring there
    Substitute,    // (triangular A, B): X; `option` holds kUpper and kUnitDiagonal
    Cholesky,      // (A): the lower factor, and the first minor that is not positive or 0
    Qr,            // (A): `option` columns of Q, and all of R; with -1, R and the reflections, and k factors
    Svd,           // (A): k values, U and Vh as `option` says, and whether it failed
    Eigh,          // (A): n values, the vectors, and whether it failed; `option` holds kVectors and kUpper
    Eig,           // the same, where values and vectors are pairs of a real and an imaginary part
    LeastSquares,  // (A, B, the least ratio of singular values): X, and the rank
    Exponential,   // (A): its exponential
    // These take rows, and do not scale. Complex numbers are pairs, and a real signal has an even length.
    Fourier,
    InverseFourier,
    ToHalfSpectrum,
    FromHalfSpectrum,
  };
  enum Vectors : uint8_t { kNoVectors, kThin, kFull };
  static constexpr int64_t kUpper = 1;
  static constexpr int64_t kUnitDiagonal = 2;
  static constexpr int64_t kVectors = 4;
  // No greater prime may divide the length of a Fourier transform.
  static constexpr int64_t kLargestFourierPrime = 127;

  bool operator==(const Routine&) const = default;

  Kind kind;
  int64_t option = 0;
};

// One of the computations of attention, none of which stores the scores. graph/attention.h has their operands.
struct AttentionPass {
  enum Kind : uint8_t { Forward, QueryGradient, KeyAndValueGradient };
  // Forward takes the first four, and the gradients leave out the guard. A bias follows, if there is one.
  enum Operand : uint8_t { kQuery, kKey, kValue, kGuard, kGradient = kGuard, kStatistics };

  bool operator==(const AttentionPass&) const = default;
  size_t bias_operand() const { return kind == Forward ? kGuard + 1 : kStatistics + 1; }

  Kind kind;
  bool is_causal;
  bool keeps_statistics = false;
};

struct ConvGeometry {
  bool operator==(const ConvGeometry&) const = default;

  Dims strides;
  Dims padding;
  Dims dilations;
  int64_t groups = 1;
};

// What cuDNN's attention does between its two products, and how its results lie.
struct VendorAttention {
  bool operator==(const VendorAttention&) const = default;

  // The result's statistics follow it, and each gradient the one before, at a multiple of so many elements.
  static constexpr int64_t kPartAlignment = 128;

  Dims order = {};           // of the axes in memory, in the result and in each gradient
  int64_t scale_bits = 0;    // of a double
  int64_t dropout_bits = 0;  // the same; with a probability there is a seed among the operands
  bool is_causal = false;
  bool keeps_statistics = false;  // a float32 for each query, which only cuDNN reads
};

// Work that a GPU's own libraries do. Operands may be 16-bit floats, whose sums are taken in float32.
struct VendorCall {
  enum Kind : uint8_t {
    Product,         // ([..., M, K], [..., K, N]), then a bias [N] and an addend [..., M, N] where it has them
    Convolution,     // (images, weight)
    InputGradient,   // (gradient, weight)
    WeightGradient,  // (gradient, images)
    // (query, key, value), each [batch, heads, length, width], then a bias and a seed where it has them
    Attention,
    AttentionGradients,  // the same, then Attention's result and its gradient; gives those of the first three
  };

  bool operator==(const VendorCall&) const = default;

  Kind kind;
  ConvGeometry geometry = {};
  bool has_bias = false;
  bool has_addend = false;
  bool has_channels_last = false;  // in a plan: the operands lie so, and the node's own shape has them last
  VendorAttention attention = {};
};

// How a product reads a right operand that is narrower than its sums. A panel is a run of *lines*, each for `span`
// steps of the depth. That is the last axis of the depth, along which the right operand repeats and the left one
// adjoins.
struct Coding {
  enum Kind : uint8_t {
    Plain,
    Codes,    // a line has a row of codes for each step, and then a row for each parameter
    Nibbles,  // the same, but a byte has the codes of two steps, the earlier in its low half
    Dots,     // a line has each column's `span` elements side by side, for one instruction to multiply and add up
    // Both at once, for a left operand of int16. A word has eight steps of a column: the even ones in its low half,
    // from the lowest bits up. The parameters are at most a Sub and a Mul. Two more operands hold the scale of each
    // span of the left one, and the sum of its codes.
    NibbleDots,
  };
  // Arithmetic with the column's parameter, which has the dtype. A Cast has none, and rounds to the dtype.
  struct Operation {
    bool operator==(const Operation&) const = default;

    Prim prim = Prim::Copy;
    DType dtype = DType::Float32;
  };
  static constexpr size_t kMostOperations = 6;
  static constexpr int kLongestSpan = 128;

  bool operator==(const Coding&) const = default;
  bool decodes() const { return kind == Codes || kind == Nibbles; }
  // The bytes that a line has for each column: of codes, and in all.
  int64_t code_bytes() const;
  int64_t column_bytes() const;

  Kind kind = Plain;
  DType left = DType::Float32;
  DType codes = DType::Float32;
  int span = 1;
  std::array<Operation, kMostOperations> operations = {};  // which make a float32 code its weight; a Copy ends them
};

struct Contraction {
  bool operator==(const Contraction&) const = default;
  bool takes_dots() const { return panel_width == 0; }

  int64_t panel_width;      // in columns; 0 for dot products
  int padded_operand = -1;  // the one that is a convolution's padded image, whose zeros need not be multiplied
  // If not 0, the columns come in groups of this many, which is also the last axis of the depth. Each group reads the
  // left operand that many elements on from the one before, as a grouped convolution's filters read their channels.
  int group_size = 0;
  Coding coding = {};
};

// A 3-tap filter gives `tile` results from tile + 2 products: Output * ((Weight * taps) . (Input * samples)).
struct WinogradMatrix {
  enum Transform : uint8_t { Input, Weight, Output };

  bool operator==(const WinogradMatrix&) const = default;

  Transform transform;
  int64_t tile;
  bool is_whole = false;  // its entries are whole numbers, and so the results are too large by a whole factor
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

using Attributes = std::variant<std::monostate, InputRange, Fill, IndexMap, Stored<Padding>, ConcatAxis, Running,
                                Stored<Scattering>, SortOrder, Routine, AttentionPass, Stored<ConvGeometry>,
                                Stored<VendorCall>, Contraction, WinogradMatrix>;

std::string_view to_text(Routine::Kind kind);
std::string to_text(const Attributes& attributes);

}  // namespace rl
