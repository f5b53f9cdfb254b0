// Operators that copy elements to new places: joining, repeating, flipping.
#include "ops/tensor/rearranging.h"
#include "graph/views.h"
#include "ops/define.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/memory_format.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Tensors = std::vector<Tensor>;

Tensor repeat(const Tensor& x, const Dims& counts) {
  const auto lead = static_cast<int64_t>(counts.size()) - x.rank();
  if (lead < 0) fail("repeat: {} has fewer counts than shape {} has dimensions", counts, x.sizes());
  // Each axis gets an outer one that steps through the copies.
  Dims sizes;
  Dims strides;
  for (int64_t axis = -lead; axis < x.rank(); ++axis) {
    sizes.append({counts[lead + axis], axis < 0 ? 1 : x.sizes()[axis]});
    strides.append({0, axis < 0 ? 0 : x.strides()[axis]});
  }
  const Tensor copies = contiguous_copy(as_strided(x, sizes, strides, x.offset()));
  Dims shape;
  for (size_t i = 0; i < sizes.size(); i += 2) shape.push_back(sizes[i] * sizes[i + 1]);
  return view(copies, shape);
}

Tensor tile(const Tensor& x, const Dims& counts) {
  Dims padded(std::max(x.sizes().size(), counts.size()) - counts.size(), 1);
  padded.append(counts);
  return repeat(x, padded);
}

Tensor flip(const Tensor& x, const Dims& axes) {
  Dims seen;
  Tensor flipped = x;
  for (const int64_t axis : axes) {
    if (seen.contains(wrap_axis(axis, x.rank()))) fail("flip: dimension {} appears twice in {}", axis, axes);
    seen.push_back(wrap_axis(axis, x.rank()));
    flipped = reversed(flipped, axis);
  }
  return copy_like(flipped, x);
}

Tensor roll(const Tensor& x, const Dims& shifts, const Dims& axes) {
  if (axes.empty() && shifts.size() == 1) return view(roll(reshape(x, {x.numel()}), shifts, {0}), x.sizes());
  if (shifts.empty() || shifts.size() != axes.size()) fail("roll: shifts {} do not match dims {}", shifts, axes);
  if (x.numel() == 0) return copy_like(x, x);
  Tensor rolled = x;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = x.size(axes[i]);
    const int64_t cut = (size - shifts[i] % size) % size;
    rolled = cat({slice(rolled, axes[i], cut, size), slice(rolled, axes[i], 0, cut)}, axes[i]);
  }
  return rolled;
}

template <bool upper>
Tensor triangle(const Tensor& x, int64_t diagonal) {
  constexpr std::string_view op = upper ? "triu" : "tril";
  if (x.rank() < 2) fail("{}: expected at least 2 dimensions, but got shape {}", op, x.sizes());
  const Tensor diagonals = iota(x.size(-1)) - unsqueeze(iota(x.size(-2)), 1);
  return as_contiguous(
      apply(Prim::Select, x.dtype(), {upper ? diagonals >= diagonal : diagonals <= diagonal, x, number(0)}));
}

Tensor contiguous(const Tensor& x, int64_t code) {
  const MemoryFormat format = memory_format_from_code(code);
  if (has_format(x, format)) return x;
  if (format == MemoryFormat::Preserve) fail("contiguous: preserve_format is not a format to convert to");
  return copy_like(x, x, format);
}

// Without an axis, the elements are taken in row-major order.
Tensor interleave_evenly(const Tensor& x, int64_t times, std::optional<int64_t> axis, std::optional<int64_t> total) {
  const Tensor source = axis ? x : flatten(x);
  const int64_t length = source.size(axis.value_or(0));
  if (times < 0 || (total && *total != check_shape({length, times}))) {
    fail("repeat_interleave: repeats={} must not be negative, and must agree with output_size", times);
  }
  return contiguous_copy(repeat_elements(source, wrap_axis(axis.value_or(0), source.rank()), times));
}

// Each position of `counts`, as often as it says. Their sum is read unless it is given.
Tensor repeated_positions(const Tensor& counts, std::optional<int64_t> total) {
  if (counts.rank() != 1 || (counts.dtype() != DType::Int64 && counts.dtype() != DType::Int32)) {
    fail("repeat_interleave: repeats must be a vector of int64 or int32, not {}{}", counts.dtype(), counts.sizes());
  }
  const Tensor wide = cast(counts, DType::Int64);
  raise_where(wide < 0, wide, kRuntimeError, [](int64_t bad) {
    return format("repeat_interleave: repeats must not be negative, but one is {}", bad);
  });
  const Tensor sum = sum_of_all(wide);
  const int64_t count = total ? *total : sum.item().to_int();
  raise_where(ne(sum, count), sum, kRuntimeError, [count](int64_t actual) {
    return format("repeat_interleave: output_size is {}, but the repeats add up to {}", count, actual);
  });
  return cast(search_sorted(scan(Prim::ReduceSum, wide, 0), iota(count), true), counts.dtype());
}

Tensor interleave(const Tensor& x, const Tensor& counts, std::optional<int64_t> axis, std::optional<int64_t> total) {
  const Tensor source = axis ? x : flatten(x);
  const Tensor each = expand(counts, {source.size(axis.value_or(0))});
  return take_slices(source, axis.value_or(0), cast(repeated_positions(each, total), DType::Int64));
}

Tensor rot90(const Tensor& x, int64_t turns, const Dims& axes) {
  if (axes.size() != 2 || x.rank() < 2 || std::max(axes[0], axes[1]) >= x.rank() ||
      std::min(axes[0], axes[1]) < -x.rank() || wrap_axis(axes[0], x.rank()) == wrap_axis(axes[1], x.rank())) {
    fail("rot90: {} must be two different dimensions of shape {}", axes, x.sizes());
  }
  turns &= 3;
  if (turns % 2 == 0) return turns == 0 ? contiguous_copy(x) : flip(x, axes);
  return transpose(flip(x, {axes[turns == 1]}), axes[0], axes[1]);
}

template <int64_t axis>
Tensor mirror(const Tensor& x) {
  if (x.rank() <= axis) fail("a tensor of shape {} has no dimension {} to flip", x.sizes(), axis);
  return flip(x, {axis});
}

template <int64_t rank>
Tensor with_rank(const Tensor& x) {
  if (x.rank() >= rank) return x;
  return rank == 3 ? unsqueeze(with_rank<2>(x), -1) : with_rank<rank>(unsqueeze(x, 0));
}

template <Tensor (*shaped)(const Tensor&)>
Tensors each_of(const Tensors& tensors) {
  Tensors results;
  for (const Tensor& x : tensors) results.push_back(shaped(x));
  return results;
}

template <int64_t rank>
Tensors spread_with_rank(const Tensor& first, Rest rest) {
  return each_of<with_rank<rank>>(spread_tensors(first, rest));
}

Tensor as_column(const Tensor& x) { return x.rank() < 2 ? reshape(x, {x.numel(), 1}) : x; }

template <Tensor (*shaped)(const Tensor&), int64_t axis>
Tensor join_as(const Tensors& tensors) {
  if (tensors.empty()) fail("expected a non-empty list of tensors to stack");
  const Tensors parts = each_of<shaped>(tensors);
  return cat(parts, std::min(axis, parts[0].rank() - 1));
}

Tensor cartesian_prod(const Tensors& tensors) {
  for (const Tensor& x : tensors) {
    if (x.rank() != 1) fail("cartesian_prod: expected vectors, but got shape {}", x.sizes());
  }
  if (tensors.size() == 1) return tensors[0];
  return flatten(stack(meshgrid(tensors, {}), -1), 0, -2);
}

// Extends each choice of places by every place that may follow its last.
Tensor combinations(const Tensor& x, int64_t length, bool repeats) {
  if (x.rank() != 1 || length < 0) fail("combinations: cannot choose {} elements of shape {}", length, x.sizes());
  if (length == 0) return full({0}, 0, x.dtype());
  const Tensor places = iota(x.size(0));
  Tensor chosen = unsqueeze(places, 1);
  while (chosen.size(1) < length) {
    const Tensor last = slice(chosen, 1, -1, INT64_MAX);
    const Tensors next = nonzero_by_axis(repeats ? places >= last : places > last);
    chosen = cat({take_slices(chosen, 0, next[0]), unsqueeze(next[1], 1)}, 1);
  }
  return as_contiguous(take_slices(x, 0, chosen));
}

Tensor pad_sequence(const Tensors& sequences, bool batch_first, double value, const std::string& side) {
  if (side != "left" && side != "right") fail("pad_sequence: padding_side must be 'left' or 'right', not '{}'", side);
  int64_t longest = 0;
  for (const Tensor& x : sequences) longest = std::max(longest, x.size(0));
  Tensors padded;
  for (const Tensor& x : sequences) {
    const int64_t missing = longest - x.size(0);
    padded.push_back(
        pad_axis(cast(x, sequences[0].dtype()), 0, side == "left" ? missing : 0, side == "left" ? 0 : missing, value));
  }
  return stack(padded, batch_first ? 0 : 1);
}

const Operators operators{
    {"cat(Tensor[] tensors, int dim=0) -> Tensor", cat, kReadsAnywhere | OnComplex::ByParts},
    {"concat(Tensor[] tensors, int dim=0) -> Tensor", cat, kReadsAnywhere | OnComplex::ByParts},
    {"concatenate(Tensor[] tensors, int dim=0) -> Tensor", cat, OnComplex::ByParts},
    {"stack(Tensor[] tensors, int dim=0) -> Tensor", stack, kReadsAnywhere | OnComplex::ByParts},
    {"repeat(Tensor self, int[] repeats) -> Tensor", repeat, OnComplex::IntoParts},
    {"tile(Tensor self, int[] dims) -> Tensor", tile, OnComplex::IntoParts},
    {"flip(Tensor self, int[] dims) -> Tensor", flip, OnComplex::IntoParts},
    {"roll(Tensor self, int[1] shifts, int[1] dims=[]) -> Tensor", roll, OnComplex::IntoParts},
    {"triu(Tensor self, int diagonal=0) -> Tensor", triangle<true>, kExactOut | OnComplex::IntoParts},
    {"tril(Tensor self, int diagonal=0) -> Tensor", triangle<false>, kExactOut | OnComplex::IntoParts},
    {"contiguous(Tensor self, *, int memory_format=0) -> Tensor", contiguous, kView},
    {"clone(Tensor self, *, int? memory_format=None) -> Tensor",
     +[](const Tensor& x, std::optional<int64_t> code) { return copy_like(x, x, memory_format_from_code(code)); },
     OnComplex::IntoParts},

    {"repeat_interleave(Tensor self, int repeats, int? dim=None, *, int? output_size=None) -> Tensor",
     interleave_evenly, OnComplex::IntoParts},
    {"repeat_interleave(Tensor self, Tensor repeats, int? dim=None, *, int? output_size=None) -> Tensor", interleave,
     OnComplex::IntoParts},
    {"repeat_interleave(Tensor repeats, *, int? output_size=None) -> Tensor", repeated_positions, OnComplex::IntoParts},
    {"rot90(Tensor self, int k=1, int[] dims=[0, 1]) -> Tensor", rot90, OnComplex::IntoParts},
    {"flipud(Tensor self) -> Tensor", mirror<0>, OnComplex::IntoParts},
    {"fliplr(Tensor self) -> Tensor", mirror<1>, OnComplex::IntoParts},
    {"ravel(Tensor self) -> Tensor",
     +[](const Tensor& x) { return view(x.is_contiguous() ? x : contiguous_copy(x), {x.numel()}); }, kView},

    {"atleast_1d(Tensor self) -> Tensor", with_rank<1>, kView},
    {"atleast_1d(Tensor[] tensors) -> (Tensor...)", each_of<with_rank<1>>, kView},
    {"atleast_1d(Tensor first, ...) -> (Tensor...)", spread_with_rank<1>, kView},
    {"atleast_2d(Tensor self) -> Tensor", with_rank<2>, kView},
    {"atleast_2d(Tensor[] tensors) -> (Tensor...)", each_of<with_rank<2>>, kView},
    {"atleast_2d(Tensor first, ...) -> (Tensor...)", spread_with_rank<2>, kView},
    {"atleast_3d(Tensor self) -> Tensor", with_rank<3>, kView},
    {"atleast_3d(Tensor[] tensors) -> (Tensor...)", each_of<with_rank<3>>, kView},
    {"atleast_3d(Tensor first, ...) -> (Tensor...)", spread_with_rank<3>, kView},
    {"hstack(Tensor[] tensors) -> Tensor", join_as<with_rank<1>, 1>, OnComplex::ByParts},
    {"vstack(Tensor[] tensors) -> Tensor", join_as<with_rank<2>, 0>, OnComplex::ByParts},
    {"row_stack(Tensor[] tensors) -> Tensor", join_as<with_rank<2>, 0>, OnComplex::ByParts},
    {"dstack(Tensor[] tensors) -> Tensor", join_as<with_rank<3>, 2>, OnComplex::ByParts},
    {"column_stack(Tensor[] tensors) -> Tensor", join_as<as_column, 1>, OnComplex::ByParts},
    {"combinations(Tensor self, int r=2, bool with_replacement=False) -> Tensor", combinations},
    {"cartesian_prod(Tensor[] tensors) -> Tensor", cartesian_prod, OnComplex::ByParts},
    {"cartesian_prod(Tensor first, ...) -> Tensor",
     +[](const Tensor& first, Rest rest) { return cartesian_prod(spread_tensors(first, rest)); }, OnComplex::ByParts},
    {"pad_sequence(Tensor[] sequences, bool batch_first=False, float padding_value=0.0, str padding_side='right') -> "
     "Tensor",
     pad_sequence, OnComplex::ByParts},
};

}  // namespace

Tensor cat(const Tensors& tensors, int64_t axis) {
  if (tensors.empty()) fail_as(kValueError, "cat: expected a non-empty list of tensors");
  DType dtype = tensors[0].dtype();
  MemoryFormat format = apparent_format(tensors[0]);
  for (const Tensor& x : tensors) {
    if (x.rank() == 0) fail("cat: a tensor with no dimensions cannot be concatenated");
    dtype = promote_types(dtype, x.dtype());
    if (apparent_format(x) != format) format = MemoryFormat::Contiguous;
  }
  Tensors parts;
  for (const Tensor& x : tensors) {
    // Shape [0] was once the only empty shape, so it goes with any other.
    if (x.rank() != 1 || x.numel() != 0) parts.push_back(cast(x, dtype));
  }
  if (parts.empty()) return full({0}, 0, dtype);
  const Tensor joined = concat(parts, axis);
  return format == MemoryFormat::Contiguous ? joined : copy_like(joined, joined, format);
}

Tensor stack(const Tensors& tensors, int64_t axis) {
  if (tensors.empty()) fail("stack: expected a non-empty list of tensors");
  const Tensor& first = tensors[0];
  for (size_t i = 1; i < tensors.size(); ++i) {
    if (tensors[i].sizes() == first.sizes()) continue;
    fail("stack: the tensors must have one shape, but tensor 0 has {} and tensor {} has {}", first.sizes(), i,
         tensors[i].sizes());
  }
  axis = wrap_axis(axis, first.rank() + 1);
  if (axis == first.rank()) {
    Tensors parts;
    for (const Tensor& x : tensors) parts.push_back(unsqueeze(x, axis));
    return cat(parts, axis);
  }
  Dims shape = first.sizes();
  shape.insert_at(axis, static_cast<int64_t>(tensors.size()));
  return view(cat(tensors, axis), shape);
}

Tensor repeat_elements(const Tensor& x, int64_t axis, int64_t times) {
  Dims shape = x.sizes();
  Dims spread = shape;
  spread.insert_at(axis + 1, times);
  shape[axis] *= times;
  return reshape(expand(unsqueeze(x, axis + 1), spread), shape);
}

Tensor pad_axis(const Tensor& x, int64_t axis, int64_t low, int64_t high, Scalar fill) {
  Dims before(x.rank());
  Dims after(x.rank());
  before[wrap_axis(axis, x.rank())] = low;
  after[wrap_axis(axis, x.rank())] = high;
  return pad(x, before, after, fill);
}

}  // namespace rl
