// Operators that make tensors from sizes, numbers and lists.
#include "ops/tensor/creation.h"

#include <cmath>
#include <numbers>

#include "autograd/tape.h"
#include "graph/devices.h"
#include "graph/views.h"
#include "ops/define.h"
#include "ops/tensor/elementwise.h"
#include "ops/tensor/memory_format.h"
#include "ops/tensor/rearranging.h"
#include "runtime/protocol.h"
#include "runtime/typed_number.h"

namespace rl {
namespace {

using WantedType = std::optional<DType>;
using FormatCode = std::optional<int64_t>;

DType inferred_type(Scalar value) { return value.is_floating() ? default_dtype() : value.dtype(); }

bool is_nested(const Value& data) { return data.is_sequence() || data.kind() == Value::Kind::Range; }

// The first item at each depth decides the shape.
Dims shape_of_data(Value data) {
  Dims shape;
  while (is_nested(data)) {
    if (shape.size() == kMaxRank) fail_as(kValueError, "tensor: the data has too many dimensions");
    const bool listed = data.is_sequence();
    shape.push_back(static_cast<int64_t>(listed ? data.items().size() : data.as_range().size()));
    if (shape.back() == 0 || !listed) break;
    data = data.items()[0];
  }
  check_shape(shape);
  return shape;
}

void collect_elements(const Value& data, const Dims& shape, size_t axis, std::vector<Value>& elements) {
  if (axis == shape.size()) {
    if (!data.is_number() && !data.is_tensor()) {
      fail_as(kTypeError, "tensor: expected a number, but got a value of type '{}'", type_name(data));
    }
    if (data.is_tensor() && data.as_tensor().numel() != 1) {
      fail_as(kValueError, "tensor: an element cannot be a tensor of shape {}; use stack", data.as_tensor().sizes());
    }
    elements.push_back(data);
    return;
  }
  if (!is_nested(data) && !data.is_tensor()) {
    fail_as(kTypeError, "tensor: expected a sequence at dimension {}, but got a '{}'", axis, type_name(data));
  }
  const std::vector<Value> items = collect(data);
  if (std::ssize(items) != shape[axis]) {
    fail_as(kValueError, "tensor: expected a sequence of length {} at dimension {}, but got one of length {}",
            shape[axis], axis, items.size());
  }
  for (const Value& item : items) collect_elements(item, shape, axis + 1, elements);
}

DType common_type(const std::vector<Value>& elements) {
  DType dtype = elements.empty() ? default_dtype() : DType::Bool;
  for (const Value& item : elements) {
    dtype = promote_types(dtype, item.is_tensor() ? item.as_tensor().dtype()
                                                  : numpy_dtype(item).value_or(inferred_type(item.as_scalar())));
  }
  return dtype;
}

}  // namespace

Tensor tensor_from_data(const Value& data, WantedType wanted) {
  if (data.is_tensor()) {
    const Tensor x = data.as_tensor();
    return copy_like(cast(x, wanted.value_or(x.dtype())), x);
  }
  const Dims shape = shape_of_data(data);
  std::vector<Value> elements;
  collect_elements(data, shape, 0, elements);
  const DType dtype = wanted ? *wanted : common_type(elements);
  const auto number_at = [&](size_t i) {
    const Scalar value = elements[i].is_tensor() ? Scalar(0) : elements[i].as_scalar();
    if (!is_floating(dtype)) check_fits("tensor", value, dtype);
    return value;
  };
  Tensor result = elements.size() == 1 ? full(shape, number_at(0), dtype) : Tensor::allocate(dtype, shape);
  if (elements.size() > 1) {
    std::byte* memory = result.data();
    for (size_t i = 0; i < elements.size(); ++i) number_at(i).store(memory + i * size_of(dtype), dtype);
  }
  result = to_device(result, DeviceScope::current());
  // Elements that are tensors are written lazily, so that they need not be computed yet.
  for (int64_t i = 0; i < std::ssize(elements); ++i) {
    if (elements[i].is_tensor()) assign(as_strided(result, {}, {}, i), view(elements[i].as_tensor(), {}));
  }
  return result;
}

void check_placement(const Value& layout, const Value& pin_memory) {
  if (!layout.is_none() && layout.as_int() != 0) {
    fail_as(kUnsupported, "only strided tensors are supported, not layout number {}", layout.as_int());
  }
  if (!pin_memory.is_none() && pin_memory.as_bool()) fail_as(kUnsupported, "pinned memory is not supported");
}

Tensor with_requires_grad(const Tensor& x, bool requires_grad) {
  if (requires_grad && !is_floating(x.dtype())) fail("a tensor of dtype {} cannot require gradients", x.dtype());
  forget_history(x);
  x.impl()->requires_grad = requires_grad;
  return x;
}

namespace {

Tensor filled(WantedType wanted, const Dims& sizes, const Operand& value) {
  if (value.rank() != 0) fail_as(kTypeError, "full: the value must be a number, not of shape {}", value.sizes());
  const DType dtype = wanted.value_or(is_floating(value.dtype())     ? default_dtype()
                                      : value.dtype() == DType::Bool ? DType::Bool
                                                                     : DType::Int64);
  const int64_t count = check_shape(sizes);
  if (!value.is_number()) return contiguous_copy(expand(cast(value, dtype), sizes));
  // PyTorch lets a single 16-bit float overflow to infinity.
  if (!is_half(dtype) || count != 1) check_fits("full", value.item(), dtype);
  return full(sizes, value.item(), dtype);
}

// Up to version 4 of the archive format, the value had no say in the dtype.
Tensor legacy_filled(WantedType dtype, const Dims& sizes, const Operand& value) {
  return filled(dtype.value_or(default_dtype()), sizes, value);
}

Tensor new_filled(WantedType dtype, const Tensor& x, const Dims& sizes, const Operand& value) {
  return filled(dtype.value_or(x.dtype()), sizes, value);
}

Tensor filled_like(WantedType dtype, const Tensor& x, const Operand& value, FormatCode code) {
  return copy_like(new_filled(dtype, x, x.sizes(), value), x, memory_format_from_code(code));
}

template <int value>
Tensor constant(WantedType dtype, const Dims& sizes) {
  return full(sizes, value, dtype.value_or(default_dtype()));
}

template <int value>
Tensor new_constant(WantedType dtype, const Tensor& x, const Dims& sizes) {
  return full(sizes, value, dtype.value_or(x.dtype()));
}

template <int value>
Tensor constant_like(WantedType dtype, const Tensor& x, FormatCode code) {
  return filled_like(dtype, x, value, code);
}

Tensor scalar_tensor(WantedType dtype, const Operand& value) { return legacy_filled(dtype, {}, value); }

int64_t count_steps(Scalar start, Scalar end, Scalar step, bool exactly) {
  const double distance = end.to_double() - start.to_double();
  if (step.to_double() == 0 || !std::isfinite(distance) || !(distance / step.to_double() >= 0)) {
    fail("arange: steps of {} do not lead from {} to {}", step, start, end);
  }
  const double count = std::ceil(distance / step.to_double());
  if (count > static_cast<double>(kMaxElements)) fail("arange: {} elements are too many", count);
  if (!exactly) return static_cast<int64_t>(count);
  // A double cannot tell large integers apart.
  const __int128 span = static_cast<__int128>(end.to_int()) - start.to_int();
  return static_cast<int64_t>((span + step.to_int() - (step.to_int() > 0 ? 1 : -1)) / step.to_int());
}

Tensor arange(WantedType wanted, Scalar start, Scalar end, Scalar step) {
  const bool integral = !start.is_floating() && !end.is_floating() && !step.is_floating();
  const DType dtype = wanted.value_or(integral ? DType::Int64 : default_dtype());
  if (dtype == DType::Bool) refuse_dtype("arange", dtype);
  const DType working = is_floating(dtype) && !integral ? DType::Float64 : DType::Int64;
  Tensor values = iota(count_steps(start, end, step, integral));
  if (step.to_double() != 1) values = apply(Prim::Mul, working, {values, number(step)});
  if (start.to_double() != 0) values = apply(Prim::Add, working, {values, number(start)});
  return cast(values, dtype);
}

Tensor arange_from_zero(WantedType dtype, Scalar end) { return arange(dtype, 0, end, 1); }

Tensor linspace(WantedType wanted, const Operand& start, const Operand& end, std::optional<int64_t> steps) {
  const DType dtype = wanted.value_or(default_dtype());
  const int64_t count = steps.value_or(100);
  if (count < 0) fail("linspace: the number of steps must not be negative, but it is {}", count);
  if (start.rank() + end.rank() != 0) fail("linspace: the ends have shapes {} and {}", start.sizes(), end.sizes());
  if (dtype == DType::Bool && count > 1) refuse_dtype("linspace", dtype);
  for (const Operand* bound : {&start, &end}) {
    if (bound->is_number() && count > 1) check_fits("linspace", bound->item(), dtype);
  }
  const Tensor first = promoted(cast(start, dtype), DType::Float64);
  const Tensor last = promoted(cast(end, dtype), DType::Float64);
  if (count == 1) return cast(view(clone(first), {1}), dtype);
  const Tensor step = (last - first) / (count - 1);
  const Tensor index = iota(count);
  // Each half counts from its own end, so that both ends are exact.
  return cast(where(index < count / 2, first + step * index, last - step * (count - 1 - index)), dtype);
}

Tensor eye(WantedType dtype, int64_t rows, std::optional<int64_t> columns) {
  check_shape({rows, columns.value_or(rows)});
  return cast(eq(unsqueeze(iota(rows), 1), iota(columns.value_or(rows))), dtype.value_or(default_dtype()));
}

Tensor from_data(WantedType dtype, const Value& data) { return tensor_from_data(data, dtype); }

Tensor new_from_data(WantedType dtype, const Tensor& x, const Value& data) {
  return tensor_from_data(data, dtype.value_or(x.dtype()));
}

Tensor as_tensor(const Value& data, WantedType dtype) {
  const bool unchanged = data.is_tensor() && (!dtype || dtype == data.as_tensor().dtype());
  return unchanged ? data.as_tensor() : tensor_from_data(data, dtype);
}

// The keyword arguments that end the schema of each operator that makes a tensor.
#define RL_OPTIONS                                                                         \
  "ScalarType? dtype=None, int? layout=None, Device? device=None, bool? pin_memory=None, " \
  "bool requires_grad=False) -> Tensor"

// Takes those options for a function that needs only the dtype, as its first parameter.
template <auto make>
struct WithOptions;

template <class... Parameters, Tensor (*make)(WantedType, Parameters...)>
struct WithOptions<make> {
  static Tensor call(Parameters... arguments, WantedType dtype, const Value& layout, const Value& /*device*/,
                     const Value& pin_memory, bool requires_grad) {
    check_placement(layout, pin_memory);
    return with_requires_grad(to_device(make(dtype, arguments...), DeviceScope::current()), requires_grad);
  }
};

template <auto make>
Definition factory(const char* schema, Traits traits = {}) {
  return {schema, WithOptions<make>::call, kNoGradient | traits};
}

Tensor empty(WantedType dtype, const Dims& sizes, FormatCode code) {
  const Tensor zeros = constant<0>(dtype, sizes);
  return code ? copy_like(zeros, zeros, memory_format_from_code(code)) : zeros;
}

Tensor empty_strided(WantedType dtype, const Dims& sizes, const Dims& strides) {
  if (sizes.size() != strides.size() || std::ranges::any_of(strides, [](int64_t stride) { return stride < 0; })) {
    fail("empty_strided: strides {} do not fit sizes {}", strides, sizes);
  }
  int64_t span = check_shape(sizes) > 0;
  for (size_t axis = 0; axis < sizes.size() && span > 0; ++axis) span += check_shape({sizes[axis] - 1, strides[axis]});
  return as_strided(constant<0>(dtype, {span}), sizes, strides, 0);
}

Tensor new_empty_strided(WantedType dtype, const Tensor& x, const Dims& sizes, const Dims& strides) {
  return empty_strided(dtype.value_or(x.dtype()), sizes, strides);
}

Tensor logspace(WantedType wanted, const Operand& start, const Operand& end, int64_t steps, double base) {
  const DType dtype = wanted.value_or(default_dtype());
  const auto bound = [&](const Tensor& given) { return is_floating(dtype) || steps == 1 ? given : cast(given, dtype); };
  return cast(binary(Prim::Pow, base, linspace(DType::Float64, bound(start), bound(end), steps)), dtype);
}

template <bool upper>
Tensor indices_of_triangle(WantedType dtype, int64_t rows, int64_t columns, int64_t offset) {
  return cast(triangle_indices(rows, columns, offset, upper), dtype.value_or(DType::Int64));
}

// `shape` maps a place in the window, from 0 to 1, to its weight. A periodic window lacks its last place.
Tensor window(WantedType wanted, int64_t length, bool periodic, const std::function<Tensor(const Tensor&)>& shape) {
  const DType dtype = wanted.value_or(default_dtype());
  if (!is_floating(dtype)) fail("a window needs a floating-point dtype, not {}", dtype);
  if (length == 1) return full({1}, 1, dtype);
  const Tensor steps = cast(iota(length), DType::Float64);
  return cast(shape(steps / (periodic ? length : length - 1)), dtype);
}

Tensor raised_cosine(const Tensor& place, double alpha, double beta) {
  return alpha - unary(Prim::Cos, place * (2 * std::numbers::pi)) * beta;
}

Tensor hamming_window(WantedType dtype, int64_t length, bool periodic, double alpha, double beta) {
  return window(dtype, length, periodic, [=](const Tensor& place) { return raised_cosine(place, alpha, beta); });
}

Tensor hann_window(WantedType dtype, int64_t length, bool periodic) {
  return hamming_window(dtype, length, periodic, 0.5, 0.5);
}

Tensor blackman_window(WantedType dtype, int64_t length, bool periodic) {
  return window(dtype, length, periodic, [](const Tensor& place) {
    return raised_cosine(place, 0.42, 0.5) + raised_cosine(place * 2, 0, -0.08);
  });
}

Tensor bartlett_window(WantedType dtype, int64_t length, bool periodic) {
  return window(dtype, length, periodic, [](const Tensor& place) { return 1 - abs(place * 2 - 1); });
}

Tensor kaiser_window(WantedType dtype, int64_t length, bool periodic, double beta) {
  return window(dtype, length, periodic, [=](const Tensor& place) {
    return bessel_i0(sqrt(place * (1 - place)) * (2 * beta)) / bessel_i0(full({}, beta, place.dtype()));
  });
}

// The old constructors take sizes one by one, or else data.
Tensor construct(DType dtype, Rest arguments) {
  if (arguments.size() == 1 && !arguments[0].is_int()) {
    if (flavor_of(arguments[0]) == Flavor::Size) return full(unbox(arguments[0], As<Dims>()), 0, dtype);
    if (arguments[0].is_sequence()) return tensor_from_data(arguments[0], dtype);
    if (arguments[0].as_tensor().dtype() != dtype) fail_as(kTypeError, "expected a tensor of dtype {}", dtype);
    return alias(arguments[0].as_tensor());
  }
  Dims sizes;
  for (const Value& size : arguments) sizes.push_back(size.as_int());
  return full(sizes.empty() ? Dims{0} : sizes, 0, dtype);
}

const Operators operators{
    factory<constant<0>>("zeros(int[] size, *, " RL_OPTIONS, kDTypeFromOut | OnComplex::RealValued),
    factory<constant<1>>("ones(int[] size, *, " RL_OPTIONS, kDTypeFromOut | OnComplex::RealValued),
    factory<empty>("empty(int[] size, *, int? memory_format=None, " RL_OPTIONS, kDTypeFromOut | OnComplex::RealValued),
    factory<filled>("full(int[] size, Operand fill_value, *, " RL_OPTIONS, kDTypeFromOut | OnComplex::ByParts),
    factory<legacy_filled>("script4::full(int[] size, Operand fill_value, *, " RL_OPTIONS,
                           kDTypeFromOut | OnComplex::ByParts),
    factory<constant_like<0>>("zeros_like(Tensor self, *, int? memory_format=None, " RL_OPTIONS, OnComplex::RealValued),
    factory<constant_like<1>>("ones_like(Tensor self, *, int? memory_format=None, " RL_OPTIONS, OnComplex::RealValued),
    factory<constant_like<0>>("empty_like(Tensor self, *, int? memory_format=None, " RL_OPTIONS, OnComplex::RealValued),
    factory<filled_like>("full_like(Tensor self, Operand fill_value, *, int? memory_format=None, " RL_OPTIONS,
                         OnComplex::IntoParts),
    factory<new_constant<0>>("new_zeros(Tensor self, int[] size, *, " RL_OPTIONS, OnComplex::RealValued),
    factory<new_constant<1>>("new_ones(Tensor self, int[] size, *, " RL_OPTIONS, OnComplex::RealValued),
    factory<new_constant<0>>("new_empty(Tensor self, int[] size, *, " RL_OPTIONS, OnComplex::RealValued),
    factory<new_filled>("new_full(Tensor self, int[] size, Operand fill_value, *, " RL_OPTIONS, OnComplex::IntoParts),
    factory<scalar_tensor>("scalar_tensor(Operand s, *, " RL_OPTIONS, OnComplex::ByParts),

    factory<arange_from_zero>("arange(Scalar end, *, " RL_OPTIONS, kDTypeFromOut),
    factory<arange>("arange(Scalar start, Scalar end, Scalar step=1, *, " RL_OPTIONS, kDTypeFromOut),
    factory<linspace>("linspace(Operand start, Operand end, int steps, *, " RL_OPTIONS,
                      kDTypeFromOut | OnComplex::ByParts),
    factory<linspace>("script7::linspace(Operand start, Operand end, int? steps=None, *, " RL_OPTIONS,
                      kDTypeFromOut | OnComplex::ByParts),
    factory<eye>("eye(int n, int? m=None, *, " RL_OPTIONS, kDTypeFromOut | OnComplex::RealValued),

    factory<from_data>("tensor(Any data, *, " RL_OPTIONS, kConvertsArrays | OnComplex::ByParts),
    factory<new_from_data>("new_tensor(Tensor self, Any data, *, " RL_OPTIONS, kConvertsArrays | OnComplex::IntoParts),
    {"as_tensor(Tensor data, ScalarType? dtype=None, Device? device=None) -> Tensor", as_tensor,
     kConvertsArrays | OnComplex::ByPartsOrSame},
    {"as_tensor(Any data, ScalarType? dtype=None, Device? device=None) -> Tensor", as_tensor,
     kNoGradient | kConvertsArrays | OnComplex::ByPartsOrSame},
    {"prim::NumToTensor(Scalar a) -> Tensor", +[](Scalar value) { return full({}, value, value.dtype()); }},
    {"_shape_as_tensor(Tensor self) -> Tensor",
     +[](const Tensor& x) { return index_vector({x.sizes().begin(), x.sizes().end()}); },
     OnComplex::Metadata | kAnyDevices},

    factory<empty_strided>("empty_strided(int[] size, int[] stride, *, " RL_OPTIONS),
    factory<new_empty_strided>("new_empty_strided(Tensor self, int[] size, int[] stride, *, " RL_OPTIONS),
    factory<logspace>("logspace(Operand start, Operand end, int steps, float base=10.0, *, " RL_OPTIONS, kDTypeFromOut),
    factory<indices_of_triangle<true>>("triu_indices(int row, int col, int offset=0, *, " RL_OPTIONS),
    factory<indices_of_triangle<false>>("tril_indices(int row, int col, int offset=0, *, " RL_OPTIONS),
    factory<hann_window>("hann_window(int window_length, bool periodic=True, *, " RL_OPTIONS),
    factory<hamming_window>(
        "hamming_window(int window_length, bool periodic=True, float alpha=0.54, float beta=0.46, *, " RL_OPTIONS),
    factory<blackman_window>("blackman_window(int window_length, bool periodic=True, *, " RL_OPTIONS),
    factory<kaiser_window>("kaiser_window(int window_length, bool periodic=True, float beta=12.0, *, " RL_OPTIONS),
    factory<bartlett_window>("bartlett_window(int window_length, bool periodic=True, *, " RL_OPTIONS),
    {"Tensor(...) -> Tensor", +[](Rest arguments) { return construct(default_dtype(), arguments); }},
    {"method::new(Tensor self, ...) -> Tensor",
     +[](const Tensor& x, Rest arguments) { return construct(x.dtype(), arguments); }, kNoGradient},
};

#undef RL_OPTIONS

}  // namespace

Tensor index_vector(const std::vector<int64_t>& values) {
  Tensor result = Tensor::allocate(DType::Int64, {std::ssize(values)});
  std::ranges::copy(values, reinterpret_cast<int64_t*>(result.data()));
  return result;
}

std::vector<int64_t> integers_of(const Tensor& x) {
  if (!is_integer(x.dtype())) fail("expected a tensor of integers, but got one of dtype {}", x.dtype());
  std::vector<int64_t> values;
  for (const Scalar element : x.elements()) values.push_back(element.to_int());
  return values;
}

}  // namespace rl
