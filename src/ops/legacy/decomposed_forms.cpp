// What torch.export breaks operators into. An archive has these if it was traced from an exported program.
#include "ops/nn/layers.h"
#include "ops/python/python.h"
#include "ops/tensor/moments.h"

namespace rl {
namespace {

// A normalized tensor, with the mean and the reciprocal deviation of each of the rows that it was normalized in.
// In PyTorch, only those of a group norm pass gradients on.
Value with_statistics(const Value& result, const Tensor& rows, double eps, const Dims& sizes, bool is_wide = false) {
  const Moments moments(widened(rows), {1});
  const auto shaped = [&](const Tensor& statistic) {
    return reshape(is_wide ? statistic : cast(statistic, rows.dtype()), sizes);
  };
  return Value::tuple({result, shaped(moments.mean), shaped(moments.inverse_deviation(eps))});
}

Tensor as_rows(const Tensor& x, int64_t count) { return reshape(x, {count, count == 0 ? 0 : x.numel() / count}); }

Value native_layer_norm(const Tensor& x, const Dims& shape, const Tensor& weight, const Tensor& bias, double eps) {
  const Tensor result = layer_norm(x, shape, weight, bias, eps);
  Dims sizes = x.sizes();
  std::fill(sizes.end() - std::ssize(shape), sizes.end(), 1);
  return with_statistics(result, as_rows(detached(x), check_shape(sizes)), eps, sizes, is_gpu(x.device()));
}

Value native_group_norm(const Tensor& x, const Value& weight, const Value& bias, int64_t /*batch*/,
                        int64_t /*channels*/, int64_t /*area*/, int64_t groups, double eps) {
  const Value result = call_operator("aten::group_norm", {x, groups, weight, bias, eps});
  return with_statistics(result, as_rows(x, x.size(0) * groups), eps, {x.size(0), groups});
}

Value native_batch_norm(const Tensor& x, const Value& weight, const Value& bias, const Value& mean,
                        const Value& variance, bool training, double momentum, double eps) {
  const Value result =
      call_operator("aten::batch_norm", {x, weight, bias, mean, variance, training, momentum, eps, false});
  if (training) {
    return with_statistics(result, as_rows(transpose(detached(x), 0, 1), x.size(1)), eps, {x.size(1)},
                           is_gpu(x.device()));
  }
  // A GPU's kernel gives the running statistics, where the CPU's gives none.
  if (is_gpu(x.device())) {
    const Tensor deviation = sqrt(widened(detached(variance.as_tensor())) + eps);
    return Value::tuple({result, clone(widened(detached(mean.as_tensor()))), 1 / deviation});
  }
  const Value empty = call_operator("aten::new_zeros", {x, 0});
  return Value::tuple({result, empty, empty});
}

Value native_dropout(const Value& x, double rate, std::optional<bool> trains) {
  const Value scale =
      call_operator("aten::dropout", {call_operator("aten::ones_like", {x}), rate, trains.value_or(true)});
  return Value::tuple({call_operator("aten::mul", {x, scale}), call_operator("aten::ne", {scale, 0})});
}

#define RL_BATCH_NORM "(Tensor input, Tensor? weight, Tensor? bias, "
#define RL_RUNNING "Tensor? running_mean, Tensor? running_var, "
#define RL_SETTINGS "float momentum, float eps) -> (Tensor, Tensor, Tensor)"

const Operators operators{
    {"native_layer_norm(Tensor input, int[] normalized_shape, Tensor? weight, Tensor? bias, float eps) "
     "-> (Tensor, Tensor, Tensor)",
     native_layer_norm},
    {"native_group_norm(Tensor input, Tensor? weight, Tensor? bias, int N, int C, int HxW, int group, "
     "float eps) -> (Tensor, Tensor, Tensor)",
     native_group_norm},
    {"native_batch_norm" RL_BATCH_NORM RL_RUNNING "bool training, " RL_SETTINGS, native_batch_norm, kImpure},
    {"_native_batch_norm_legit" RL_BATCH_NORM RL_RUNNING "bool training, " RL_SETTINGS, native_batch_norm, kImpure},
    {"_native_batch_norm_legit" RL_BATCH_NORM "bool training, " RL_SETTINGS,
     +[](const Tensor& x, const Value& weight, const Value& bias, bool training, double momentum, double eps) {
       return native_batch_norm(x, weight, bias, {}, {}, training, momentum, eps);
     }},
    {"_native_batch_norm_legit_no_training" RL_BATCH_NORM RL_RUNNING RL_SETTINGS,
     +[](const Tensor& x, const Value& weight, const Value& bias, const Value& mean, const Value& variance,
         double momentum,
         double eps) { return native_batch_norm(x, weight, bias, mean, variance, false, momentum, eps); }},
    {"_batch_norm_with_update" RL_BATCH_NORM
     "Tensor running_mean, Tensor running_var, float momentum, float eps) -> (Tensor, Tensor, Tensor, Tensor)",
     +[](const Tensor& x, const Value& weight, const Value& bias, const Value& mean, const Value& variance,
         double momentum, double eps) {
       std::vector<Value> results = native_batch_norm(x, weight, bias, mean, variance, true, momentum, eps).items();
       results.emplace_back(full({0}, 0, DType::UInt8));
       return results;
     },
     kImpure},
    {"script::native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)", native_dropout,
     kImpure | kMayAlias},
    {"script::_adaptive_avg_pool2d(Tensor self, int[2] output_size) -> Tensor",
     +[](const Value& x, const Value& size) { return call_operator("aten::adaptive_avg_pool2d", {x, size}); }},
    {"script::_adaptive_avg_pool3d(Tensor self, int[3] output_size) -> Tensor",
     +[](const Value& x, const Value& size) { return call_operator("aten::adaptive_avg_pool3d", {x, size}); }},

    {"script::_to_copy(Tensor self, *, ScalarType? dtype=None, int? layout=None, Device? device=None, "
     "bool? pin_memory=None, bool non_blocking=False, int? memory_format=None) -> Tensor",
     +[](const Value& x, const Value& dtype, const Value& layout, const Value& device, const Value& pins,
         bool non_blocking, const Value& format) {
       return call_operator("aten::to", {x, dtype, layout, device, pins, non_blocking, true, format});
     },
     OnComplex::AsItIs},
    {"script::lift_fresh_copy(Tensor self) -> Tensor",
     +[](const Value& x) { return call_operator("aten::clone", {x}); }, OnComplex::AsItIs},
    {"script::copy(Tensor self, Tensor src, bool non_blocking=False) -> Tensor",
     +[](const Value& x, const Value& source) {
       return call_operator("aten::copy_", {call_operator("aten::clone", {x}), source});
     },
     OnComplex::AsItIs},
    {"script::_unsafe_view(Tensor self, int[] size) -> Tensor",
     +[](const Value& x, const Value& size) { return call_operator("aten::view", {x, size}); }, OnComplex::AsItIs},
    {"script::_unsafe_index(Tensor self, Tensor?[] indices) -> Tensor",
     +[](const Value& x, const Value& indices) { return call_operator("aten::index", {x, indices}); },
     kTakesCpuTensors},
    {"script::_unsafe_index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False) -> Tensor",
     +[](const Value& x, const Value& indices, const Value& values, bool accumulates) {
       return call_operator("aten::index_put", {x, indices, values, accumulates});
     },
     kTakesCpuTensors},
    {"script::_local_scalar_dense(Tensor self) -> Scalar",
     +[](const Value& x) { return call_operator("aten::item", {x}); }, kImpure | kNoGradient},
};

}  // namespace
}  // namespace rl
