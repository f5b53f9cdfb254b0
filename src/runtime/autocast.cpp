#include "runtime/autocast.h"

#include "graph/primitives.h"
#include "runtime/object.h"

namespace rl {
namespace {

// Each name has a space on both sides.
using Rule = std::pair<Autocasting, std::string_view>;

constexpr Rule kCpuRules[] = {
    {Autocasting::Lower,
     " _convolution addbmm addmm baddbmm bmm conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d "
     "conv_transpose3d convolution linalg_matmul linalg_vecdot linear matmul mm prelu scaled_dot_product_attention "},
    {Autocasting::Full,
     " _lu_with_info adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d binary_cross_entropy "
     "binary_cross_entropy_with_logits cdist cholesky_inverse cholesky_solve cosine_embedding_loss cross_entropy_loss "
     "ctc_loss fake_quantize_per_tensor_affine fft_fft fft_fft2 fft_fftn fft_hfft fft_ifft fft_ifft2 fft_ifftn "
     "fft_ihfft "
     "fft_irfft fft_irfft2 fft_irfftn fft_rfft fft_rfft2 fft_rfftn fractional_max_pool2d fractional_max_pool3d geqrf "
     "grid_sampler grid_sampler_2d grid_sampler_3d hinge_embedding_loss huber_loss inverse kl_div l1_loss "
     "linalg_cholesky "
     "linalg_cholesky_ex linalg_cond linalg_eig linalg_eigh linalg_eigvals linalg_eigvalsh linalg_householder_product "
     "linalg_inv linalg_inv_ex linalg_lstsq linalg_matrix_rank linalg_qr linalg_solve linalg_svd linalg_svdvals "
     "linalg_tensorinv linalg_tensorsolve lu_solve margin_ranking_loss max_pool3d max_unpool2d max_unpool3d mse_loss "
     "multi_margin_loss multilabel_margin_loss nanquantile nll_loss nll_loss2d nll_loss_nd orgqr ormqr pinverse "
     "poisson_nll_loss polar prod quantile reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d "
     "replication_pad3d smooth_l1_loss soft_margin_loss stft svd trace triangular_solve triplet_margin_loss "
     "view_as_complex "},
    {Autocasting::Widest, " cat concat concatenate index_copy stack "},
    {Autocasting::Padding, " pad "},
    {Autocasting::Products, " einsum inner linalg_matrix_power linalg_multi_dot matrix_power tensordot "},
    {Autocasting::Host,
     " bilinear corrcoef cov gru gru_cell lstm lstm_cell rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell "},
};

// These include the operators that PyTorch makes of others which cast, as `square` is made of `pow`.
constexpr Rule kGpuRules[] = {
    {Autocasting::Lower,
     " _convolution addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d "
     "conv_transpose2d conv_transpose3d convolution einsum gru_cell linalg_matmul linalg_multi_dot linalg_vecdot "
     "linear "
     "lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention "},
    {Autocasting::Full,
     " _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d _upsample_nearest_exact2d "
     "_upsample_nearest_exact3d acos arccos arcsin asin binary_cross_entropy_with_logits cdist cosh "
     "cosine_embedding_loss "
     "cosine_similarity cross_entropy_loss cumprod cumsum dist erfinv exp expm1 frobenius_norm group_norm "
     "hinge_embedding_loss huber_loss kl_div l1_loss layer_norm linalg_matrix_norm linalg_norm linalg_vector_norm log "
     "log10 "
     "log1p log2 log_softmax logsumexp margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss "
     "native_layer_norm nll_loss nll_loss2d nll_loss_nd norm nuclear_norm pairwise_distance pdist poisson_nll_loss pow "
     "prod "
     "reciprocal renorm rms_norm rsqrt sinh smooth_l1_loss soft_margin_loss softmax softplus special_erfinv "
     "special_expm1 "
     "special_log1p special_log_softmax special_logsumexp special_softmax square sum tan triplet_margin_loss "
     "upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d "
     "upsample_nearest3d "
     "upsample_trilinear3d "},
    {Autocasting::Widest,
     " addcdiv addcmul arctan2 atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot "},
    {Autocasting::Host,
     " binary_cross_entropy corrcoef cov cumulative_trapezoid gru inner ldexp linalg_matrix_power lstm matrix_power "
     "mvlgamma rnn_relu rnn_tanh special_multigammaln sum_to_size trace trapezoid trapz "},
};

std::atomic<bool> widens_rms_norm = true;
thread_local bool casts_products = false;

Autocasting rule_among(std::span<const Rule> rules, std::string_view spaced_name) {
  const auto rule = std::ranges::find_if(
      rules, [&](const Rule& each) { return each.second.find(spaced_name) != std::string_view::npos; });
  return rule == rules.end() ? Autocasting::None : rule->first;
}

bool is_on_gpu(const Value& value) {
  if (value.is_sequence()) {
    return std::ranges::any_of(value.items(), [](const Value& item) { return !item.is_sequence() && is_on_gpu(item); });
  }
  return value.is_tensor() && is_gpu(value.as_any_tensor().device());
}

bool is_any_on_gpu(std::span<const Value* const> arguments) {
  return std::ranges::any_of(arguments, [](const Value* value) { return is_on_gpu(*value); });
}

bool is_eligible(const Value& value) {
  if (!value.is_tensor()) return false;
  const Tensor x = value.as_any_tensor();
  return x.impl()->domain == Domain::Real && compute_type(x.dtype()) == DType::Float32;
}

bool holds(const Value& value, DType dtype) {
  if (value.is_sequence()) {
    return std::ranges::any_of(value.items(),
                               [&](const Value& item) { return is_eligible(item) && holds(item, dtype); });
  }
  return is_eligible(value) && value.as_tensor().dtype() == dtype;
}

Value cast_to(const Value& value, DType dtype) {
  if (!value.is_sequence()) return is_eligible(value) ? Value(cast(value.as_tensor(), dtype)) : value;
  if (std::ranges::none_of(value.items(), is_eligible)) return value;
  std::vector<Value> items;
  for (const Value& item : value.items()) items.push_back(is_eligible(item) ? cast_to(item, dtype) : item);
  return Value::tuple(std::move(items));
}

}  // namespace

AutocastRules AutocastRules::of(std::string_view op, std::string_view schema) {
  const size_t colons = op.find("::");
  const std::string_view package = op.substr(0, colons);
  if (package != "aten" && package != "method" && package != "function" && !package.starts_with("script")) return {};
  // In `1 / x`, PyTorch takes the reciprocal.
  if (schema.starts_with("div(Scalar self, Tensor other) ")) return {.on_gpu = Autocasting::Full};
  const std::string name = format(" {} ", op.substr(colons + 2));
  return {rule_among(kCpuRules, name), rule_among(kGpuRules, name)};
}

Autocasting AutocastRules::in_force(std::span<const Value* const> arguments) const {
  const auto& [cpu, gpu] = Recorder::current().mode.autocast;
  if (is_any_on_gpu(arguments)) return gpu.is_enabled ? on_gpu : Autocasting::None;
  return cpu.is_enabled ? on_cpu : Autocasting::None;
}

std::vector<Value> autocast_arguments(Autocasting rule, std::string_view op, std::span<const Value* const> arguments) {
  const Autocasts& modes = Recorder::current().mode.autocast;
  const DType lower = (is_any_on_gpu(arguments) ? modes.gpu : modes.cpu).dtype;
  const auto any_is = [&](DType dtype) {
    return std::ranges::any_of(arguments, [&](const Value* value) { return holds(*value, dtype); });
  };
  if (rule == Autocasting::Host && (any_is(DType::Float32) || any_is(DType::BFloat16) || any_is(DType::Float16))) {
    fail_as(kUnsupported, "{} under autocast is not supported", op);
  }
  std::optional<DType> wanted;
  if (rule == Autocasting::Lower) wanted = lower;
  if (rule == Autocasting::Full || (rule == Autocasting::Widest && any_is(DType::Float32))) wanted = DType::Float32;
  if (op.ends_with("::rms_norm") && !widens_rms_norm) wanted.reset();
  if (rule == Autocasting::Padding) {
    const std::string& mode = arguments[2]->as_str();
    if (mode == "replicate" || (mode == "reflect" && arguments[1]->items().size() < 6)) wanted = DType::Float32;
  }
  std::vector<Value> values;
  for (const Value* value : arguments) values.push_back(wanted ? cast_to(*value, *wanted) : *value);
  return values;
}

void set_autocast_widens_rms_norm(bool widens) { widens_rms_norm = widens; }

Tensor autocast_factor(const Tensor& x) {
  return casts_products && is_eligible(x) ? cast(x, Recorder::current().mode.autocast.cpu.dtype) : x;
}

AutocastScope::AutocastScope(Autocasting rule) : AutocastScope(Recorder::current().mode.autocast) {
  Autocasts& modes = Recorder::current().mode.autocast;
  modes.cpu.is_enabled = modes.gpu.is_enabled = false;
  casts_products = rule == Autocasting::Products;
}

AutocastScope::AutocastScope(Autocasts mode)
    : outer_(std::exchange(Recorder::current().mode.autocast, mode)),
      casts_products_outside_(std::exchange(casts_products, false)) {}

AutocastScope::~AutocastScope() {
  Recorder::current().mode.autocast = outer_;
  casts_products = casts_products_outside_;
}

}  // namespace rl
