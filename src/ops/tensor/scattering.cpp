// Copies of a tensor in which chosen elements are replaced, or combined with others.
#include <array>

#include "autograd/derivatives.h"
#include "graph/views.h"
#include "ops/tensor/elementwise.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/memory_format.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"

namespace rl {
namespace {

using Input = const Tensor&;
using Tensors = std::vector<Tensor>;

// The derivative with respect to a factor is the product of the others that meet it. Zeros are set apart rather than
// divided by, in such a way that the second derivative is right too.
Tensor scatter_product(Input x, const Tensors& places, Input values) {
  if (!tracks({x, values})) return scatter_with(Prim::Mul, x, places, values);
  const auto rule = [saved = std::array{Saved(x), Saved(values)},
                     indices = std::vector<Saved>(places.begin(), places.end())](Input g, size_t input, Input) {
    Tensors at;
    for (const Saved& index : indices) at.push_back(index.get());
    const Tensor own = widened(saved[0].get());
    const Tensor given = expand(cast(saved[1].get(), own.dtype()), gather(own, at).sizes());
    // Of a part of each factor: its own for one of them, and combined over all that meet.
    const auto both = [&](Prim combiner, const std::function<Tensor(Input)>& part) {
      const Tensor all = combiner == Prim::Mul ? scatter_product(part(own), at, part(given))
                                               : scatter(part(own), at, part(given), combiner);
      return input == 0 ? std::pair(part(own), all) : std::pair(part(given), gather(all, at));
    };
    const auto [safe, product] = both(Prim::Mul, [](Input t) { return where(eq(t, 0), 1, t); });
    const auto [zero, zeros] = both(Prim::Add, [](Input t) { return where(eq(t, 0), t, 0); });
    const auto [counted, count] = both(Prim::Add, [](Input t) { return cast(eq(t, 0), DType::Int64); });
    const Tensor others = count - counted;
    return (input == 0 ? g : gather(g, at)) * product / safe *
           where(eq(others, 0), 1, where(eq(others, 1), zeros - zero, 0));
  };
  return record(clone(scatter_with(Prim::Mul, detached(x), places, detached(values))), {x, values}, rule);
}

Tensor scatter_combining(Prim combiner, Input x, const Tensors& places, Input values) {
  return combiner == Prim::Mul ? scatter_product(x, places, values) : scatter_with(combiner, x, places, values);
}

// The source of index_add and its kin has a slice for each index.
void check_slices(std::string_view op, std::string_view error_type, Input x, int64_t axis, Input index, Input values) {
  Dims shape = at_least_vector(x).sizes();
  shape[wrap_axis(axis, x.rank())] = index.numel();
  if (index.rank() > 1 || (at_least_vector(values).sizes() == shape && values.dtype() == x.dtype())) return;
  fail_as(error_type, "{}: the source must be {}{}, but it is {}{}", op, x.dtype(), shape, values.dtype(),
          values.sizes());
}

Tensor index_add(const Tensor& x, int64_t axis, const Tensor& index, const Tensor& values, Scalar alpha) {
  const Tensor target = at_least_vector(x);
  check_slices("index_add", kRuntimeError, x, axis, index, values);
  if (index.rank() <= 1 && values.numel() == 0) return contiguous_copy(x);
  // The class of the error is that of the kernel which PyTorch picks.
  const bool scatters = x.rank() > 1 && (wrap_axis(axis, x.rank()) == 0 || wrap_axis(axis, x.rank()) == x.rank() - 1);
  const Tensors slices = slices_along({"index_add", scatters ? kRuntimeError : kIndexError}, target, axis, index);
  const Tensor scaled = alpha.to_double() == 1 ? values : apply(Prim::Mul, x.dtype(), {values, number(alpha)});
  return view(scatter_with(Prim::Add, target, slices, scaled), x.sizes());
}

// The corner of scatter's source that the index covers.
Tensor values_to_scatter(const Tensor& x, const Tensor& index, const Operand& source) {
  if (source.is_number()) {
    check_fits("scatter", source.item(), x.dtype());
    return source;
  }
  if (source.dtype() != x.dtype()) fail("scatter: src has dtype {}, but self has {}", source.dtype(), x.dtype());
  const Tensor values = at_least_vector(source);
  if (values.rank() != index.rank() || !std::ranges::equal(index.sizes(), values.sizes(), std::less_equal<>())) {
    fail("scatter: an index of shape {} does not fit src of shape {}", index.sizes(), source.sizes());
  }
  return as_strided(values, index.sizes(), values.strides(), values.offset());
}

Tensor scatter_along(const Tensor& x, int64_t axis, const Tensor& index, const Operand& source, const Value& reduce) {
  const std::string mode = reduce.is_none() ? "" : reduce.as_str();
  if (!reduce.is_none() && mode != "add" && mode != "multiply") {
    fail("scatter: reduce must be 'add' or 'multiply', not '{}'", mode);
  }
  axis = wrap_axis(axis, x.rank());
  if (index.numel() == 0) return contiguous_copy(x);
  const Tensor positions = at_least_vector(index_along("scatter", x, axis, index));
  const Prim combiner = mode.empty() ? Prim::Copy : mode == "add" ? Prim::Add : Prim::Mul;
  const Tensor values = values_to_scatter(x, positions, source);
  return view(scatter_combining(combiner, at_least_vector(x), coordinates_along(axis, positions), values), x.sizes());
}

Tensor index_copy(Input x, int64_t axis, Input index, Input values) {
  const bool miscounted = values.rank() != x.rank() || length_of(values, axis) != index.numel();
  check_slices("index_copy", miscounted ? kIndexError : kRuntimeError, x, axis, index, values);
  const Tensor target = at_least_vector(x);
  return view(scatter(target, slices_along({"index_copy", kIndexError}, target, axis, index), values, Prim::Copy),
              x.sizes());
}

// Only the mask of the slices is scattered, so that the rest fuses.
Tensor index_fill(Input x, int64_t axis, Input index, const Operand& value) {
  if (index.rank() > 1 || value.rank() != 0) {
    fail("index_fill: expected a vector of indices and one value, but got shapes {} and {}", index.sizes(),
         value.sizes());
  }
  if (index.dtype() != DType::Int64) {
    fail_as(kIndexError, "index_fill: the indices must be int64, not {}", index.dtype());
  }
  if (value.is_number()) check_fits("index_fill", value.item(), x.dtype());
  axis = wrap_axis(axis, x.rank());
  // As in PyTorch, indices of slices that hold nothing go unchecked.
  if (std::ranges::count(x.sizes(), 0) > (length_of(x, axis) == 0 ? 1 : 0)) return copy_like(x, x);
  const Tensor places = checked_index({"index_fill", kIndexError, true}, index, axis, length_of(x, axis));
  const Tensor chosen =
      scatter(full({length_of(x, axis)}, false, DType::Bool), Tensors{places}, number(true), Prim::Copy);
  const Tensor mask = x.rank() == 0 ? view(chosen, {}) : with_trailing_axes(chosen, x.rank() - axis - 1);
  return copy_like(apply(Prim::Select, x.dtype(), {mask, value, x}), x);
}

// Without `keeps_own`, an element that gets any values starts from the reduction's identity.
Tensor scatter_reducing(Input x, const Tensors& places, Input values, const std::string& mode, bool keeps_own) {
  const bool adds = mode == "sum" || mode == "mean";
  const bool highest = mode == "amax" || mode == "max";
  if (!adds && !highest && mode != "prod" && mode != "amin" && mode != "min") {
    fail("reduce must be 'sum', 'prod', 'mean', 'amax' or 'amin', not '{}'", mode);
  }
  if (mode == "mean" && x.dtype() == DType::Bool) refuse_dtype("a mean", x.dtype());
  const Prim combiner = adds ? Prim::Add : highest ? Prim::Max : mode == "prod" ? Prim::Mul : Prim::Min;
  const Scalar identity = adds             ? Scalar(0)
                          : highest        ? Scalar::lowest(x.dtype())
                          : mode == "prod" ? Scalar(1)
                                           : Scalar::highest(x.dtype());
  Tensor total =
      scatter_combining(combiner, keeps_own ? x : scatter(x, places, number(identity), Prim::Copy), places, values);
  if (!keeps_own && (combiner == Prim::Max || combiner == Prim::Min) && tracks({x, values})) {
    // In PyTorch, an element that is left out still counts as a tie if it equals the result.
    const Tensor replaced = scatter(full(x.sizes(), false, DType::Bool), places, number(true), Prim::Copy);
    return derive_scatter(total, where(replaced, detached(x), x), Places::of(x.sizes(), places), values, combiner);
  }
  if (mode != "mean") return total;
  const Tensor counts = maximum(scatter(full(x.sizes(), keeps_own, DType::Int64), places, number(1), Prim::Add), 1);
  if (is_floating(x.dtype())) return total / counts;
  return cast(binary(Prim::Div, where(total < 0, total - counts + 1, total), counts), x.dtype());
}

Tensor scatter_reduce(Input x, int64_t axis, Input index, Input source, const std::string& mode, bool keeps_own) {
  axis = wrap_axis(axis, x.rank());
  if (index.numel() == 0) return contiguous_copy(x);
  const Tensor positions = at_least_vector(index_along("scatter_reduce", x, axis, index));
  const Tensor values = values_to_scatter(x, positions, source);
  return view(scatter_reducing(at_least_vector(x), coordinates_along(axis, positions), values, mode, keeps_own),
              x.sizes());
}

Tensor index_reduce(Input x, int64_t axis, Input index, Input values, const std::string& mode, bool keeps_own) {
  if (mode == "sum") fail("index_reduce does not take 'sum'; use index_add");
  check_slices("index_reduce", kRuntimeError, x, axis, index, values);
  const Tensor target = at_least_vector(x);
  const Tensors slices = slices_along({"index_reduce", kIndexError}, target, axis, index);
  return view(scatter_reducing(target, slices, values, mode, keeps_own), x.sizes());
}

// The true places take the source's elements in turn.
Tensor masked_scatter(Input x, Input mask, Input source) {
  if (mask.dtype() != DType::Bool || source.dtype() != x.dtype()) {
    fail("masked_scatter: the mask must be bool and the source {}, not {} and {}", x.dtype(), mask.dtype(),
         source.dtype());
  }
  const Dims shape = broadcast_shapes(x.sizes(), mask.sizes());
  const Tensor turns = view(scan(Prim::ReduceSum, flatten(cast(expand(mask, shape), DType::Int64)), 0), shape);
  raise_where(turns > source.numel(), turns, kRuntimeError, [given = source.numel()](int64_t needed) {
    return format("masked_scatter: the mask needs {} elements, but the source has {}", needed, given);
  });
  if (source.numel() == 0) return contiguous_copy(expand(x, shape));
  return as_contiguous(where(mask, take_slices(flatten(source), 0, maximum(turns - 1, 0)), x));
}

Tensor put(Input x, Input index, Input values, bool accumulate) {
  if (values.dtype() != x.dtype()) fail("put: the source must be {}, not {}", x.dtype(), values.dtype());
  if (values.numel() != index.numel()) {
    fail_as(kIndexError, "put: {} indices do not fit {} values", index.numel(), values.numel());
  }
  const Tensor places = checked_index({"put", kIndexError, true}, flatten(index), 0, x.numel());
  return copy_like(
      view(scatter_with(accumulate ? Prim::Add : Prim::Copy, flatten(x), {places}, flatten(values)), x.sizes()), x);
}

// A copy of x in which the view that `part_of` takes holds `source`.
Tensor with_part(Input x, Input source, const std::function<Tensor(Input)>& part_of) {
  Tensor copy = copy_like(x, x);
  const Tensor part = part_of(copy);
  if (part.sizes() != source.sizes()) {
    fail("src of shape {} does not fit a part of shape {}", source.sizes(), part.sizes());
  }
  assign(part, source);
  return copy;
}

Tensor slice_scatter(Input x, Input source, int64_t axis, std::optional<int64_t> start, std::optional<int64_t> end,
                     int64_t step) {
  return with_part(x, source,
                   [&](Input copy) { return slice(copy, axis, start.value_or(0), end.value_or(INT64_MAX), step); });
}

Tensor select_scatter(Input x, Input source, int64_t axis, int64_t index) {
  return with_part(x, source, [&](Input copy) { return select(copy, axis, index); });
}

Tensor diagonal_scatter(Input x, Input source, int64_t offset, int64_t row_axis, int64_t column_axis) {
  return with_part(x, source, [&](Input copy) { return diagonal(copy, offset, row_axis, column_axis); });
}

const Operators operators{
    {"scatter(Tensor self, int dim, Tensor index, Tensor src, *, str? reduce=None) -> Tensor", scatter_along,
     kReadsAnywhere | kExactOut | OnComplex::IntoParts},
    {"scatter(Tensor self, int dim, Tensor index, Scalar value, *, str? reduce=None) -> Tensor", scatter_along,
     kReadsAnywhere | kExactOut | OnComplex::IntoParts},
    {"scatter_add(Tensor self, int dim, Tensor index, Tensor src) -> Tensor",
     +[](const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source) {
       return scatter_along(x, axis, index, source, "add");
     },
     kReadsAnywhere | kExactOut | OnComplex::IntoParts},
    {"index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1) -> Tensor", index_add,
     kReadsAnywhere | kExactOut | OnComplex::IntoParts},
    {"index_copy(Tensor self, int dim, Tensor index, Tensor source) -> Tensor", index_copy,
     kReadsAnywhere | kExactOut | OnComplex::IntoParts},
    {"index_fill(Tensor self, int dim, Tensor index, Operand value) -> Tensor", index_fill,
     kReadsValueFirst | OnComplex::IntoParts},
    {"index_reduce(Tensor self, int dim, Tensor index, Tensor source, str reduce, *, bool include_self=True) -> Tensor",
     index_reduce, kReadsAnywhere | kExactOut},
    {"scatter_reduce(Tensor self, int dim, Tensor index, Tensor src, str reduce, *, bool include_self=True) -> Tensor",
     scatter_reduce, kReadsAnywhere | kExactOut},
    {"masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor", masked_scatter,
     kReadsAnywhere | OnComplex::IntoParts},
    {"put(Tensor self, Tensor index, Tensor source, bool accumulate=False) -> Tensor", put,
     kReadsAnywhere | OnComplex::IntoParts},
    {"slice_scatter(Tensor self, Tensor src, int dim=0, int? start=None, int? end=None, int step=1) -> Tensor",
     slice_scatter, OnComplex::IntoParts},
    {"select_scatter(Tensor self, Tensor src, int dim, int index) -> Tensor", select_scatter, OnComplex::IntoParts},
    {"diagonal_scatter(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1) -> Tensor", diagonal_scatter,
     OnComplex::IntoParts},
};

}  // namespace
}  // namespace rl
