// The ways into and out of complex tensors.
#include "ops/complex/complex.h"

#include "autograd/derivatives.h"
#include "graph/devices.h"
#include "graph/views.h"
#include "ops/tensor/memory_format.h"
#include "runtime/complex_number.h"
#include "runtime/host.h"

namespace rl {

Complex unbox(const Value& value, As<Complex> /*as*/) {
  if (const auto* z = value.object_as<ComplexNumber>()) return {number(z->re), number(z->im)};
  return value.is_tensor() ? parts_of(value.as_any_tensor()) : Complex{number(value.as_scalar())};
}

ComplexRules::Entry::Entry(const Definition& formula)
    : names(formula.schema), rule([formula](RealCall& call) { return call.run(formula); }) {}

ComplexRules::ComplexRules(std::initializer_list<Entry> entries) {
  for (const auto& [names, rule] : entries) {
    for (size_t start = 0; start < names.size();) {
      const size_t end = std::min(names.find(' ', start), names.size());
      register_complex_formula(names.substr(start, end - start), rule);
      start = end + 1;
    }
  }
}

Tensor conjugate_view(const Tensor& x) {
  if (!is_complex(x)) return x;
  return from_pairs(x, domain_of(x) == Domain::Complex ? Domain::Conjugate : Domain::Complex);
}

namespace {

void check_parts(std::string_view op, const Tensor& a, const Tensor& b) {
  if (!is_floating(a.dtype()) || a.dtype() != b.dtype()) {
    fail("{} needs two floating tensors of one dtype, but got {} and {}", op, a.dtype(), b.dtype());
  }
}

Complex from_parts(const Tensor& re, const Tensor& im) {
  check_parts("complex", re, im);
  return {re, im};
}

Complex polar(const Tensor& radius, const Tensor& angle) {
  check_parts("polar", radius, angle);
  // PyTorch takes the radius's direction from the result, which has none at 0.
  const Tensor length = with_gradient(clone(radius), radius, [](const Tensor& g, const Tensor& r) {
    return g * where(eq(r, 0), 0, detached(r / abs(r)));
  });
  return {length * unary(Prim::Cos, angle), length * unary(Prim::Sin, angle)};
}

Tensor view_as_complex(const Tensor& x) {
  if (!is_floating(x.dtype()) || x.rank() == 0 || x.size(-1) != 2) {
    fail("view_as_complex needs a floating tensor whose last dimension has size 2, not {}{}", x.dtype(), x.sizes());
  }
  if (!lie_as_complex(x)) {
    // The offset of the host's tensor may be another than ours.
    fail_as(x.offset() % 2 != 0 ? kUnsupported : kRuntimeError,
            "view_as_complex needs a last stride of 1, and even strides and offset otherwise, but got {} and {}",
            x.strides(), x.offset());
  }
  return from_pairs(x);
}

Tensor view_as_real(const AnyTensor& z) {
  if (!is_complex(z)) fail("view_as_real needs a complex tensor, not one of dtype {}", z.dtype());
  if (domain_of(z) == Domain::Conjugate) fail("view_as_real cannot take a conjugate view; call resolve_conj() first");
  return alias(z);
}

Tensor imaginary_view(const AnyTensor& z) {
  if (!is_complex(z)) fail("imag needs a complex tensor, not one of dtype {}", z.dtype());
  const Tensor part = parts_of(z).im;
  // No view can negate, and a write to this copy would be lost.
  if (domain_of(z) == Domain::Conjugate) part.storage().read_only = true;
  return part;
}

template <Tensor (*part)(const AnyTensor&)>
void assign_part(const AnyTensor& z, const Operand& value) {
  assign(part(z), value);
}

Tensor real_view(const AnyTensor& z) { return is_complex(z) ? select(z, -1, 0) : Tensor(z); }

Tensor resolved(const AnyTensor& z) { return domain_of(z) == Domain::Conjugate ? joined(parts_of(z)) : Tensor(z); }

// The real part, where only that can be kept.
Tensor narrowed(const Tensor& z) {
  Context::current().host->warn("casting complex values to real discards the imaginary part");
  return real_view(z);
}

Tensor converted(const Tensor& x, DType dtype, bool copy, MemoryFormat format) {
  const Tensor outline = outline_of(x);
  if (dtype == dtype_of(x) && !copy && (format == MemoryFormat::Preserve || format == apparent_format(outline))) {
    return x;
  }
  const auto laid_out = [&](const Tensor& part) { return copy_like(cast(part, part_type(dtype)), outline, format); };
  if (is_complex(dtype)) return joined({laid_out(parts_of(x).re), parts_of(x).im});
  return laid_out(dtype == DType::Bool ? is_nonzero(parts_of(x)) : narrowed(x));
}

Tensor moved(const Tensor& z, Device device) {
  return z.device() == device ? z : from_pairs(to_device(z, device), domain_of(z));
}

// The real function checks the options, and tells the dtype where the operator's name implies it.
Value convert(RealCall& call) {
  const Tensor x = call.arguments[0].as_any_tensor();
  Value* const other = call.find("other");
  Value* const named = call.find("dtype");
  if (named && named->is_str()) refuse_complex(call.schema->text);
  DType wanted = other ? dtype_of(other->as_any_tensor()) : dtype_of(x);
  if (named && !named->is_none()) wanted = named->as_any_dtype();
  const DeviceScope scope(other ? other->as_any_tensor().device() : DeviceScope::current());
  call.arguments[0] = full(outline_of(x).sizes(), 0, x.dtype());
  if (other) *other = call.arguments[0];
  if (named) *named = x.dtype();
  const Value sample = call.run();
  if (!sample.is_tensor()) refuse_complex(call.schema->text);
  const Value* const copy = call.find("copy");
  const Value* const format = call.find("memory_format");
  return converted(moved(x, sample.as_tensor().device()),
                   other || named || call.find("device") ? wanted : sample.as_tensor().dtype(), copy && copy->as_bool(),
                   memory_format_from_code(format ? unbox(*format, As<std::optional<int64_t>>()) : std::nullopt));
}

template <DType dtype>
Tensor to(const AnyTensor& x, std::optional<int64_t> format) {
  return converted(x, dtype, false, memory_format_from_code(format));
}

Tensor on_cpu(const AnyTensor& z, std::optional<int64_t> format) {
  return converted(moved(z, Device::Cpu), dtype_of(z), false, memory_format_from_code(format));
}

Tensor copy_into(const AnyTensor& target, const Value& given) {
  Tensor source = given.is_tensor() ? given.as_any_tensor() : Tensor();
  if (const auto* z = given.object_as<ComplexNumber>()) {
    source = joined({number(z->re), number(z->im)});
  }
  if (!source) source = number(given.as_scalar());
  if (!is_complex(target)) source = target.dtype() == DType::Bool ? is_nonzero(parts_of(source)) : narrowed(source);
  assign_any(target, source);
  return target;
}

Value nested_lists(const Dims& sizes, size_t axis, const Scalar*& next) {
  if (axis + 1 == sizes.size()) {
    next += 2;
    return complex_number(next[-2].to_double(), next[-1].to_double());
  }
  std::vector<Value> items;
  for (int64_t i = 0; i < sizes[axis]; ++i) items.push_back(nested_lists(sizes, axis + 1, next));
  return Value::list(std::move(items));
}

Value to_list(const AnyTensor& z) {
  const std::vector<Scalar> parts = pairs_of(z).elements();
  const Scalar* next = parts.data();
  return nested_lists(z.sizes(), 0, next);
}

Value item_of(const AnyTensor& z) {
  if (z.numel() != 2) fail("a tensor with {} elements cannot be converted to a scalar", z.numel() / 2);
  return to_list(from_pairs(reshape(z, {2}), domain_of(z)));
}

// Python's complex(a, b), which is a + b * 1j.
Value make_number(const Value& first, const Value& second) {
  const auto parts = [](const Value& given) -> std::pair<double, std::optional<double>> {
    if (given.is_str()) fail_as(kUnsupported, "complex() of a string is not supported");
    const Value value = given.is_complex_tensor() ? item_of(given.as_any_tensor()) : given;
    if (const auto* z = value.object_as<ComplexNumber>()) return {z->re, z->im};
    return {unbox(value, As<double>()), std::nullopt};
  };
  const auto [a, b] = parts(first);
  if (second.is_none()) return complex_number(a, b.value_or(0));
  const auto [c, d] = parts(second);
  return complex_number(d ? a - *d : a, b ? c + *b : c);
}

// Out of training, where it does nothing.
Value dropout(RealCall& call) {
  if (call.find("train")->as_bool()) refuse_complex(call.schema->text);
  return call.arguments[0];
}

DType result_dtype(const Complex& a, const Complex& b) { return complex_type(floating_type(result_type(a.re, b.re))); }

const Operators operators{
    {"complex(Tensor real, Tensor imag) -> Tensor", from_parts, kExactOut},
    {"polar(Tensor abs, Tensor angle) -> Tensor", polar, kExactOut},
    {"view_as_complex(Tensor self) -> Tensor", view_as_complex, kMayAlias},
    {"view_as_real(Tensor self) -> Tensor", view_as_real, kMayAlias | OnComplex::AsItIs},
    {"imag(Tensor self) -> Tensor", imaginary_view, OnComplex::AsItIs},
    {"attribute::imag(Tensor self) -> Tensor", imaginary_view, OnComplex::AsItIs},
    {"assign::real(Tensor self, Operand value) -> NoneType", assign_part<real_view>, kImpure | OnComplex::AsItIs},
    {"assign::imag(Tensor self, Operand value) -> NoneType", assign_part<imaginary_view>, kImpure | OnComplex::AsItIs},
    {"method::cfloat(Tensor self, *, int? memory_format=None) -> Tensor", to<DType::Complex64>, OnComplex::AsItIs},
    {"method::cdouble(Tensor self, *, int? memory_format=None) -> Tensor", to<DType::Complex128>, OnComplex::AsItIs},
    {"Complex(Any real=0, Any imag=None) -> Any", make_number, kNoGradient},
};

const ComplexRules rules{
    {"real", real_view},
    {"conj", +[](const AnyTensor& z) { return conjugate_view(z); }},
    {"conj_physical", +[](const Complex& z) { return conjugate(z); }},
    {"resolve_conj", resolved},
    {"resolve_neg positive", +[](const Value& z) { return z; }},
    {"dropout feature_dropout", dropout},
    {"aten::detach attribute::data prim::data",
     +[](const AnyTensor& z) {
       const Tensor plain = detached(z);
       plain.impl()->domain = domain_of(z);
       return plain;
     }},

    {"to cuda type type_as double float half bfloat16 long int short char byte bool", convert},
    {"cpu", on_cpu},
    {"copy_", copy_into},
    {"item ScalarImplicit", item_of},
    {"tolist", to_list},

    {"attribute::dtype", +[](const AnyTensor& z) { return dtype_of(z); }},
    {"prim::dtype", +[](const AnyTensor& z) { return static_cast<int64_t>(dtype_of(z)); }},
    {"is_complex is_signed", +[] { return true; }},
    {"is_floating_point", +[] { return false; }},
    {"is_conj", +[](const AnyTensor& z) { return domain_of(z) == Domain::Conjugate; }},
    {"element_size itemsize", +[](const AnyTensor& z) { return size_of(dtype_of(z)); }},
    {"nbytes", +[](const AnyTensor& z) { return z.numel() * size_of(z.dtype()); }},
    {"attribute::requires_grad prim::requires_grad", +[](const AnyTensor& z) { return z.requires_grad(); }},
    {"result_type", result_dtype},
};

}  // namespace
}  // namespace rl
