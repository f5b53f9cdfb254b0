#pragma once

#include "graph/views.h"
#include "ops/define.h"
#include "ops/tensor/elementwise.h"
#include "ops/tensor/memory_format.h"

// What the operators of neural networks share.
namespace rl {

// widened(x), for an operator that takes floating tensors only.
Tensor real_input(std::string_view op, const Tensor& x);
void check_rank(std::string_view op, std::string_view name, const Tensor& x, int64_t rank);
// A batch of channels with so many spatial axes, or one member of it.
void check_spatial_rank(std::string_view op, const Tensor& x, int64_t spatial);
// A setting for each spatial axis, where one may stand for all.
Dims per_axis(std::string_view op, std::string_view name, const Dims& setting, size_t spatial);

inline bool is_channels_last(const Tensor& x) { return apparent_format(x) != MemoryFormat::Contiguous; }
// A fresh result, contiguous or with its channels last. It is copied only if it has to be.
Tensor laid_out(const Tensor& result, bool channels_last);
// Shapes a vector to broadcast along axis 1 of a tensor of that rank.
Tensor per_channel(const Tensor& vector, int64_t rank);

// The mean over `axes`, which are kept.
Tensor kept_mean(const Tensor& x, const Dims& axes);
// The bias may be absent.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias);
Tensor matmul(const Tensor& left, const Tensor& right);
// On a tensor that is floating and widened already.
Tensor softmax_along(const Tensor& x, int64_t axis, bool logarithmic);
Tensor relu(const Tensor& x);
Tensor log_sigmoid(const Tensor& input);
Tensor gelu(const Tensor& input, const std::string& approximate);
Tensor layer_norm(const Tensor& x, const Dims& shape, const Tensor& weight, const Tensor& bias, double eps);

}  // namespace rl
