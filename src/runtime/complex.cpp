#include "runtime/complex.h"

#include <map>

#include "graph/math.h"
#include "graph/views.h"
#include "runtime/complex_number.h"
#include "runtime/quantized.h"

namespace rl {
namespace {

struct Rules {
  std::map<OnComplex, ComplexRule> by_kind;
  std::map<std::string, ComplexRule, std::less<>> formulas;
};

Rules& rules() {
  static auto& all = *new Rules;
  return all;
}

// Sets the domain in place, so `pairs` must not be shared yet.
Tensor marked(const Tensor& pairs, Domain domain) {
  if (pairs.dtype() != DType::Float32 && pairs.dtype() != DType::Float64) {
    fail_as(kUnsupported, "complex tensors with parts of dtype {} are not supported", pairs.dtype());
  }
  // An axis of size 1, or of an empty tensor, may have an odd stride. Round it up so that outline_of can halve it.
  Dims& strides = pairs.impl()->map.strides;
  for (int64_t& stride : strides) stride += stride % 2;
  strides.back() = 1;
  pairs.impl()->domain = domain;
  return pairs;
}

bool holds_complex(const Value& value, size_t depth = 0) {
  if (!value.is_sequence()) return value.is_complex_tensor() || is_complex_number(value);
  if (depth > kMaxRank) fail_as(kValueError, "the data has too many dimensions");
  return std::ranges::any_of(value.items(), [&](const Value& item) { return holds_complex(item, depth + 1); });
}

}  // namespace

DType dtype_of(const Tensor& x) {
  return is_quantized(x) ? quantizer_of(x).dtype : is_complex(x) ? complex_type(x.dtype()) : x.dtype();
}

Tensor outline_of(const Tensor& x) {
  if (!is_complex(x)) return x;
  IndexMap map{x.strides().slice(0, x.rank() - 1), x.offset() / 2};
  for (int64_t& stride : map.strides) stride /= 2;
  return {x.impl()->storage, x.sizes().slice(0, x.rank() - 1), std::move(map)};
}

bool lie_as_complex(const Tensor& pairs) {
  if (pairs.numel() == 0) return true;
  for (int64_t axis = 0; axis + 1 < pairs.rank(); ++axis) {
    if (pairs.sizes()[axis] > 1 && pairs.strides()[axis] % 2 != 0) return false;
  }
  return pairs.strides().back() == 1 && pairs.offset() % 2 == 0;
}

Tensor from_pairs(const Tensor& pairs, Domain domain) {
  if (!pairs || domain == Domain::Real) return pairs;
  return marked(lie_as_complex(pairs) ? alias(pairs) : contiguous_copy(pairs), domain);
}

Tensor pairs_of(const Tensor& z, Domain domain) {
  if (!z) return z;
  if (is_complex(z) != (domain != Domain::Real)) {
    fail("expected a {} tensor, but got one of dtype {}", std::string_view(is_complex(z) ? "real" : "complex"),
         dtype_of(z));
  }
  if (domain_of(z) == domain) return is_complex(z) ? alias(z) : z;
  return z * cast(1 - iota(2) * 2, z.dtype());
}

Tensor with_outline(const Tensor& whole, const Dims& sizes, const IndexMap& map) {
  Dims shape = sizes;
  Dims strides = map.strides;
  for (int64_t& stride : strides) {
    if (__builtin_mul_overflow(stride, 2, &stride)) stride = 2;  // such a stride is never used
  }
  shape.push_back(2);
  strides.push_back(1);
  return marked(as_strided(whole, shape, strides, 2 * map.offset), domain_of(whole));
}

Complex parts_of(const Tensor& x) {
  if (!is_complex(x)) return {x};
  const Tensor second = select(x, -1, 1);
  return {select(x, -1, 0), domain_of(x) == Domain::Conjugate ? -second : second};
}

Tensor imaginary(const Complex& z) {
  if (z.im) return z.im;
  return z.re.is_number() ? number(0) : expand(full({}, 0, z.re.dtype()), z.re.sizes());
}

Tensor joined(const Complex& z) {
  const Dims shape = z.im ? broadcast_shapes(z.re.sizes(), z.im.sizes()) : z.re.sizes();
  const Tensor model = z.re.sizes() == shape ? z.re : z.im;
  Dims order = all_axes(shape.size());
  if (model.sizes() == shape && !model.is_contiguous()) order = axes_by_stride(shape, clone(model).strides());
  const DType dtype = floating_type(z.re.dtype());
  const auto column = [&](const Tensor& part) {
    return unsqueeze(permute(expand(cast(part, dtype), shape), order), -1);
  };
  const Tensor pairs = concat(std::initializer_list<Tensor>{column(z.re), column(imaginary(z))}, -1);
  if (std::ranges::is_sorted(order)) return marked(pairs, Domain::Complex);
  order.push_back(std::ssize(shape));
  return marked(permute(pairs, inverse_permutation(order)), Domain::Complex);
}

void assign_any(const Tensor& target, const Tensor& source) {
  if (!is_complex(target)) return assign(target, parts_of(source).re);
  const Dims wanted = outline_of(target).sizes();
  const Dims given = outline_of(source).sizes();
  if (broadcast_shapes(wanted, given) != wanted) {
    fail("a value of shape {} cannot be written to a tensor of shape {}", given, wanted);
  }
  assign(target, pairs_of(is_complex(source) ? source : joined({cast(source, target.dtype())}), domain_of(target)));
}

Value* RealCall::find(std::string_view name) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (schema->arguments[i].name == name) return &arguments[i];
  }
  return nullptr;
}

Value RealCall::run(const Implementation& other) {
  if (other.arity > arguments.size()) refuse_complex(schema->text);
  std::vector<const Value*> slots;
  for (const Value& argument : arguments) slots.push_back(&argument);
  return other.invoke(other.function, slots.data(), rest);
}

void register_complex_rule(OnComplex kind, ComplexRule rule) { rules().by_kind.emplace(kind, std::move(rule)); }

void register_complex_formula(std::string_view name, ComplexRule formula) {
  ensure(rules().formulas.emplace(name, std::move(formula)).second, "an operator has one formula for complex values");
}

const ComplexRule* find_complex_rule(std::string_view schema, OnComplex kind) {
  if (kind != OnComplex::Formula) return &rules().by_kind.at(kind);
  const auto& formulas = rules().formulas;
  const std::string name = schema_name(schema);
  auto found = formulas.find(name);
  if (found == formulas.end()) found = formulas.find(name.substr(name.find("::") + 2));
  return found == formulas.end() ? nullptr : &found->second;
}

void refuse_complex(std::string_view schema) {
  fail_as(kUnsupported, "{} is not supported for complex values", schema_name(schema));
}

bool is_complex_argument(const Type& type, const Value& value) {
  if (value.identity()) return holds_complex(value);
  // In an archive, a dtype is an int.
  const Type& wanted = type.kind == Type::Kind::Union ? type.items[0] : type;
  return wanted.kind == Type::Kind::DType && !value.is_none() && is_complex(value.as_any_dtype());
}

}  // namespace rl
