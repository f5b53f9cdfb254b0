// Operators that copy elements to new places: joining, repeating, flipping.
#include "graph/views.h"
#include "ops/define.h"
#include "ops/memory_format.h"

namespace rl {
namespace {

using Tensors = std::vector<Tensor>;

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

const Operators operators{
    {"cat(Tensor[] tensors, int dim=0) -> Tensor", cat},
    {"concat(Tensor[] tensors, int dim=0) -> Tensor", cat},
    {"concatenate(Tensor[] tensors, int dim=0) -> Tensor", cat},
    {"stack(Tensor[] tensors, int dim=0) -> Tensor", stack},
    {"repeat(Tensor self, int[] repeats) -> Tensor", repeat},
    {"tile(Tensor self, int[] dims) -> Tensor", tile},
    {"flip(Tensor self, int[] dims) -> Tensor", flip},
    {"roll(Tensor self, int[1] shifts, int[1] dims=[]) -> Tensor", roll},
    {"triu(Tensor self, int diagonal=0) -> Tensor", triangle<true>},
    {"tril(Tensor self, int diagonal=0) -> Tensor", triangle<false>},
    {"contiguous(Tensor self, *, int memory_format=0) -> Tensor", contiguous},
    {"clone(Tensor self, *, int? memory_format=None) -> Tensor",
     +[](const Tensor& x, std::optional<int64_t> code) { return copy_like(x, x, memory_format_from_code(code)); }},
};

}  // namespace
}  // namespace rl
