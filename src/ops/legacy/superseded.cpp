// Operators that older releases of PyTorch wrote into archives, in terms of those that took their place.
#include <cmath>

#include "ops/python/python.h"
#include "ops/tensor/creation.h"

namespace rl {
namespace {

// One number stands for all the axes.
std::vector<Value> for_each_axis(const Value& given, int64_t spatial) {
  std::vector<Value> items = given.is_sequence() ? given.items() : std::vector(spatial, given);
  if (std::ssize(items) != spatial) fail("interpolate: {} does not fit {} spatial dimensions", repr(given), spatial);
  return items;
}

Value interpolate(const Tensor& x, const Value& size, const Value& scale, const std::string& mode,
                  std::optional<bool> align_corners, std::optional<bool> recomputes_scale) {
  const int64_t spatial = x.rank() - 2;
  if (spatial < 1 || spatial > 3) fail("interpolate: input {} must have 3 to 5 dimensions", x.sizes());
  if (size.is_none() == scale.is_none()) fail("interpolate: give either size or scale_factor");
  std::vector<Value> sizes = for_each_axis(size.is_none() ? scale : size, spatial);
  for (int64_t axis = 0; size.is_none() && axis < spatial; ++axis) {
    sizes[axis] = checked_int(std::floor(static_cast<double>(x.size(axis + 2)) * sizes[axis].as_float()));
  }
  std::vector<Value> arguments{x, Value::list(std::move(sizes))};
  const bool has_corners = mode != "nearest" && mode != "nearest-exact" && mode != "area";
  if (align_corners && !has_corners) fail("interpolate: mode '{}' takes no align_corners", mode);
  if (mode == "area") return call_operator(format("aten::adaptive_avg_pool{}d", spatial), std::move(arguments));

  const std::string name = mode == "nearest-exact" ? format("aten::_upsample_nearest_exact{}d", spatial)
                                                   : format("aten::upsample_{}{}d", mode, spatial);
  if (!find_operator(name).exists()) fail("interpolate: mode '{}' does not fit input {}", mode, x.sizes());
  if (has_corners) arguments.emplace_back(align_corners.value_or(false));
  if (!scale.is_none() && !recomputes_scale.value_or(true)) {
    for (const Value& factor : for_each_axis(scale, spatial)) arguments.emplace_back(factor.as_float());
  }
  return call_operator(name, std::move(arguments));
}

template <DType dtype>
Value cast_to(const Value& x) {
  return call_operator("aten::to", {x, dtype});
}

const Operators operators{
    {"script::__interpolate(Tensor input, Any size=None, Any scale_factor=None, str mode='nearest', "
     "bool? align_corners=None, bool? recompute_scale_factor=None, bool antialias=False) -> Tensor",
     interpolate},
    {"script::__upsample(Tensor input, Any size=None, Any scale_factor=None, str mode='nearest', "
     "bool? align_corners=None) -> Tensor",
     +[](const Tensor& x, const Value& size, const Value& scale, const std::string& mode, std::optional<bool> aligns) {
       return interpolate(x, size, scale, mode, aligns, std::nullopt);
     }},
    {"script::__upsample_nearest(Tensor input, Any size=None, Any scale_factor=None) -> Tensor",
     +[](const Tensor& x, const Value& size, const Value& scale) {
       return interpolate(x, size, scale, "nearest", std::nullopt, std::nullopt);
     }},
    {"script::__upsample_bilinear(Tensor input, Any size=None, Any scale_factor=None) -> Tensor",
     +[](const Tensor& x, const Value& size, const Value& scale) {
       return interpolate(x, size, scale, "bilinear", true, std::nullopt);
     }},

    {"script::_cast_Char(Tensor self, bool non_blocking=False) -> Tensor", cast_to<DType::Int8>},
    {"script::_cast_Short(Tensor self, bool non_blocking=False) -> Tensor", cast_to<DType::Int16>},
    {"script::_cast_Half(Tensor self, bool non_blocking=False) -> Tensor", cast_to<DType::Float16>},
    {"script::_dim_arange(Tensor like, int dim) -> Tensor",
     +[](const Tensor& x, int64_t axis) { return call_operator("aten::arange", {x.size(axis)}); }, kNoGradient},
    {"script::_reshape_from_tensor(Tensor self, Tensor shape) -> Tensor",
     +[](const Value& x, const Value& shape) {
       return call_operator("aten::reshape", {x, call_operator("aten::tolist", {shape})});
     },
     kTakesCpuTensors},
    {"script::_pad_circular(Tensor self, int[] pad) -> Tensor",
     +[](const Value& x, const Value& edges) { return call_operator("aten::pad", {x, edges, "circular"}); }},
    {"script::_aminmax(Tensor self) -> (Tensor, Tensor)",
     +[](const Value& x) { return std::pair(call_operator("aten::amin", {x}), call_operator("aten::amax", {x})); }},
    {"script::_aminmax(Tensor self, int dim, bool keepdim=False) -> (Tensor, Tensor)",
     +[](const Value& x, const Value& axis, const Value& keeps) {
       return std::pair(call_operator("aten::amin", {x, axis, keeps}), call_operator("aten::amax", {x, axis, keeps}));
     }},
    {"script8::logspace(Operand start, Operand end, NoneType steps=None, float base=10.0, *, ScalarType? dtype=None, "
     "int? layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
     +[](const Value& start, const Value& end, const Value& /*steps*/, const Value& base, const Value& dtype,
         const Value& layout, const Value& /*device*/, const Value& pin_memory) {
       check_placement(layout, pin_memory);
       std::vector<Value> values{start, end, 100, base, dtype};
       const Symbol keyword("dtype");
       return find_operator("aten::logspace").call({values, {&keyword, 1}});
     },
     kDTypeFromOut},
};

}  // namespace
}  // namespace rl
