// Operators that only the graphs of torch.export and torch.compile have: questions about sizes, assertions, and the
// inner forms of public operators.
#include "ops/python/python.h"
#include "runtime/complex.h"
#include "runtime/script_versions.h"

namespace rl {
namespace {

constexpr Traits kAsksSizes = kNoGradient | OnComplex::AsItIs;
constexpr Traits kDraws = kImpure | kRepeatable | kNoGradient;
constexpr Traits kAsserts = kImpure | kRepeatable | kNoGradient | OnComplex::AsItIs;

// For an operator that is registered for archives alone, or that takes keywords.
Value call_inner_form(std::string_view name, std::vector<Value> values, std::vector<Symbol> keywords = {}) {
  return find_operator(name, {.archive_version = kOwnScriptVersion}).call({values, keywords});
}

Value copy_of(const Value& x) { return call_operator("aten::clone", {x}); }

void assert_scalar(const Value& condition, const std::string& message) {
  if (!truth(condition)) fail("{}", message);
}

void assert_in_range(int64_t size, std::optional<int64_t> least, std::optional<int64_t> most) {
  if (least && size < *least) fail("a size that depends on data is {}, but must be at least {}", size, *least);
  if (most && size > *most) fail("a size that depends on data is {}, but must be at most {}", size, *most);
}

void assert_metadata(const Value& value, const std::optional<Dims>& sizes, const std::optional<Dims>& strides,
                     const Value& dtype, std::optional<Device> device, std::optional<int64_t> layout) {
  const Tensor x = value.as_stored_tensor();
  const Tensor outline = outline_of(x);
  if (sizes && *sizes != outline.sizes()) fail("expected a tensor of sizes {}, not {}", *sizes, outline.sizes());
  if (strides && *strides != outline.strides()) {
    fail("expected a tensor of strides {}, not {}", *strides, outline.strides());
  }
  if (!dtype.is_none() && dtype.as_any_dtype() != dtype_of(x)) {
    fail("expected a tensor of dtype {}, not {}", dtype.as_any_dtype(), dtype_of(x));
  }
  if (device && without_index(*device) != without_index(x.device())) {
    fail("expected a tensor on {}, not on {}", *device, x.device());
  }
  if (layout.value_or(0) != 0) fail("expected a tensor that is not strided");
}

// It gives the new running statistics, and leaves the old ones as they are.
Value functional_batch_norm(const Value& x, const Value& weight, const Value& bias, const Value& mean,
                            const Value& variance, bool training, double momentum, double eps) {
  const Value new_mean = copy_of(mean);
  const Value new_variance = copy_of(variance);
  const Value found =
      call_inner_form("aten::native_batch_norm", {x, weight, bias, new_mean, new_variance, training, momentum, eps});
  return Value::tuple({found.items()[0], found.items()[1], found.items()[2], new_mean, new_variance});
}

// The code says what the result is divided by: nothing, the root of the length, or the length.
Value fourier_norm(int64_t code, bool is_forward) {
  if (code < 0 || code > 2) fail("{} is not a normalization of a Fourier transform", code);
  return code == 1 ? "ortho" : (code == 0) == is_forward ? "backward" : "forward";
}

Value complex_to_real(const Value& x, const Value& axes, int64_t code, int64_t last_size) {
  std::vector<Value> sizes(axes.items().size(), -1);
  if (!sizes.empty()) sizes.back() = last_size;
  return call_operator("aten::fft_irfftn", {x, Value::list(std::move(sizes)), axes, fourier_norm(code, false)});
}

Value empty_permuted(const Dims& sizes, const Dims& order, const Value& dtype, const Value& /*layout*/,
                     const Value& device) {
  if (order.size() != sizes.size()) fail("empty_permuted: the layout {} does not go with the sizes {}", order, sizes);
  std::vector<Value> stored;
  std::vector<Value> back(order.size(), 0);
  for (const int64_t axis : order) {
    const int64_t place = wrap_axis(axis, std::ssize(sizes));
    back[place] = stored.size();
    stored.emplace_back(sizes[place]);
  }
  const Value made = call_inner_form("aten::empty", {Value::list(std::move(stored)), dtype, device},
                                     {Symbol("dtype"), Symbol("device")});
  return call_operator("aten::permute", {made, Value::list(std::move(back))});
}

Value bags(const Value& weight, const Value& indices, const Value& offsets, const Value& scales, const Value& mode,
           const Value& is_sparse, const Value& factors, const Value& has_last, int64_t padding) {
  return call_operator("aten::embedding_bag", {weight, indices, offsets, scales, mode, is_sparse, factors, has_last,
                                               padding < 0 ? Value() : Value(padding)});
}

// The vectors are empty unless they are asked for.
Value inner_svd(const Value& a, bool is_full, bool has_vectors) {
  if (has_vectors) return call_operator("aten::linalg_svd", {a, is_full});
  const Value none = call_operator("aten::new_zeros", {a, 0});
  return Value::tuple({none, call_operator("aten::linalg_svdvals", {a}), none});
}

Value inner_eigh(const Value& a, const Value& triangle, bool has_vectors) {
  if (has_vectors) return call_operator("aten::linalg_eigh", {a, triangle});
  return Value::tuple(
      {call_operator("aten::linalg_eigvalsh", {a, triangle}), call_operator("aten::new_zeros", {a, 0})});
}

Value factors_of(const Value& a) {
  return call_operator("aten::linalg_lu_factor_ex", {call_operator("aten::detach", {a})});
}

Value inner_det(const Value& a) {
  const Value factors = factors_of(a);
  return Value::tuple({call_operator("aten::linalg_det", {a}), factors.items()[0], factors.items()[1]});
}

Value inner_slogdet(const Value& a) {
  const Value factors = factors_of(a);
  const Value found = call_operator("aten::linalg_slogdet", {a});
  return Value::tuple({found.items()[0], found.items()[1], factors.items()[0], factors.items()[1]});
}

Value inner_solve(const Value& a, const Value& b, bool is_left, bool checks) {
  const Value factors = factors_of(a);
  const Value found =
      call_inner_form("aten::linalg_solve_ex", {a, b, is_left, checks}, {Symbol("left"), Symbol("check_errors")});
  return Value::tuple({found.items()[0], factors.items()[0], factors.items()[1], found.items()[1]});
}

void check_linalg_errors(const Value& codes, const std::string& name) {
  const Value succeeded = call_operator("aten::all", {call_operator("aten::eq", {codes, 0})});
  call_operator("aten::_assert_async", {succeeded, name + ": a matrix is singular, or cannot be factorized"});
}

Value drawn_like(std::string_view op, const Value& x, std::vector<Value> arguments) {
  arguments.insert(arguments.begin(), call_operator("aten::empty_like", {x}));
  return call_operator(op, std::move(arguments));
}

// A product of three tensors, each with new axes, summed over some.
Value trilinear(const Value& a, const Value& b, const Value& c, const Dims& a_axes, const Dims& b_axes,
                const Dims& c_axes, const Dims& summed) {
  const int64_t rank = a.as_tensor().rank() + std::ssize(a_axes);
  if (rank > 26) fail_as(kUnsupported, "_trilinear of more than 26 dimensions is not supported");
  const auto letters_but = [&](const Dims& axes) {
    std::string letters;
    for (int64_t axis = 0; axis < rank; ++axis) {
      if (!axes.contains(axis) && !axes.contains(axis - rank)) letters += static_cast<char>('a' + axis);
    }
    return letters;
  };
  const std::string equation =
      format("{},{},{}->{}", letters_but(a_axes), letters_but(b_axes), letters_but(c_axes), letters_but(summed));
  return call_operator("aten::einsum", {equation, Value::list({a, b, c})});
}

#define RL_BAGS                                                                                                    \
  "(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, int mode=0, bool sparse=False, " \
  "Tensor? per_sample_weights=None, bool include_last_offset=False, int padding_idx=-1) "                          \
  "-> (Tensor, Tensor, Tensor, Tensor)"

const Operators operators{
    {"sym_size(Tensor self, int dim) -> int",
     +[](const Value& x, const Value& axis) { return call_operator("aten::size", {x, axis}); }, kAsksSizes},
    {"sym_size(Tensor self) -> int[]", +[](const Value& x) { return call_operator("aten::size", {x}); }, kAsksSizes},
    {"sym_stride(Tensor self, int dim) -> int",
     +[](const Value& x, const Value& axis) { return call_operator("aten::stride", {x, axis}); }, kAsksSizes},
    {"sym_stride(Tensor self) -> int[]", +[](const Value& x) { return call_operator("aten::stride", {x}); },
     kAsksSizes},
    {"sym_numel(Tensor self) -> int", +[](const Value& x) { return call_operator("aten::numel", {x}); }, kAsksSizes},
    {"sym_storage_offset(Tensor self) -> int",
     +[](const Value& x) { return call_operator("aten::storage_offset", {x}); }, kAsksSizes},
    {"sym_is_contiguous(Tensor self, int memory_format=0) -> bool",
     +[](const Value& x, const Value& format) { return call_operator("aten::is_contiguous", {x, format}); },
     kAsksSizes},

    {"_assert_scalar(Scalar self, str assert_msg) -> NoneType", assert_scalar, kAsserts},
    {"sym_constrain_range(int size, *, int? min=None, int? max=None) -> NoneType", assert_in_range, kAsserts},
    {"sym_constrain_range_for_size(int size, *, int? min=None, int? max=None) -> NoneType",
     +[](int64_t size, std::optional<int64_t> least, std::optional<int64_t> most) {
       assert_in_range(size, least.value_or(0), most);
     },
     kAsserts},
    {"_assert_tensor_metadata(Tensor a, int[]? size=None, int[]? stride=None, ScalarType? dtype=None, *, "
     "Device? device=None, int? layout=None) -> NoneType",
     assert_metadata, kAsserts | kAnyDevices},
    {"_linalg_check_errors(Tensor info, str api_name, *, bool is_matrix) -> NoneType", check_linalg_errors, kAsserts},

    {"_native_batch_norm_legit_functional(Tensor input, Tensor? weight, Tensor? bias, Tensor running_mean, "
     "Tensor running_var, bool training, float momentum, float eps) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
     functional_batch_norm},
    {"_prelu_kernel(Tensor self, Tensor weight) -> Tensor",
     +[](const Value& x, const Value& weight) {
       return call_operator("aten::where",
                            {call_operator("aten::gt", {x, 0}), x, call_operator("aten::mul", {x, weight})});
     }},
    {"_trilinear(Tensor i1, Tensor i2, Tensor i3, int[] expand1, int[] expand2, int[] expand3, int[] sumdim, "
     "int unroll_dim=1) -> Tensor",
     trilinear},
    {"script::uniform(Tensor self, float from=0.0, float to=1.0) -> Tensor",
     +[](const Value& x, const Value& from, const Value& to) { return drawn_like("aten::uniform_", x, {from, to}); },
     kDraws},
    {"script::normal_functional(Tensor self, float mean=0.0, float std=1.0) -> Tensor",
     +[](const Value& x, const Value& mean, const Value& deviation) {
       return drawn_like("aten::normal_", x, {mean, deviation});
     },
     kDraws},
    {"script::exponential(Tensor self, float lambd=1.0) -> Tensor",
     +[](const Value& x, const Value& rate) { return drawn_like("aten::exponential_", x, {rate}); }, kDraws},
    {"_embedding_bag" RL_BAGS, bags},
    {"_embedding_bag_forward_only" RL_BAGS, bags},
    {"_cdist_forward(Tensor x1, Tensor x2, float p, int? compute_mode) -> Tensor",
     +[](const Value& a, const Value& b, const Value& order, const Value& mode) {
       return call_operator("aten::cdist", {a, b, order, mode});
     }},
    {"_pdist_forward(Tensor self, float p=2.0) -> Tensor",
     +[](const Value& x, const Value& order) { return call_operator("aten::pdist", {x, order}); }},
    {"_conj(Tensor self) -> Tensor", +[](const Value& x) { return call_operator("aten::conj", {x}); },
     kMayAlias | OnComplex::AsItIs},
    {"_conj_physical(Tensor self) -> Tensor", +[](const Value& x) { return call_operator("aten::conj_physical", {x}); },
     OnComplex::AsItIs},
    {"script::embedding_renorm(Tensor self, Tensor indices, float max_norm, float norm_type) -> Tensor",
     +[](const Value& weight, const Value& indices, const Value& limit, const Value& order) {
       const Value copy = copy_of(call_operator("aten::detach", {weight}));
       call_operator("aten::embedding_renorm_", {copy, indices, limit, order});
       return copy;
     },
     kNoGradient},
    // A graph that has this only reads the result, so it need not be a view.
    {"script::_neg_view(Tensor self) -> Tensor", +[](const Value& x) { return call_operator("aten::neg", {x}); },
     OnComplex::AsItIs},
    {"empty_permuted(int[] size, int[] physical_layout, *, ScalarType? dtype=None, int? layout=None, "
     "Device? device=None, bool? pin_memory=None) -> Tensor",
     empty_permuted, OnComplex::AsItIs},

    {"_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided) -> Tensor",
     +[](const Value& x, const Value& axes, int64_t code, bool is_half) {
       return call_operator(is_half ? "aten::fft_rfftn" : "aten::fft_fftn", {x, {}, axes, fourier_norm(code, true)});
     }},
    {"_fft_c2c(Tensor self, int[] dim, int normalization, bool forward) -> Tensor",
     +[](const Value& x, const Value& axes, int64_t code, bool is_forward) {
       return call_operator(is_forward ? "aten::fft_fftn" : "aten::fft_ifftn",
                            {x, {}, axes, fourier_norm(code, is_forward)});
     },
     OnComplex::AsItIs},
    {"_fft_c2r(Tensor self, int[] dim, int normalization, int last_dim_size) -> Tensor", complex_to_real,
     OnComplex::AsItIs},
    {"_linalg_svd(Tensor A, bool full_matrices=False, bool compute_uv=True, *, str? driver=None) "
     "-> (Tensor, Tensor, Tensor)",
     inner_svd},
    {"_linalg_eigh(Tensor A, str UPLO='L', bool compute_v=True) -> (Tensor, Tensor)", inner_eigh},
    {"_linalg_det(Tensor A) -> (Tensor, Tensor, Tensor)", inner_det},
    {"_linalg_slogdet(Tensor A) -> (Tensor, Tensor, Tensor, Tensor)", inner_slogdet},
    {"_linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False) "
     "-> (Tensor, Tensor, Tensor, Tensor)",
     inner_solve},
};

}  // namespace
}  // namespace rl
