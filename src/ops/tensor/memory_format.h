#pragma once

#include <optional>

#include "graph/tensor.h"

// PyTorch's named orders of the axes in memory.
namespace rl {

// The numbers are PyTorch's, as archives store them.
enum class MemoryFormat : uint8_t { Contiguous = 0, Preserve = 1, ChannelsLast = 2, ChannelsLast3d = 3 };

// An absent argument means Preserve.
MemoryFormat memory_format_from_code(std::optional<int64_t> code);

// The axes of x in that format, outermost first.
Dims memory_order(const Tensor& x, MemoryFormat format);
// Whether x lies in that order with no gaps.
bool has_format(const Tensor& x, MemoryFormat format);
// The format that x's strides resemble, gaps or not. Operators that keep channels last go by it.
MemoryFormat apparent_format(const Tensor& x);

// A copy of `values`, which has the shape of `model`, laid out as a copy of `model` in that format would be.
Tensor copy_like(const Tensor& values, const Tensor& model, MemoryFormat format = MemoryFormat::Preserve);
// Gives x itself if it has the strides of a new tensor already.
Tensor as_contiguous(const Tensor& x);

}  // namespace rl
