// What a tensor tells about itself, and its elements as Python values.
#include <cmath>

#include "ops/define.h"
#include "ops/python/python.h"
#include "ops/tensor/memory_format.h"
#include "runtime/protocol.h"
#include "runtime/typed_number.h"

namespace rl {
namespace {

constexpr Traits kQuery = kTotal | kNoGradient;

Value shape_of(const Tensor& x) { return torch_size({x.sizes().begin(), x.sizes().end()}); }
Value rank_of(const Tensor& x) { return x.rank(); }
Value count_of(const Tensor& x) { return x.numel(); }
Value place_of(const Tensor& x) { return x.device(); }
Value is_on_cpu(const Tensor& x) { return !is_gpu(x.device()); }
Value is_on_gpu(const Tensor& x) { return is_gpu(x.device()); }
Value strided_layout(const Tensor& /*x*/) { return 0; }
Value requires_grad(const Tensor& x) { return x.requires_grad(); }

// Every tensor here is dense.
template <bool answer>
Value always(const Tensor& /*x*/) {
  return answer;
}

Value length_of(const Tensor& x) {
  if (x.rank() == 0) fail_as(kTypeError, "len() of a 0-d tensor");
  return x.sizes()[0];
}

Value stride_of(const Tensor& x, int64_t axis) {
  if (x.rank() == 0) fail_as(kIndexError, "stride {} was asked of a tensor that has no dimensions", axis);
  return x.strides()[wrap_axis(axis, x.rank())];
}

Value item_of(const Tensor& x) { return x.item(); }

Scalar only_element(const Tensor& x) {
  if (x.numel() != 1) fail_as(kValueError, "a tensor with {} elements cannot be converted to a number", x.numel());
  return x.item();
}

Value to_int(const Tensor& x) {
  const Scalar value = only_element(x);
  return value.is_floating() ? checked_int(value.to_double()) : value.to_int();
}

Value to_float(const Tensor& x) { return only_element(x).to_double(); }

Value nested_lists(const Dims& sizes, size_t axis, const Scalar*& next) {
  if (axis == sizes.size()) return *next++;
  std::vector<Value> items;
  items.reserve(sizes[axis]);
  for (int64_t i = 0; i < sizes[axis]; ++i) items.push_back(nested_lists(sizes, axis + 1, next));
  return Value::list(std::move(items));
}

Value to_list(const Tensor& x) {
  const std::vector<Scalar> elements = x.elements();
  const Scalar* next = elements.data();
  return nested_lists(x.sizes(), 0, next);
}

const Operators operators{
    {"size(Tensor self) -> (int...)", shape_of, kQuery | OnComplex::Metadata},
    {"size(Tensor self, int dim) -> int", +[](const Tensor& x, int64_t axis) -> Value { return x.size(axis); },
     kNoGradient | OnComplex::Metadata},
    {"size(Tensor self, NoneType dim) -> (int...)", shape_of, kQuery | OnComplex::Metadata},
    {"stride(Tensor self) -> (int...)", +[](const Tensor& x) { return box(x.strides()); },
     kQuery | OnComplex::Metadata},
    {"stride(Tensor self, int dim) -> int", stride_of, kNoGradient | OnComplex::Metadata},
    {"dim(Tensor self) -> int", rank_of, kQuery | OnComplex::Metadata},
    {"ndimension(Tensor self) -> int", rank_of, kQuery | OnComplex::Metadata},
    {"numel(Tensor self) -> int", count_of, kQuery | OnComplex::Metadata},
    {"nelement(Tensor self) -> int", count_of, kQuery | OnComplex::Metadata},
    {"len(Tensor self) -> int", length_of, kNoGradient | OnComplex::Metadata},
    {"element_size(Tensor self) -> int", +[](const Tensor& x) -> Value { return size_of(x.dtype()); }, kQuery},
    {"is_floating_point(Tensor self) -> bool", +[](const Tensor& x) -> Value { return is_floating(x.dtype()); },
     kQuery},
    {"is_complex(Tensor self) -> bool", always<false>, kQuery},
    {"is_contiguous(Tensor self, int memory_format=0) -> bool",
     +[](const Tensor& x, int64_t code) -> Value { return has_format(x, memory_format_from_code(code)); },
     kNoGradient | OnComplex::Metadata},

    {"attribute::shape(Tensor self) -> (int...)", shape_of, kQuery | OnComplex::Metadata},
    {"attribute::ndim(Tensor self) -> int", rank_of, kQuery | OnComplex::Metadata},
    {"attribute::dtype(Tensor self) -> ScalarType", +[](const Tensor& x) -> Value { return x.dtype(); }, kQuery},
    {"attribute::device(Tensor self) -> Device", place_of, kQuery | OnComplex::Metadata},
    {"attribute::layout(Tensor self) -> int", +[](const Tensor& /*x*/) { return *torch_constant("strided"); },
     kQuery | OnComplex::Metadata},
    {"attribute::requires_grad(Tensor self) -> bool", requires_grad, kQuery},
    {"attribute::is_cpu(Tensor self) -> bool", is_on_cpu, kQuery | OnComplex::Metadata},
    {"attribute::is_cuda(Tensor self) -> bool", is_on_gpu, kQuery | OnComplex::Metadata},
    {"attribute::is_meta(Tensor self) -> bool", always<false>, kQuery | OnComplex::Metadata},
    {"attribute::is_nested(Tensor self) -> bool", always<false>, kQuery | OnComplex::Metadata},
    {"attribute::is_sparse(Tensor self) -> bool", always<false>, kQuery | OnComplex::Metadata},
    {"attribute::is_sparse_csr(Tensor self) -> bool", always<false>, kQuery | OnComplex::Metadata},
    {"attribute::is_quantized(Tensor self) -> bool", always<false>, kQuery | OnComplex::Metadata},

    // How archives spell the attributes.
    {"prim::shape(Tensor self) -> int[]", +[](const Tensor& x) { return box(x.sizes()); },
     kQuery | OnComplex::Metadata},
    {"prim::dtype(Tensor a) -> int", +[](const Tensor& x) -> Value { return static_cast<int64_t>(x.dtype()); }, kQuery},
    {"prim::device(Tensor a) -> Device", place_of, kQuery | OnComplex::Metadata},
    {"prim::layout(Tensor a) -> int", strided_layout, kQuery | OnComplex::Metadata},
    {"prim::requires_grad(Tensor a) -> bool", requires_grad, kQuery},
    {"prim::is_cpu(Tensor a) -> bool", is_on_cpu, kQuery | OnComplex::Metadata},
    {"prim::is_cuda(Tensor a) -> bool", is_on_gpu, kQuery | OnComplex::Metadata},
    {"prim::is_meta(Tensor a) -> bool", always<false>, kQuery | OnComplex::Metadata},
    {"prim::is_nested(Tensor a) -> bool", always<false>, kQuery | OnComplex::Metadata},
    {"prim::is_sparse(Tensor a) -> bool", always<false>, kQuery | OnComplex::Metadata},
    {"prim::is_sparse_csr(Tensor a) -> bool", always<false>, kQuery | OnComplex::Metadata},
    {"prim::is_quantized(Tensor a) -> bool", always<false>, kQuery | OnComplex::Metadata},

    {"item(Tensor self) -> Scalar", item_of, kNoGradient},
    {"tolist(Tensor self) -> Any", to_list, kNoGradient},
    {"Int(Tensor a) -> int", to_int, kNoGradient},
    {"Float(Tensor a) -> float", to_float, kNoGradient},
    {"Bool(Tensor a) -> bool", +[](const Tensor& x) -> Value { return truth(x); }, kNoGradient | OnComplex::Nonzero},
    {"IntImplicit(Tensor a) -> int", to_int, kNoGradient},
    {"FloatImplicit(Tensor a) -> float", to_float, kNoGradient},
    {"ScalarImplicit(Tensor a) -> Scalar", item_of, kNoGradient},

    {"is_nonzero(Tensor self) -> bool", +[](const Tensor& x) -> Value { return truth(x); },
     kNoGradient | OnComplex::Nonzero},
    {"is_same_size(Tensor self, Tensor other) -> bool",
     +[](const Tensor& a, const Tensor& b) { return a.sizes() == b.sizes(); },
     kQuery | OnComplex::Metadata | kAnyDevices},
    {"is_signed(Tensor self) -> bool",
     +[](const Tensor& x) { return x.dtype() != DType::UInt8 && x.dtype() != DType::Bool; }, kQuery},
    {"is_conj(Tensor self) -> bool", always<false>, kQuery},
    {"is_neg(Tensor self) -> bool", always<false>, kQuery | OnComplex::Metadata},
    {"get_device(Tensor self) -> int", +[](const Tensor& x) { return index_of(x.device()); },
     kQuery | OnComplex::Metadata},
    {"attribute::itemsize(Tensor self) -> int", +[](const Tensor& x) { return size_of(x.dtype()); }, kQuery},
    {"attribute::nbytes(Tensor self) -> int", +[](const Tensor& x) { return x.numel() * size_of(x.dtype()); }, kQuery},
    {"attribute::is_mps(Tensor self) -> bool", always<false>, kQuery | OnComplex::Metadata},
    {"prim::is_mps(Tensor a) -> bool", always<false>, kQuery | OnComplex::Metadata},
    {"attribute::is_xpu(Tensor self) -> bool", always<false>, kQuery | OnComplex::Metadata},
    {"prim::is_xpu(Tensor a) -> bool", always<false>, kQuery | OnComplex::Metadata},
    {"attribute::is_mkldnn(Tensor self) -> bool", always<false>, kQuery | OnComplex::Metadata},
    {"prim::is_mkldnn(Tensor a) -> bool", always<false>, kQuery | OnComplex::Metadata},
};

}  // namespace
}  // namespace rl
