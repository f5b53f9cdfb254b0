#include "ops/tensor/memory_format.h"

#include "base/error.h"
#include "graph/primitives.h"

namespace rl {
namespace {

int64_t rank_of(MemoryFormat channels_last) { return channels_last == MemoryFormat::ChannelsLast ? 4 : 5; }

}  // namespace

MemoryFormat memory_format_from_code(std::optional<int64_t> code) {
  if (code && (*code < 0 || *code > 3)) fail("{} is not the number of a memory format", *code);
  return code ? static_cast<MemoryFormat>(*code) : MemoryFormat::Preserve;
}

Dims memory_order(const Tensor& x, MemoryFormat format) {
  if (format == MemoryFormat::Preserve) {
    // Where there are gaps or repeats, the primitives know the rule. The copy is never computed.
    return axes_by_stride(x.sizes(), is_dense(x.sizes(), x.strides()) ? x.strides() : clone(x).strides());
  }
  Dims order = all_axes(x.rank());
  if (format == MemoryFormat::Contiguous) return order;
  if (x.rank() != rank_of(format)) {
    fail("this channels-last format needs a tensor of {} dimensions, not one of shape {}", rank_of(format), x.sizes());
  }
  order.erase_at(1);
  order.push_back(1);
  return order;
}

bool has_format(const Tensor& x, MemoryFormat format) {
  if (format == MemoryFormat::Contiguous || format == MemoryFormat::Preserve) return x.is_contiguous();
  if (x.rank() != rank_of(format)) return false;
  const Dims order = memory_order(x, format);
  return is_row_major(permuted(x.sizes(), order), permuted(x.strides(), order));
}

MemoryFormat apparent_format(const Tensor& x) {
  if ((x.rank() != 4 && x.rank() != 5) || x.numel() == 0 || x.strides()[1] == 0) return MemoryFormat::Contiguous;
  const MemoryFormat format = x.rank() == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d;
  const Dims order = memory_order(x, format);
  int64_t span = 0;
  for (size_t place = order.size(); place-- > 0;) {
    const int64_t axis = order[place];
    // A sample of one element fits both formats, and counts as contiguous.
    const bool ambiguous = axis == 0 && span == x.strides()[1];
    if (x.strides()[axis] < span || ambiguous) return MemoryFormat::Contiguous;
    if (__builtin_mul_overflow(x.strides()[axis], x.sizes()[axis], &span)) return MemoryFormat::Contiguous;
  }
  return format;
}

Tensor copy_like(const Tensor& values, const Tensor& model, MemoryFormat format) {
  Tensor copy = copy_in_order(values, memory_order(model, format));
  // Even the strides of axes of size 1 are kept, since apparent_format reads them.
  if (format == MemoryFormat::Preserve && (model.numel() == 0 || is_dense(model.sizes(), model.strides()))) {
    copy.impl()->map.strides = model.strides();
  }
  return copy;
}

// The strides of axes of size 1 count too, since they steer the layout of later results.
Tensor as_contiguous(const Tensor& x) { return x.strides() == contiguous_strides(x.sizes()) ? x : contiguous_copy(x); }

}  // namespace rl
