// The `_copy` form of each view, which gives the same elements in contiguous memory of their own.
#include "graph/views.h"
#include "ops/python/python.h"

namespace rl {
namespace {

using Given = const Value&;

Value copy_of(std::string_view view, std::vector<Value> arguments) {
  const Value result = call_operator(view, std::move(arguments));
  if (!result.is_sequence()) return contiguous_copy(result.as_tensor());
  std::vector<Value> copies;
  for (Given part : result.items()) copies.emplace_back(contiguous_copy(part.as_tensor()));
  return Value::tuple(std::move(copies));
}

constexpr Traits kCopies = OnComplex::ByParts;

const Operators operators{
    {"alias_copy(Tensor self) -> Tensor", contiguous_copy, kCopies},
    {"detach_copy(Tensor self) -> Tensor", +[](const Tensor& x) { return contiguous_copy(detached(x)); },
     kCopies | kNoGradient},
    {"view_copy(Tensor self, int[] size) -> Tensor",
     +[](Given x, Given sizes) { return copy_of("aten::reshape", {x, sizes}); }, kCopies},
    {"view_copy(Tensor self, ScalarType dtype) -> Tensor",
     +[](Given x, DType dtype) { return copy_of("aten::view", {x, dtype}); }, kNoGradient},
    {"expand_copy(Tensor self, int[] size, *, bool implicit=False) -> Tensor",
     +[](Given x, Given sizes) { return copy_of("aten::expand", {x, sizes}); }, kCopies},
    {"squeeze_copy(Tensor self) -> Tensor", +[](Given x) { return copy_of("aten::squeeze", {x}); }, kCopies},
    {"squeeze_copy(Tensor self, int[1] dim) -> Tensor",
     +[](Given x, Given axes) { return copy_of("aten::squeeze", {x, axes}); }, kCopies},
    {"unsqueeze_copy(Tensor self, int dim) -> Tensor",
     +[](Given x, Given axis) { return copy_of("aten::unsqueeze", {x, axis}); }, kCopies},
    {"permute_copy(Tensor self, int[] dims) -> Tensor",
     +[](Given x, Given order) { return copy_of("aten::permute", {x, order}); }, kCopies},
    {"transpose_copy(Tensor self, int dim0, int dim1) -> Tensor",
     +[](Given x, Given a, Given b) { return copy_of("aten::transpose", {x, a, b}); }, kCopies},
    {"t_copy(Tensor self) -> Tensor", +[](Given x) { return copy_of("aten::t", {x}); }, kCopies},
    {"select_copy(Tensor self, int dim, int index) -> Tensor",
     +[](Given x, Given axis, Given index) { return copy_of("aten::select", {x, axis, index}); }, kCopies},
    {"slice_copy(Tensor self, int dim=0, int? start=None, int? end=None, int step=1) -> Tensor",
     +[](Given x, Given axis, Given start, Given end, Given step) {
       return copy_of("aten::slice", {x, axis, start, end, step});
     },
     kCopies},
    {"narrow_copy(Tensor self, int dim, int start, int length) -> Tensor",
     +[](Given x, Given axis, Given start, Given length) { return copy_of("aten::narrow", {x, axis, start, length}); },
     kCopies},
    {"diagonal_copy(Tensor self, int offset=0, int dim1=0, int dim2=1) -> Tensor",
     +[](Given x, Given offset, Given a, Given b) { return copy_of("aten::diagonal", {x, offset, a, b}); }, kCopies},
    {"unfold_copy(Tensor self, int dimension, int size, int step) -> Tensor",
     +[](Given x, Given axis, Given size, Given step) { return copy_of("aten::unfold", {x, axis, size, step}); },
     kCopies},
    {"as_strided_copy(Tensor self, int[] size, int[] stride, int? storage_offset=None) -> Tensor",
     +[](Given x, Given sizes, Given strides, Given offset) {
       return copy_of("aten::as_strided", {x, sizes, strides, offset});
     }},
    {"split_copy(Tensor self, int split_size, int dim=0) -> (Tensor...)",
     +[](Given x, Given size, Given axis) { return copy_of("aten::split", {x, size, axis}); }, kCopies},
    {"split_with_sizes_copy(Tensor self, int[] split_sizes, int dim=0) -> (Tensor...)",
     +[](Given x, Given sizes, Given axis) { return copy_of("aten::split_with_sizes", {x, sizes, axis}); }, kCopies},
    {"unbind_copy(Tensor self, int dim=0) -> (Tensor...)",
     +[](Given x, Given axis) { return copy_of("aten::unbind", {x, axis}); }, kCopies},
};

}  // namespace
}  // namespace rl
