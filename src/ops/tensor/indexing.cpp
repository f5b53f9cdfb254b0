#include "ops/tensor/indexing.h"
#include "autograd/derivatives.h"

#include "autograd/weights.h"
#include "graph/overlap.h"
#include "graph/recorder.h"
#include "graph/views.h"
#include "ops/define.h"
#include "ops/tensor/elementwise.h"
#include "ops/tensor/memory_format.h"
#include "runtime/host_autograd.h"

namespace rl {
namespace {

using Tensors = std::vector<Tensor>;

bool is_index_type(DType dtype) { return dtype == DType::Int64 || dtype == DType::Int32; }

// Indices, of rank `rank` at most, for the axes of x from `first` on, led by ones that take the earlier axes whole.
Tensors after_whole_axes(const Tensor& x, int64_t first, const Tensors& indices, int64_t rank) {
  Dims shape = x.sizes().slice(0, first);
  shape.resize(first + rank, 1);
  Tensors all;
  for (int64_t axis = 0; axis < first; ++axis) all.push_back(positions_along(shape, axis));
  all.insert(all.end(), indices.begin(), indices.end());
  return all;
}

// Only their number comes to the CPU. Each true element stores its place at its rank among them.
Tensor coordinates_on_gpu(const Tensor& mask) {
  const Tensor flags = view(mask, {mask.numel()});
  const Tensor ranks = scan(Prim::ReduceSum, cast(flags, DType::Int64), 0);
  const int64_t count = mask.numel() == 0 ? 0 : select(ranks, 0, -1).item().to_int();
  if (count == 0 || mask.rank() == 0) return full({mask.rank(), count}, 0, DType::Int64);
  const Tensor slots = where(flags, ranks, 0);
  const Tensor places =
      slice(scatter(full({count + 1}, 0, DType::Int64), {&slots, 1}, iota(mask.numel()), Prim::Copy), 0, 1, count + 1);
  const Dims steps = contiguous_strides(mask.sizes());
  Tensors rows;
  for (int64_t axis = 0; axis < mask.rank(); ++axis) {
    const Tensor passed = apply(Prim::Div, DType::Int64, {places, number(steps[axis])});
    rows.push_back(unsqueeze(apply(Prim::Rem, DType::Int64, {passed, number(mask.size(axis))}), 0));
  }
  return concat(rows, 0);
}

// The coordinates of the true elements, a row for each axis. Their number depends on data, so this flushes.
Tensor coordinates_of_nonzero(const Tensor& x) {
  const Tensor mask = as_contiguous(cast(x, DType::Bool));
  if (is_gpu(x.device())) return coordinates_on_gpu(mask);
  const std::byte* flags = mask.data();
  const int64_t total = mask.numel();
  const int64_t count = total - std::count(flags, flags + total, std::byte{0});
  Tensor result = Tensor::allocate(DType::Int64, {x.rank(), count});
  auto* const coordinates = reinterpret_cast<int64_t*>(result.data());
  if (x.rank() == 0) return result;
  // Each place is written down, and kept only if it is true: a branch on that would be mispredicted.
  const int64_t last = x.rank() - 1;
  const int64_t width = x.sizes()[last];
  for (int64_t row = 0, found = 0; found < count; ++row, flags += width) {
    const int64_t first = found;
    for (int64_t column = 0; column < width && found < count; ++column) {
      coordinates[last * count + found] = column;
      found += flags[column] == std::byte{0} ? 0 : 1;
    }
    for (int64_t axis = last - 1, rest = row; axis >= 0 && found > first; rest /= x.sizes()[axis--]) {
      std::fill(coordinates + axis * count + first, coordinates + axis * count + found, rest % x.sizes()[axis]);
    }
  }
  return result;
}

// As raise_where, for the int64 elements that are below `low` or not below `high`. Every index comes here, so it adds
// its nodes with no tensors in between.
void raise_outside(const Tensor& x, int64_t low, int64_t high, std::string_view type,
                   std::function<std::string(int64_t)> describe) {
  if (x.numel() == 0) return;
  Recorder& recorder = Recorder::current();
  recorder.admit(x.storage());
  GraphBuilder& builder = recorder.builder;
  const Dims order = axes_by_stride(x.sizes(), x.strides());
  const NodeId values = recorder.read(x, x.sizes(), order);
  const auto all = [&](int64_t value) {
    return builder.fill(Prim::Scalar, DType::Int64, builder[values].shape, value);
  };
  const NodeId is_low = builder.elementwise(Prim::Lt, DType::Bool, {values, all(low)});
  const NodeId is_high = builder.elementwise(Prim::Le, DType::Bool, {all(high), values});
  const NodeId is_bad = builder.elementwise(Prim::Or, DType::Bool, {is_low, is_high});
  const NodeId evidence = builder.elementwise(Prim::Max, DType::Int64, {values, all(Recorder::kCheckPassed + 1)});
  const NodeId marked =
      builder.elementwise(Prim::Select, DType::Int64, {is_bad, evidence, all(Recorder::kCheckPassed)});
  recorder.check(recorder.wrap(builder.reduce(Prim::ReduceMax, marked, 0), x.device()), type, std::move(describe));
}

int64_t axes_covered(const Tensor& index) { return index && is_mask(index) ? index.rank() : 1; }

// Raises unless the indices suit x.
void check_indices(const Tensor& x, const TensorIndices& indices) {
  int64_t axis = 0;
  for (const Tensor& index : indices) {
    const int64_t end = axis + axes_covered(index);
    if (end > x.rank()) fail_as(kIndexError, "too many indices for a tensor of shape {}", x.sizes());
    if (index && !is_mask(index) && !is_index_type(index.dtype())) {
      fail_as(kIndexError, "tensors used as indices must be int64, int32, uint8 or bool, not {}", index.dtype());
    }
    if (index && is_mask(index) && index.sizes() != x.sizes().slice(axis, end)) {
      fail_as(kIndexError, "a mask of shape {} does not match shape {} at dimension {}", index.sizes(), x.sizes(),
              axis);
    }
    if (index && end == axis) fail_as(kUnsupported, "index: a mask with no dimensions is supported only in x[mask]");
    axis = end;
  }
}

// The elements that tensor indices choose. The indexed axes give way to the shape that the indices broadcast to:
// in their place if they are neighbours, and otherwise in front.
struct Selection {
  Selection(const Tensor& x, const TensorIndices& given) : source(x) {
    Dims axes;
    int64_t axis = 0;
    for (const Tensor& index : given) {
      if (!index) ++axis;
      if (!index) continue;
      for (const Tensor& part : is_mask(index) ? nonzero_by_axis(index) : Tensors{index}) {
        join_shape(part.sizes());
        indices.push_back(part);
        from_mask.push_back(is_mask(index));
        axes.push_back(axis++);
      }
    }
    if (axes.empty()) fail_as(kIndexError, "at least one index must be a tensor");
    // As in PyTorch, indices that choose nothing go unchecked, unless their own axis is empty.
    bool chooses = true;
    for (axis = 0; axis < x.rank(); ++axis) chooses &= axes.contains(axis) || x.sizes()[axis] > 0;
    for (size_t i = 0; !shape.contains(0) && i < axes.size(); ++i) {
      if (from_mask[i] || (!chooses && x.sizes()[axes[i]] > 0)) continue;
      indices[i] = checked_index({"index", kIndexError, true}, indices[i], axes[i], x.sizes()[axes[i]]);
    }
    if (axes.back() - axes[0] + 1 == std::ssize(axes)) {
      first = axes[0];
      return;
    }
    for (axis = 0; axis < x.rank(); ++axis) {
      if (!axes.contains(axis)) axes.push_back(axis);
    }
    source = permute(x, axes);
  }

  void join_shape(const Dims& sizes) {
    for (size_t i = 1; i <= std::min(shape.size(), sizes.size()); ++i) {
      const int64_t a = shape[shape.size() - i];
      const int64_t b = sizes[sizes.size() - i];
      if (a != b && a != 1 && b != 1) {
        fail_as(kIndexError, "indices of shapes {} and {} do not broadcast", shape, sizes);
      }
    }
    shape = broadcast_shapes(shape, sizes);
  }

  Tensors coordinates() const { return after_whole_axes(source, first, indices, std::ssize(shape)); }

  // The source's sizes or strides, with `middle` in place of those of the indexed axes.
  Dims around(const Dims& dims, const Dims& middle) const {
    Dims result = dims.slice(0, first);
    result.append(middle);
    result.append(dims.slice(first + indices.size(), dims.size()));
    return result;
  }

  // A tensor that is laid out as the chosen elements should be: as if the source and the indices were added up.
  Tensor layout() const {
    const Dims strides = around(source.strides(), Dims(shape.size()));
    Tensor positions = indices[0];
    for (size_t i = 1; i < indices.size(); ++i) positions = positions + indices[i];
    return as_strided(source, around(source.sizes(), shape), strides, source.offset()) +
           view(positions, around(Dims(source.rank(), 1), shape));
  }

  Tensor source;  // x, with the indexed axes side by side
  int64_t first = 0;
  Tensors indices;
  SmallVector<bool, 8> from_mask;
  Dims shape;
};

// Where one mask is the only index and each element that it picks gets the same values, their number is not needed.
bool write_through_mask(const Tensor& x, const TensorIndices& indices, const Tensor& values) {
  const auto is_given = [](const Tensor& index) { return static_cast<bool>(index); };
  if (std::ranges::count_if(indices, is_given) != 1) return false;
  const auto mask = std::ranges::find_if(indices, is_given);
  const int64_t trailing = x.rank() - (mask - indices.begin()) - mask->rank();
  if (!is_mask(*mask) || (values.rank() > trailing && values.numel() != 1)) return false;
  const Tensor fill = values.numel() == 1 ? view(values, {}) : expand(values, x.sizes());
  assign(x, apply(Prim::Select, x.dtype(), {with_trailing_axes(*mask, trailing), fill, x}));
  return true;
}

}  // namespace

Tensor positions_along(const Dims& shape, int64_t axis) {
  return with_trailing_axes(iota(shape[axis]), std::ssize(shape) - axis - 1);
}

Tensor take_along(const Tensor& x, int64_t axis, const Tensor& index) {
  const Tensor source = at_least_vector(x);
  const Tensor result = gather(source, coordinates_along(wrap_axis(axis, x.rank()), at_least_vector(index)));
  return index.rank() == 0 ? select(result, 0, 0) : result;
}

Tensor read_indexed(const Tensor& x, const TensorIndices& indices) {
  check_indices(x, indices);
  const Selection selection(x, indices);
  Tensor result = gather(selection.source, selection.coordinates());
  const bool plain = x.is_contiguous() && std::ranges::all_of(selection.indices, &Tensor::is_contiguous);
  return plain || result.numel() == 0 ? result : copy_like(result, selection.layout());
}

void write_indexed(const Tensor& x, const TensorIndices& indices, const Tensor& values, bool accumulate) {
  check_indices(x, indices);
  const bool same_dtype = values.dtype() == x.dtype();
  if (values.numel() != 1) check_overlap("index_put", x, values, Reading::Anywhere);
  if (!accumulate && (same_dtype || values.numel() == 1) && write_through_mask(x, indices, values)) return;
  if (!same_dtype) fail("index_put: the values have dtype {}, but the tensor has {}", values.dtype(), x.dtype());
  const Selection selection(x, indices);
  const Prim combiner = accumulate ? Prim::Add : Prim::Copy;
  assign(selection.source, scatter_with(combiner, selection.source, selection.coordinates(), values));
}

namespace {

Tensor index_put_in_place(const Tensor& x, const TensorIndices& indices, const Tensor& values, bool accumulate) {
  write_indexed(x, indices, values, accumulate);
  return x;
}

Tensor index_put(const Tensor& x, const TensorIndices& indices, const Tensor& values, bool accumulate) {
  return index_put_in_place(copy_like(x, x), indices, values, accumulate);
}

Tensor index_select(const Tensor& x, int64_t axis, const Tensor& index) {
  const Tensor source = at_least_vector(x);
  // PyTorch has a kernel of its own for the second axis, which raises another class.
  const IndexRule rule{"index_select", wrap_axis(axis, source.rank()) == 1 ? kRuntimeError : kIndexError};
  const Tensor result = gather(source, slices_along(rule, source, axis, index));
  return x.rank() == 0 ? view(result, {}) : result;
}

Tensor embedding(const Tensor& weight, const Tensor& indices, int64_t padding, bool scales_by_frequency,
                 bool is_sparse) {
  refuse_sparse_gradient("embedding", weight, is_sparse);
  if (weight.rank() != 2) fail("embedding: the weight must have 2 dimensions, but it has shape {}", weight.sizes());
  const Tensors places{checked_index({"embedding", kIndexError}, indices, 0, weight.size(0))};
  Tensor rows = gather(weight, places);
  if (!tracks({weight}) || (padding < 0 && !scales_by_frequency)) return rows;
  // These two settings change only the gradient.
  Tensor share = cast(ne(places[0], padding), weight.dtype());
  if (scales_by_frequency) {
    share = share / gather(scatter(full({weight.size(0)}, 0, weight.dtype()), places, number(1), Prim::Add), places);
  }
  return record(clone(detached(rows)), {rows},
                [saved = Saved(unsqueeze(share, -1))](const Tensor& gradient, size_t, const Tensor&) {
                  return where(eq(saved.get(), 0), 0, gradient * saved.get());
                });
}

Tensor gather_along(const Tensor& x, int64_t axis, const Tensor& index) {
  axis = wrap_axis(axis, x.rank());
  if (index.numel() == 0) return full(index.sizes(), 0, x.dtype());
  return take_along(x, axis, index_along("gather", x, axis, index));
}

Tensor one_hot(const Tensor& x, int64_t classes) {
  if (x.dtype() != DType::Int64) fail("one_hot: the classes must be int64, not {}", x.dtype());
  if (classes == -1) {
    if (x.numel() == 0) fail("one_hot: the number of classes cannot be inferred from an empty tensor");
    const int64_t highest = reduce(Prim::ReduceMax, x, all_axes(x.rank()), false).item().to_int();
    classes = std::clamp<int64_t>(highest, 0, kMaxElements) + 1;
  }
  if (classes < 1) fail("one_hot: the number of classes must be positive, not {}", classes);
  const Tensor positions = checked_index({"one_hot", kRuntimeError}, x, x.rank(), classes);
  return as_contiguous(cast(eq(unsqueeze(positions, -1), iota(classes)), DType::Int64));
}

Tensor nonzero_static(const Tensor& x, int64_t count, int64_t fill) {
  if (count < 0) fail("nonzero_static: size={} must not be negative", count);
  const Tensor found = slice(transpose(coordinates_of_nonzero(x), 0, 1), 0, 0, count);
  return pad(found, {0, 0}, {count - found.size(0), 0}, fill);
}

Value nonzero(const Tensor& x, bool as_tuple) {
  return as_tuple ? box(nonzero_by_axis(x)) : transpose(coordinates_of_nonzero(x), 0, 1);
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  if (mask.dtype() != DType::Bool) fail("masked_select: the mask must be a bool tensor, not {}", mask.dtype());
  const Dims shape = broadcast_shapes(at_least_vector(x).sizes(), mask.sizes());
  return gather(expand(x, shape), nonzero_by_axis(expand(mask, shape)));
}

Tensor take(const Tensor& x, const Tensor& index) {
  return gather(reshape(x, {x.numel()}), Tensors{checked_index({"take", kIndexError, true}, index, 0, x.numel())});
}

// Unlike gather, it broadcasts the other axes.
Tensor take_along_dim(const Tensor& x, const Tensor& index, std::optional<int64_t> dim) {
  if (index.dtype() != DType::Int64 || (dim && index.rank() != x.rank())) {
    fail("take_along_dim: the indices must be int64 with the rank of shape {}, not {}{}", x.sizes(), index.dtype(),
         index.sizes());
  }
  if (!dim) return gather_along(reshape(x, {x.numel()}), 0, reshape(index, {index.numel()}));
  const int64_t length = x.size(*dim);
  const int64_t axis = wrap_axis(*dim, x.rank());
  Dims shape = x.sizes();
  shape[axis] = index.size(axis);
  shape = broadcast_shapes(shape, index.sizes());
  const Tensor positions = checked_index({"take_along_dim", kRuntimeError, true}, expand(index, shape), axis, length);
  shape[axis] = length;
  return take_along(expand(x, shape), axis, positions);
}

const Operators operators{
    {"index(Tensor self, Tensor?[] indices) -> Tensor", read_indexed, OnComplex::IntoParts | kTakesCpuTensors},
    {"index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False) -> Tensor", index_put,
     OnComplex::IntoParts | kTakesCpuTensors},
    {"index_put_(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False) -> Tensor", index_put_in_place,
     kImpure | kRepeatable | OnComplex::IntoParts | kTakesCpuTensors},
    {"index_select(Tensor self, int dim, Tensor index) -> Tensor", index_select,
     kReadsAnywhere | kExactOut | OnComplex::IntoParts},
    // The last three arguments shape only the gradient.
    {"embedding(Tensor weight, Tensor indices, int padding_idx=-1, bool scale_grad_by_freq=False, bool sparse=False) "
     "-> Tensor",
     embedding},
    {"gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor",
     +[](const Tensor& x, int64_t axis, const Tensor& index, bool is_sparse) {
       refuse_sparse_gradient("gather", x, is_sparse);
       return gather_along(x, axis, index);
     },
     kReadsAnywhere | kExactOut | OnComplex::IntoParts},
    {"one_hot(Tensor self, int num_classes=-1) -> Tensor", one_hot},
    {"take(Tensor self, Tensor index) -> Tensor", take, kReadsAnywhere | kExactOut | OnComplex::IntoParts},
    {"masked_select(Tensor self, Tensor mask) -> Tensor", masked_select, kExactOut | OnComplex::IntoParts},
    {"nonzero(Tensor self) -> Tensor", +[](const Tensor& x) { return nonzero(x, false); },
     kExactOut | OnComplex::Nonzero},
    {"nonzero(Tensor self, *, bool as_tuple) -> Any", nonzero, kExactOut | OnComplex::Nonzero},
    {"nonzero_static(Tensor self, *, int size, int fill_value=-1) -> Tensor", nonzero_static},
    {"nonzero_numpy(Tensor self) -> (Tensor...)", nonzero_by_axis, OnComplex::Nonzero},
    {"where(Tensor condition) -> (Tensor...)", nonzero_by_axis, kExactOut | OnComplex::ByParts},
    {"argwhere(Tensor self) -> Tensor", +[](const Tensor& x) { return nonzero(x, false); }, OnComplex::Nonzero},
    {"take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor", take_along_dim,
     kExactOut | OnComplex::IntoParts},
};

}  // namespace

Tensor checked_index(const IndexRule& rule, const Tensor& index, int64_t axis, int64_t size) {
  if (!is_index_type(index.dtype()) && index.numel() > 0) {
    fail("{}: indices must be int64 or int32, not {}", rule.op, index.dtype());
  }
  const Tensor given = cast(without_repeats(index), DType::Int64);
  const Tensor position = rule.counts_from_end ? where(given < 0, given + size, given) : given;
  raise_outside(given, rule.counts_from_end ? -size : 0, size, rule.error_type,
                [op = rule.op, axis, size](int64_t bad) {
                  return format("{}: index {} is out of range for dimension {} with size {}", op, bad, axis, size);
                });
  return position.sizes() == index.sizes() ? position : expand(position, index.sizes());
}

Tensor at_least_vector(const Tensor& x) { return x.rank() == 0 ? unsqueeze(x, 0) : x; }

Tensor with_trailing_axes(const Tensor& x, int64_t count) {
  Dims shape = x.sizes();
  shape.resize(shape.size() + count, 1);
  return count == 0 ? x : view(x, shape);
}

Tensors coordinates_along(int64_t axis, const Tensor& index) {
  Tensors coordinates;
  for (int64_t i = 0; i < index.rank(); ++i) {
    coordinates.push_back(i == axis ? index : positions_along(index.sizes(), i));
  }
  return coordinates;
}

void refuse_sparse_gradient(std::string_view op, const Tensor& x, bool is_sparse) {
  if (is_sparse && tracks({x}) && (x.impl()->is_from_host || (own_leaf(x) && HostAutograd::current().is_in_use()))) {
    fail_as(kUnsupported, "{}: a sparse gradient is not supported", op);
  }
}

Tensor scatter_with(Prim combiner, const Tensor& x, const Tensors& indices, const Tensor& values) {
  if (combiner == Prim::Copy) return scatter(x, indices, values, combiner);
  return cast(scatter(widened(x), indices, cast(values, x.dtype()), combiner), x.dtype());
}

Tensors nonzero_by_axis(const Tensor& x) {
  const Tensor coordinates = coordinates_of_nonzero(at_least_vector(x));
  Tensors rows;
  for (int64_t axis = 0; axis < coordinates.size(0); ++axis) rows.push_back(select(coordinates, 0, axis));
  return rows;
}

Tensors slices_along(const IndexRule& rule, const Tensor& x, int64_t axis, const Tensor& index) {
  if (index.rank() > 1) fail_as(kIndexError, "{}: the index must be a vector, not of shape {}", rule.op, index.sizes());
  axis = wrap_axis(axis, x.rank());
  return after_whole_axes(x, axis, {checked_index(rule, at_least_vector(index), axis, x.size(axis))}, 1);
}

Tensor index_along(std::string_view op, const Tensor& x, int64_t axis, const Tensor& index) {
  const Dims bounds = at_least_vector(x).sizes();
  const Dims sizes = at_least_vector(index).sizes();
  bool fits = sizes.size() == bounds.size();
  for (int64_t i = 0; fits && i < std::ssize(sizes); ++i) fits = i == axis || sizes[i] <= bounds[i];
  if (!fits) {
    fail("{}: an index of shape {} does not fit shape {} beside dimension {}", op, index.sizes(), x.sizes(), axis);
  }
  return checked_index({op, kRuntimeError}, index, axis, bounds[axis]);
}

Tensor take_slices(const Tensor& x, int64_t axis, const Tensor& index) {
  return gather(x, after_whole_axes(x, wrap_axis(axis, x.rank()), {index}, index.rank()));
}

}  // namespace rl
