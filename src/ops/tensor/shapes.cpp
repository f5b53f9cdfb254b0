// Operators that give views: the same elements under another shape.
#include "autograd/saving_scope.h"
#include "autograd/tape.h"
#include "graph/recorder.h"
#include "graph/views.h"
#include "ops/define.h"
#include "ops/tensor/rearranging.h"
#include "runtime/containers.h"

namespace rl {
namespace {

using Tensors = std::vector<Tensor>;

// A storage has one dtype, so the view is a second storage over the same memory, which must exist first.
Tensor view_as_dtype(const Tensor& x, DType dtype) {
  if (dtype == x.dtype()) return alias(x);
  const int64_t from = size_of(x.dtype());
  const int64_t to = size_of(dtype);
  const auto rescaled = [&](int64_t count) {
    if (count * from % to != 0 || (from != to && (x.rank() == 0 || x.strides().back() != 1))) {
      fail("view: a {} tensor of shape {} and strides {} cannot be viewed as {}", x.dtype(), x.sizes(), x.strides(),
           dtype);
    }
    return count * from / to;
  };
  Dims sizes = x.sizes();
  Dims strides = x.strides();
  const int64_t offset = rescaled(x.offset());
  if (from != to) sizes.back() = rescaled(sizes.back());
  for (int64_t axis = 0; axis + 1 < x.rank(); ++axis) strides[axis] = rescaled(strides[axis]);
  if (x.numel() == 0) return full(sizes, 0, dtype);
  if (reinterpret_cast<uintptr_t>(x.data()) % to != 0) fail("view: the tensor's memory is not aligned for {}", dtype);
  x.storage().unmark_constant();
  const Ref<Storage> storage = Tensor::storage_over(x.storage().buffer, dtype);
  storage->read_only = x.storage().read_only;
  return {storage, std::move(sizes), {std::move(strides), offset}};
}

Tensor unflatten(const Tensor& x, int64_t axis, const Dims& sizes) {
  const int64_t length = x.size(axis);
  axis = wrap_axis(axis, x.rank());
  Dims parts = sizes;
  if (int64_t* open = std::find(parts.begin(), parts.end(), -1); open != parts.end()) {
    *open = 1;
    const int64_t known = check_shape(parts);
    *open = known == 0 ? -1 : length / known;
  }
  if (parts.empty() || check_shape(parts) != length) {
    fail("unflatten: sizes {} do not multiply up to dimension {} of shape {}", sizes, axis, x.sizes());
  }
  return view(x, replace_axes(x, axis, axis + 1, parts));
}

Tensor squeeze_axes(const Tensor& x, const Dims& axes) {
  Dims chosen;
  for (const int64_t axis : axes) {
    if (chosen.contains(wrap_axis(axis, x.rank()))) fail("squeeze: dimension {} appears twice in {}", axis, axes);
    chosen.push_back(wrap_axis(axis, x.rank()));
  }
  Dims kept;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.sizes()[axis] != 1 || !chosen.contains(axis)) kept.push_back(axis);
  }
  return as_strided(x, permuted(x.sizes(), kept), permuted(x.strides(), kept), x.offset());
}

Tensor squeeze_all(const Tensor& x) { return squeeze_axes(x, all_axes(x.rank())); }

Tensor transpose_matrix(const Tensor& x) {
  if (x.rank() > 2) fail("t: expected a tensor of at most 2 dimensions, but got shape {}", x.sizes());
  return transpose(x, 0, -1);
}

Tensor hermitian(const Tensor& x) {
  if (x.rank() == 1 || x.rank() > 2) fail("H needs a matrix, but got shape {}", x.sizes());
  return transpose(x, 0, -1);
}

Tensor transpose_matrices(const Tensor& x) {
  if (x.rank() == 1) fail("mT needs a matrix or a batch of matrices, but got shape {}", x.sizes());
  return x.rank() == 0 ? x : transpose(x, -2, -1);
}

Tensor reverse_axes(const Tensor& x) {
  Dims order = all_axes(x.rank());
  std::reverse(order.begin(), order.end());
  return permute(x, order);
}

Tensors broadcast_all(const Tensors& tensors) {
  Dims shape;
  for (const Tensor& x : tensors) shape = broadcast_shapes(shape, x.sizes());
  Tensors results;
  for (const Tensor& x : tensors) results.push_back(x.sizes() == shape ? x : expand(x, shape));
  return results;
}

Tensor narrow(const Tensor& x, int64_t axis, int64_t start, int64_t length) {
  if (x.rank() == 0) fail("narrow: a tensor with no dimensions cannot be narrowed");
  const int64_t size = x.size(axis);
  if (start < -size || start > size) {
    fail_as(kIndexError, "narrow: start {} is out of range for dimension {} with size {}", start, axis, size);
  }
  if (start < 0) start += size;
  if (length < 0 || length > size - start) {
    fail("narrow: start {} and length {} do not fit dimension {} with size {}", start, length, axis, size);
  }
  return slice(x, axis, start, start + length);
}

Tensor slice_between(const Tensor& x, int64_t axis, std::optional<int64_t> start, std::optional<int64_t> end,
                     int64_t step) {
  return slice(x, axis, start.value_or(0), end.value_or(INT64_MAX), step);
}

int64_t length_to_split(const Tensor& x, int64_t axis) {
  if (x.rank() == 0) fail("a tensor with no dimensions cannot be split");
  return x.size(axis);
}

Tensors split_with_sizes(const Tensor& x, const Dims& sizes, int64_t axis) {
  const int64_t length = length_to_split(x, axis);
  Tensors parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > length - start) break;
    parts.push_back(slice(x, axis, start, start + size));
    start += size;
  }
  if (parts.size() != sizes.size() || start != length) {
    fail("split: sizes {} do not add up to dimension {} of shape {}", sizes, axis, x.sizes());
  }
  return parts;
}

Tensors split(const Tensor& x, int64_t size, int64_t axis) {
  const int64_t length = length_to_split(x, axis);
  if (size < 0 || (size == 0 && length > 0)) fail("split: the size of the parts must be positive, not {}", size);
  if (size >= length) return {alias(x)};
  Tensors parts;
  for (int64_t start = 0; start < length; start += size) parts.push_back(slice(x, axis, start, start + size));
  return parts;
}

Tensors split_either_way(const Tensor& x, const Value& sizes, int64_t axis) {
  if (sizes.is_sequence()) return split_with_sizes(x, unbox(sizes, As<Dims>()), axis);
  return split(x, unbox(sizes, As<int64_t>()), axis);
}

Tensors chunk(const Tensor& x, int64_t count, int64_t axis) {
  const int64_t length = length_to_split(x, axis);
  if (count <= 0) fail("chunk: the number of chunks must be positive, not {}", count);
  if (length == 0) return split_with_sizes(x, Dims(check_shape({count})), axis);
  return split(x, (length - 1) / count + 1, axis);
}

Tensors unbind(const Tensor& x, int64_t axis) {
  Tensors parts;
  for (int64_t i = 0, count = x.size(axis); i < count; ++i) parts.push_back(select(x, axis, i));
  return parts;
}

Tensor unfold(const Tensor& x, int64_t axis, int64_t size, int64_t step) {
  if (x.rank() > 0) return windows(x, axis, size, step);
  return select(windows(unsqueeze(x, 0), axis, size, step), 0, 0);
}

// The host answers for a tensor of its own, of whose memory we hold only the span that the elements lie in.
int64_t storage_offset(const Tensor& x) {
  if (x.storage().is_exposed()) fail_as(kUnsupported, "the storage of a tensor that exists already is out of reach");
  return x.offset();
}

// How many elements of the host's storage come before ours, if that can be known.
std::optional<int64_t> elements_before(const Tensor& x) {
  const Storage& storage = x.storage();
  if (!storage.is_exposed()) return 0;
  if (storage.is_weight || storage.read_only || !dynamic_cast<const SharedBuffer*>(storage.buffer.get())) return {};
  Value argument = x;
  return find_operator("aten::storage_offset", {.method = true}).call({{&argument, 1}}).as_int() - x.offset();
}

Tensor restride(const Tensor& x, const Dims& sizes, const Dims& strides, std::optional<int64_t> offset) {
  const auto is_negative = [](int64_t stride) { return stride < 0; };
  if (sizes.size() != strides.size() || std::ranges::any_of(strides, is_negative) || offset.value_or(0) < 0) {
    fail("as_strided: sizes {}, strides {} and offset {} are not valid", sizes, strides, offset.value_or(x.offset()));
  }
  const std::optional<int64_t> skipped = offset && check_shape(sizes) > 0 ? elements_before(x) : 0;
  const int64_t first = offset ? *offset - skipped.value_or(0) : x.offset();
  auto last = static_cast<double>(first);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    last += (static_cast<double>(sizes[axis]) - 1) * static_cast<double>(strides[axis]);
  }
  if (x.storage().is_exposed() && check_shape(sizes) > 0 &&
      (!skipped || first < 0 || last >= static_cast<double>(x.storage().count))) {
    fail_as(kUnsupported, "as_strided: the memory around a tensor that exists already is out of reach");
  }
  return as_strided(x, sizes, strides, first);
}

// A copy of x, with `source` in the place of one of its views.
Tensor restrided_scatter(const Tensor& x, const Tensor& source, const Dims& sizes, const Dims& strides,
                         std::optional<int64_t> offset) {
  if (x.numel() != x.storage().count || !is_dense(x.sizes(), x.strides())) {
    fail_as(kUnsupported, "as_strided_scatter: a tensor that does not fill its storage is not supported");
  }
  // PyTorch gives x the gradient of the elements that were replaced, and not of those that were kept.
  if (tracks({x})) fail_as(kUnsupported, "as_strided_scatter: a gradient for its first argument is not supported");
  if (source.sizes() != sizes) fail("as_strided_scatter: src must have shape {}, not {}", sizes, source.sizes());
  Tensor result = clone(x);
  assign(as_strided(result, sizes, strides, restride(x, sizes, strides, offset).offset()), source);
  return result;
}

// Makes x the view of itself that `make_view` gives. The caller's own tensor would not follow such a change.
template <auto make_view, class... Parameters>
struct InPlace {
  static Tensor call(const Tensor& x, Parameters... arguments) {
    const Tensor result = make_view(x, arguments...);
    if (x.storage().is_exposed()) {
      fail_as(kUnsupported,
              "only PyTorch can change the shape of a tensor that exists already; use the operator whose name "
              "does not end in an underscore");
    }
    Recorder::current().before_local_effect();
    x.impl()->sizes = result.sizes();
    x.impl()->map = result.impl()->map;
    return x;
  }
};

Tensor squeeze_some(const Tensor& x, const std::optional<Dims>& axes) {
  return axes ? squeeze_axes(x, *axes) : squeeze_all(x);
}

constexpr auto transpose_in_place = InPlace<transpose, int64_t, int64_t>::call;

Tensors split_at(const Tensor& x, const Dims& cuts, int64_t axis) {
  const int64_t length = length_to_split(x, axis);
  Tensors parts;
  for (size_t i = 0; i <= cuts.size(); ++i) {
    parts.push_back(slice(x, axis, i == 0 ? 0 : cuts[i - 1], i == cuts.size() ? length : cuts[i]));
  }
  return parts;
}

// The first parts are longer by one, where they cannot all be equal.
Tensors split_into(const Tensor& x, int64_t count, int64_t axis) {
  const int64_t length = length_to_split(x, axis);
  if (count <= 0) fail("tensor_split: the number of sections must be positive, not {}", count);
  Dims sizes(check_shape({count}), length / count);
  std::fill_n(sizes.begin(), length % count, length / count + 1);
  return split_with_sizes(x, sizes, axis);
}

Tensors split_by_tensor(const Tensor& x, const Tensor& given, int64_t axis) {
  if (given.dtype() != DType::Int64 || given.rank() > 1) {
    fail("tensor_split: expected an int64 number or vector, but got {}{}", given.dtype(), given.sizes());
  }
  Dims cuts;
  for (const Scalar cut : given.elements()) cuts.push_back(cut.to_int());
  return given.rank() == 0 ? split_into(x, cuts[0], axis) : split_at(x, cuts, axis);
}

// vsplit, hsplit and dsplit. A vector is a row.
template <int64_t wanted>
Tensors split_across(const Tensor& x, const Value& how) {
  if (x.rank() < (wanted == 0 ? 2 : wanted == 1 ? 1 : 3)) {
    fail("shape {} has too few dimensions to be split in this way", x.sizes());
  }
  const int64_t axis = std::min(wanted, x.rank() - 1);
  if (how.is_sequence()) return split_at(x, unbox(how, As<Dims>()), axis);
  if (how.as_int() <= 0 || x.size(axis) % how.as_int() != 0) {
    fail("dimension {} of shape {} cannot be split into {} equal parts", axis, x.sizes(), how.as_int());
  }
  return split_into(x, how.as_int(), axis);
}

Value broadcast_sizes(Rest shapes) {
  Dims result;
  for (const Value& shape : shapes) {
    result = broadcast_shapes(result, shape.is_sequence() ? unbox(shape, As<Dims>()) : Dims{shape.as_int()});
  }
  check_shape(result);
  return torch_size({result.begin(), result.end()});
}

// A real tensor is its own conjugate and its own real part.
Tensor itself(const Tensor& x) { return x; }

const Operators operators{
    {"view(Tensor self, int[] size) -> Tensor", view, kView},
    {"view(Tensor self, ScalarType dtype) -> Tensor", view_as_dtype, kView},
    {"script::view(Tensor self, ScalarType dtype) -> Tensor", view_as_dtype, kView},
    {"reshape(Tensor self, int[] shape) -> Tensor", reshape, kView},
    {"view_as(Tensor self, Tensor other) -> Tensor",
     +[](const Tensor& x, const Tensor& other) { return view(x, other.sizes()); }, kNoGradient | kView | kAnyDevices},
    {"reshape_as(Tensor self, Tensor other) -> Tensor",
     +[](const Tensor& x, const Tensor& other) { return reshape(x, other.sizes()); },
     kNoGradient | kView | kAnyDevices},
    {"flatten(Tensor self, int start_dim=0, int end_dim=-1) -> Tensor", flatten, kView},
    {"unflatten(Tensor self, int dim, int[] sizes) -> Tensor", unflatten, kView},
    {"squeeze(Tensor self) -> Tensor", squeeze_all, kView},
    {"squeeze(Tensor self, int dim) -> Tensor", squeeze, kView},
    {"squeeze(Tensor self, int[] dim) -> Tensor", squeeze_axes, kView},
    {"unsqueeze(Tensor self, int dim) -> Tensor", unsqueeze, kView},
    {"alias(Tensor self) -> Tensor", alias, kView},

    {"permute(Tensor self, int[] dims) -> Tensor", permute, kView},
    {"transpose(Tensor self, int dim0, int dim1) -> Tensor", transpose, kView},
    {"swapdims(Tensor self, int dim0, int dim1) -> Tensor", transpose, kView},
    {"swapaxes(Tensor self, int axis0, int axis1) -> Tensor", transpose, kView},
    {"t(Tensor self) -> Tensor", transpose_matrix, kView},
    {"attribute::T(Tensor self) -> Tensor", reverse_axes, kView},
    {"numpy_T(Tensor self) -> Tensor", reverse_axes, kView},
    {"attribute::mT(Tensor self) -> Tensor", transpose_matrices, kView},
    {"mT(Tensor self) -> Tensor", transpose_matrices, kView},
    {"movedim(Tensor self, int[1] source, int[1] destination) -> Tensor", move_axes, kView},
    {"moveaxis(Tensor self, int[1] source, int[1] destination) -> Tensor", move_axes, kView},

    {"expand(Tensor self, int[] size, *, bool implicit=False) -> Tensor", expand, kView},
    {"broadcast_to(Tensor self, int[] size) -> Tensor", expand, kView},
    {"expand_as(Tensor self, Tensor other) -> Tensor",
     +[](const Tensor& x, const Tensor& other) { return expand(x, other.sizes()); }, kNoGradient | kView | kAnyDevices},
    {"broadcast_tensors(Tensor[] tensors) -> (Tensor...)", broadcast_all, kView},
    {"broadcast_tensors(Tensor first, ...) -> (Tensor...)",
     +[](const Tensor& first, Rest rest) { return broadcast_all(spread_tensors(first, rest)); }, kView},
    {"meshgrid(Tensor[] tensors, *, str? indexing=None) -> (Tensor...)", meshgrid, kView},
    {"meshgrid(Tensor first, ..., str? indexing=None) -> (Tensor...)",
     +[](const Tensor& first, Rest rest, const Value& indexing) {
       return meshgrid(spread_tensors(first, rest), indexing);
     },
     kView},

    {"select(Tensor self, int dim, int index) -> Tensor", select, kView},
    {"slice(Tensor self, int dim=0, int? start=None, int? end=None, int step=1) -> Tensor", slice_between, kView},
    {"narrow(Tensor self, int dim, int start, int length) -> Tensor", narrow, kView},
    {"split(Tensor self, Any split_size, int dim=0) -> (Tensor...)", split_either_way, kView},
    {"split(Tensor self, Any split_size_or_sections, int dim=0) -> (Tensor...)", split_either_way, kView},
    {"split_with_sizes(Tensor self, int[] split_sizes, int dim=0) -> (Tensor...)", split_with_sizes, kView},
    {"chunk(Tensor self, int chunks, int dim=0) -> (Tensor...)", chunk, kView},
    {"unsafe_chunk(Tensor self, int chunks, int dim=0) -> (Tensor...)", chunk, kView},
    {"unbind(Tensor self, int dim=0) -> (Tensor...)", unbind, kView},
    {"unfold(Tensor self, int dimension, int size, int step) -> Tensor", unfold, kView},
    {"diagonal(Tensor self, int offset=0, int dim1=0, int dim2=1) -> Tensor", diagonal, kView},
    {"as_strided(Tensor self, int[] size, int[] stride, int? storage_offset=None) -> Tensor", restride,
     kMayAlias | OnComplex::ViewOfOwn},
    {"as_strided_scatter(Tensor self, Tensor src, int[] size, int[] stride, int? storage_offset=None) -> Tensor",
     restrided_scatter},
    {"storage_offset(Tensor self) -> int", storage_offset, kImpure | kNoGradient},

    {"squeeze_(Tensor self, int[1]? dim=None) -> Tensor", InPlace<squeeze_some, const std::optional<Dims>&>::call,
     kImpure | kRepeatable | kChangesMetadata | OnComplex::ViewOfOwn},
    {"unsqueeze_(Tensor self, int dim) -> Tensor", InPlace<unsqueeze, int64_t>::call,
     kImpure | kRepeatable | kChangesMetadata | OnComplex::ViewOfOwn},
    {"t_(Tensor self) -> Tensor", InPlace<transpose_matrix>::call,
     kImpure | kRepeatable | kChangesMetadata | OnComplex::ViewOfOwn},
    {"transpose_(Tensor self, int dim0, int dim1) -> Tensor", transpose_in_place,
     kImpure | kRepeatable | kChangesMetadata | OnComplex::ViewOfOwn},
    {"swapdims_(Tensor self, int dim0, int dim1) -> Tensor", transpose_in_place,
     kImpure | kChangesMetadata | OnComplex::ViewOfOwn},
    {"swapaxes_(Tensor self, int axis0, int axis1) -> Tensor", transpose_in_place,
     kImpure | kChangesMetadata | OnComplex::ViewOfOwn},
    {"as_strided_(Tensor self, int[] size, int[] stride, int? storage_offset=None) -> Tensor",
     InPlace<restride, const Dims&, const Dims&, std::optional<int64_t>>::call,
     kImpure | kChangesMetadata | OnComplex::ViewOfOwn},

    {"tensor_split(Tensor self, int sections, int dim=0) -> (Tensor...)", split_into, kView},
    {"tensor_split(Tensor self, int[] indices, int dim=0) -> (Tensor...)", split_at, kView},
    {"tensor_split(Tensor self, Tensor tensor_indices_or_sections, int dim=0) -> (Tensor...)", split_by_tensor,
     kView | kTakesCpuTensors},
    {"vsplit(Tensor self, int sections) -> (Tensor...)", split_across<0>, kView},
    {"vsplit(Tensor self, int[] indices) -> (Tensor...)", split_across<0>, kView},
    {"hsplit(Tensor self, int sections) -> (Tensor...)", split_across<1>, kView},
    {"hsplit(Tensor self, int[] indices) -> (Tensor...)", split_across<1>, kView},
    {"dsplit(Tensor self, int sections) -> (Tensor...)", split_across<2>, kView},
    {"dsplit(Tensor self, int[] indices) -> (Tensor...)", split_across<2>, kView},
    {"unsafe_split(Tensor self, int split_size, int dim=0) -> (Tensor...)", split, kView},
    {"unsafe_split_with_sizes(Tensor self, int[] split_sizes, int dim=0) -> (Tensor...)", split_with_sizes, kView},
    {"linalg_diagonal(Tensor A, *, int offset=0, int dim1=-2, int dim2=-1) -> Tensor", diagonal, kView},
    {"broadcast_shapes(...) -> (int...)", broadcast_sizes},

    {"conj(Tensor self) -> Tensor", itself},
    {"conj_physical(Tensor self) -> Tensor", itself},
    {"resolve_conj(Tensor self) -> Tensor", itself},
    {"resolve_neg(Tensor self) -> Tensor", itself},
    {"real(Tensor self) -> Tensor", itself},
    {"attribute::real(Tensor self) -> Tensor", itself},
    {"adjoint(Tensor self) -> Tensor", transpose_matrices, kMayAlias | OnComplex::ConjugateView},
    {"mH(Tensor self) -> Tensor", transpose_matrices, kMayAlias | OnComplex::ConjugateView},
    {"attribute::mH(Tensor self) -> Tensor", transpose_matrices, kMayAlias | OnComplex::ConjugateView},
    {"matrix_H(Tensor self) -> Tensor", hermitian, kMayAlias | OnComplex::ConjugateView},
    {"attribute::H(Tensor self) -> Tensor", hermitian, kMayAlias | OnComplex::ConjugateView},
};

}  // namespace

Dims replace_axes(const Tensor& x, int64_t first, int64_t end, const Dims& sizes) {
  Dims shape = x.sizes().slice(0, first);
  shape.append(sizes);
  shape.append(x.sizes().slice(end, x.rank()));
  return shape;
}

Tensor flatten(const Tensor& x, int64_t start, int64_t end) {
  const int64_t first = wrap_axis(start, x.rank());
  const int64_t last = wrap_axis(end, x.rank());
  if (first > last) fail("flatten: start_dim={} comes after end_dim={}", start, end);
  if (x.rank() == 0) return unsqueeze(x, 0);
  if (first == last) return x;
  return reshape(x, replace_axes(x, first, last + 1, {product(x.sizes().slice(first, last + 1))}));
}

Tensor move_axes(const Tensor& x, const Dims& from, const Dims& to) {
  if (from.size() != to.size()) fail("movedim: source {} and destination {} differ in length", from, to);
  Dims order(std::max<int64_t>(x.rank(), 1), -1);
  for (size_t i = 0; i < from.size(); ++i) {
    const int64_t axis = wrap_axis(from[i], x.rank());
    int64_t& place = order[wrap_axis(to[i], x.rank())];
    if (place != -1 || order.contains(axis)) fail("movedim: source {} or destination {} repeats a dimension", from, to);
    place = axis;
  }
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!order.contains(axis)) *std::find(order.begin(), order.end(), -1) = axis;
  }
  return permute(x, order.slice(0, x.rank()));
}

Tensor diagonal(const Tensor& x, int64_t offset, int64_t row_axis, int64_t column_axis) {
  row_axis = wrap_axis(row_axis, x.rank());
  column_axis = wrap_axis(column_axis, x.rank());
  if (row_axis == column_axis) fail("diagonal: dim1 and dim2 are both {}", row_axis);
  const Tensor matrices = move_axes(x, {row_axis, column_axis}, {-2, -1});
  const Tensor corner = offset >= 0 ? slice(matrices, -1, offset, INT64_MAX)
                                    : slice(matrices, -2, -std::max(offset, -INT64_MAX), INT64_MAX);
  Dims sizes = corner.sizes().slice(0, x.rank() - 1);
  Dims strides = corner.strides().slice(0, x.rank() - 1);
  sizes.back() = std::min(sizes.back(), corner.sizes().back());
  strides.back() += corner.strides().back();
  return as_strided(x, std::move(sizes), std::move(strides), corner.offset());
}

Tensors meshgrid(const Tensors& tensors, const Value& indexing) {
  const std::string style = indexing.is_none() ? "ij" : indexing.as_str();
  if (style != "ij" && style != "xy") fail("meshgrid: indexing must be 'ij' or 'xy', not '{}'", style);
  if (tensors.empty()) fail("meshgrid needs at least one tensor");
  Dims axes = all_axes(tensors.size());
  if (style == "xy" && axes.size() > 1) std::swap(axes[0], axes[1]);
  Dims shape;
  for (const int64_t axis : axes) shape.push_back(tensors[axis].numel());
  Tensors grids;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& x = tensors[i];
    if (x.rank() > 1 || x.dtype() != tensors[0].dtype()) {
      fail("meshgrid: expected {} vectors, but tensor {} is {}{}", tensors[0].dtype(), i, x.dtype(), x.sizes());
    }
    Dims line(shape.size(), 1);
    line[axes[i]] = x.numel();
    grids.push_back(expand(view(x, line), shape));
  }
  return grids;
}

Tensors spread_tensors(const Tensor& first, Rest rest) {
  Tensors tensors{first};
  for (const Value& value : rest) tensors.push_back(value.as_tensor());
  return tensors;
}

}  // namespace rl
