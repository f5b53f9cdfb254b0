// torch.fft.
#include "ops/complex/fft.h"

#include <cmath>

#include "graph/views.h"
#include "ops/complex/complex.h"
#include "ops/complex/fourier.h"
#include "ops/tensor/creation.h"
#include "ops/tensor/memory_format.h"
#include "ops/tensor/rearranging.h"

namespace rl {

Tensor transform_axis(const Tensor& x, int64_t axis, int64_t length, Spectrum spectrum, bool is_inverse, double scale) {
  if (is_half(x.dtype())) fail("a Fourier transform cannot take the dtype {}", x.dtype());
  const Tensor given = is_complex(x) ? pairs_of(x) : unsqueeze(cast(x, floating_type(x.dtype())), -1);
  axis = wrap_axis(axis, given.rank() - 1);
  const int64_t count = spectrum == Spectrum::FromHalf ? length / 2 + 1 : length;
  const int64_t columns = product(given.sizes().slice(axis + 1, given.rank() - 1));
  if (spectrum == Spectrum::Whole && is_complex(x) && given.size(axis) == length && given.is_contiguous() &&
      suits_columns(length, columns)) {
    const Tensor result = fourier(view(given, {product(given.sizes().slice(0, axis)), length, columns, 2}), is_inverse);
    return from_pairs(view(scale == 1 ? result : result * scale, given.sizes()));
  }
  Tensor rows = move_axis(given, axis, -2);
  Dims shape = rows.sizes().slice(0, rows.rank() - 2);
  check_shape({product(shape), length, 2});
  if (rows.size(-2) != count) rows = pad_axis(rows, rows.rank() - 2, 0, count - rows.size(-2));
  if (spectrum != Spectrum::ToHalf && !is_complex(x)) rows = pad_axis(rows, rows.rank() - 1, 0, 1);
  rows = reshape(rows, {product(shape), count, rows.size(-1)});
  // For a real signal, the other direction only conjugates the spectrum.
  const auto conjugated = [](const Tensor& pairs) { return where(eq(iota(2), 1), 0 - pairs, pairs); };
  Tensor result;
  if (spectrum == Spectrum::Whole) {
    result = fourier(rows, is_inverse);
    // Rounding must not decide whether such a result has the angle pi or -pi.
    if (!is_complex(x)) result = where(is_always_zero(length, length), 0, result);
  } else if (spectrum == Spectrum::ToHalf) {
    result = to_half_spectrum(select(rows, 2, 0));
    if (is_inverse) result = conjugated(result);
  } else {
    result = from_half_spectrum(is_inverse ? rows : conjugated(rows), length);
  }
  if (scale != 1) result = result * scale;
  const int64_t last = std::ssize(shape);
  shape.append(result.sizes().slice(1, result.rank()));
  result = move_axis(view(as_contiguous(result), shape), last, axis);
  return spectrum == Spectrum::FromHalf ? result : from_pairs(result);
}

namespace {

using Norm = std::optional<std::string>;

double scale_for(const Norm& norm, int64_t length, bool is_inverse) {
  const std::string mode = norm.value_or("backward");
  if (mode == "ortho") return 1 / std::sqrt(static_cast<double>(length));
  if (mode != "backward" && mode != "forward") fail("'{}' is no normalization of a Fourier transform", mode);
  return is_inverse == (mode == "backward") ? 1 / static_cast<double>(length) : 1;
}

// The transformed axes go innermost, in their own order.
Tensor laid_out(const Tensor& x, const Dims& axes) {
  Dims order;
  for (const bool is_transformed : {false, true}) {
    for (const int64_t axis : all_axes(outline_of(x).rank())) {
      if (axes.contains(axis) == is_transformed) order.push_back(axis);
    }
  }
  if (is_complex(x)) order.push_back(x.rank() - 1);
  if (is_row_major(permuted(x.sizes(), order), permuted(x.strides(), order))) return x;
  return from_pairs(copy_in_order(x, order), domain_of(x));
}

Dims axes_for(const Dims& shape, const std::optional<Dims>& sizes, const std::optional<Dims>& dims) {
  const int64_t rank = std::ssize(shape);
  if (sizes && dims && sizes->size() != dims->size()) fail("the sizes {} do not fit the dimensions {}", *sizes, *dims);
  if (sizes && std::ssize(*sizes) > rank) fail("the sizes {} are too many for a tensor of shape {}", *sizes, shape);
  if (!dims) return all_axes(rank).slice(sizes ? rank - sizes->size() : 0, rank);
  Dims axes;
  for (const int64_t dim : *dims) {
    if (rank == 0) fail_as(kIndexError, "a tensor with no dimensions has none to transform");
    if (axes.contains(wrap_axis(dim, rank))) fail("the dimensions {} of a Fourier transform must differ", *dims);
    axes.push_back(wrap_axis(dim, rank));
  }
  return axes;
}

// The last of the axes is the one that may be halved.
template <Spectrum spectrum, bool is_inverse>
Tensor transform(const AnyTensor& x, const std::optional<Dims>& sizes, const std::optional<Dims>& dims,
                 const Norm& norm) {
  const Dims shape = outline_of(x).sizes();
  const Dims axes = axes_for(shape, sizes, dims);
  if (spectrum == Spectrum::ToHalf && is_complex(x)) {
    fail_as(kTypeError, "this Fourier transform needs a real tensor, not one of dtype {}", dtype_of(x));
  }
  if (axes.empty()) {
    if (spectrum != Spectrum::Whole) fail("this Fourier transform needs at least one dimension");
    return joined(parts_of(x));
  }
  const size_t last = axes.size() - 1;
  Dims lengths;
  for (size_t i = 0; i <= last; ++i) {
    const int64_t own = i == last && spectrum == Spectrum::FromHalf ? 2 * (shape[axes[i]] - 1) : shape[axes[i]];
    lengths.push_back(sizes && (*sizes)[i] != -1 ? (*sizes)[i] : own);
    if (lengths[i] < 1) fail("a Fourier transform cannot have {} points", lengths[i]);
  }
  Tensor result = x;
  double scale = 1;
  for (const int64_t length : lengths) scale *= scale_for(norm, length, is_inverse);
  for (size_t step = 0; step <= last; ++step) {
    const size_t i = spectrum == Spectrum::FromHalf ? step : last - step;
    result = transform_axis(result, axes[i], lengths[i], i == last ? spectrum : Spectrum::Whole, is_inverse,
                            step == last ? scale : 1);
  }
  return laid_out(result, axes);
}

template <Spectrum spectrum, bool is_inverse>
Tensor transform_one(const AnyTensor& x, std::optional<int64_t> length, int64_t axis, const Norm& norm) {
  if (length && *length < 1) fail("a Fourier transform cannot have {} points", *length);
  return transform<spectrum, is_inverse>(x, length ? std::optional(Dims{*length}) : std::nullopt, Dims{axis}, norm);
}

template <bool is_inverse>
Tensor shifted(const Tensor& x, const std::optional<Dims>& dims) {
  Tensor result = clone(x);
  for (const int64_t dim : dims.value_or(all_axes(x.rank()))) {
    const int64_t size = x.size(dim);
    const int64_t cut = is_inverse ? size / 2 : size - size / 2;
    result = cat({slice(result, dim, cut, size), slice(result, dim, 0, cut)}, dim);
  }
  return result;
}

template <bool is_half_spectrum>
Tensor frequencies(int64_t length, double spacing, std::optional<DType> wanted, const Value& layout,
                   const Value& /*device*/, const Value& pin_memory, bool requires_grad) {
  check_placement(layout, pin_memory);
  check_shape({length});
  const DType dtype = wanted.value_or(default_dtype());
  if (!is_floating(dtype)) fail("frequencies need a floating-point dtype, not {}", dtype);
  Tensor steps = iota(is_half_spectrum ? length / 2 + 1 : length);
  if (!is_half_spectrum) steps = where(steps < ceil_div(length, 2), steps, steps - length);
  return with_requires_grad(cast(steps, dtype) * (1 / (static_cast<double>(length) * spacing)), requires_grad);
}

#define RL_TRANSFORMS(name, ...)                                                                                      \
  {"fft_" name "(Tensor self, int? n=None, int dim=-1, str? norm=None) -> Tensor", transform_one<__VA_ARGS__>,        \
   OnComplex::AsItIs},                                                                                                \
      {"fft_" name "2(Tensor self, int[1]? s=None, int[1]? dim=[-2, -1], str? norm=None) -> Tensor",                  \
       transform<__VA_ARGS__>, OnComplex::AsItIs},                                                                    \
  {                                                                                                                   \
    "fft_" name "n(Tensor self, int[1]? s=None, int[1]? dim=None, str? norm=None) -> Tensor", transform<__VA_ARGS__>, \
        OnComplex::AsItIs                                                                                             \
  }
#define RL_OPTIONS                                                                         \
  "ScalarType? dtype=None, int? layout=None, Device? device=None, bool? pin_memory=None, " \
  "bool requires_grad=False) -> Tensor"

const Operators operators{
    RL_TRANSFORMS("fft", Spectrum::Whole, false),
    RL_TRANSFORMS("ifft", Spectrum::Whole, true),
    RL_TRANSFORMS("rfft", Spectrum::ToHalf, false),
    RL_TRANSFORMS("ihfft", Spectrum::ToHalf, true),
    RL_TRANSFORMS("hfft", Spectrum::FromHalf, false),
    RL_TRANSFORMS("irfft", Spectrum::FromHalf, true),
    {"fft_fftshift(Tensor self, int[1]? dim=None) -> Tensor", shifted<false>, OnComplex::ByParts},
    {"fft_ifftshift(Tensor self, int[1]? dim=None) -> Tensor", shifted<true>, OnComplex::ByParts},
    {"fft_fftfreq(int n, float d=1.0, *, " RL_OPTIONS, frequencies<false>},
    {"fft_rfftfreq(int n, float d=1.0, *, " RL_OPTIONS, frequencies<true>},
};

#undef RL_OPTIONS
#undef RL_TRANSFORMS

}  // namespace
}  // namespace rl
