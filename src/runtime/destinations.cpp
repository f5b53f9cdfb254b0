#include "runtime/destinations.h"

#include "graph/overlap.h"
#include "graph/primitives.h"
#include "graph/recorder.h"
#include "runtime/complex.h"
#include "runtime/watcher.h"

namespace rl {
namespace {

// Each name in these lists has a space on both sides.
constexpr std::string_view kReadAnywhere =
    " addbmm addmm addmv baddbmm bmm cat concat cross gather index_add index_copy index_reduce index_select "
    "linalg_cross masked_scatter matmul mm mv put scatter scatter_add scatter_reduce stack take ";
// These read a 0-d value before they write, so it may overlap the target.
constexpr std::string_view kFill = " fill index_fill masked_fill ";
constexpr std::string_view kTakeDtype =
    " arange cumprod cumsum empty eye full linspace logspace mean nanmean nansum ones prod rand randint randn randperm "
    "range sum zeros ";
// For these, PyTorch requires `out` to have exactly the result's dtype.
constexpr std::string_view kKeepDtype =
    " abs addbmm addmm addmv all amax amin aminmax any argmax argmin baddbmm bmm bucketize ceil complex cross cummax "
    "cummin diag dot floor frac gather heaviside histc index_add index_copy index_reduce index_select isin isneginf "
    "isposinf kthvalue linalg_cholesky linalg_cross linalg_det linalg_inv linalg_matrix_norm linalg_multi_dot "
    "linalg_norm linalg_slogdet linalg_solve linalg_vecdot linalg_vector_norm linear logcumsumexp masked_select mm "
    "mode "
    "msort multinomial mv nan_to_num nanquantile neg nonzero polar quantile renorm round scatter scatter_add "
    "scatter_reduce searchsorted sgn sign signbit sort take take_along_dim tensordot topk tril triu trunc vdot where "
    "matmul ";

bool is_among(Symbol op, std::string_view names) {
  std::string_view name = op.text();
  name.remove_prefix(name.find(':') + 2);
  if (name.ends_with('_')) name.remove_suffix(1);
  return names.find(format(" {} ", name)) != std::string_view::npos;
}

// Resizing replaces the storage, so it is allowed only for an empty tensor that no host or module shares.
bool is_resizable(const Tensor& out) {
  return outline_of(out).numel() == 0 && !out.impl()->is_hosts && !out.impl()->shared_weight &&
         !out.storage().is_weight && !out.requires_grad();
}

}  // namespace

void check_sources(Symbol op, const Tensor& target, std::span<const Value> sources) {
  for (const Value& value : sources) {
    for (const Value& item : value.is_sequence() ? std::span(value.items()) : std::span(&value, 1)) {
      if (!item.is_tensor()) continue;
      const Tensor source = item.as_any_tensor();
      if (!may_overlap(target, source) || is_complex(source) != is_complex(target)) continue;
      if (source.rank() == 0 && is_among(op, kFill)) continue;
      check_overlap(op.text(), target, source, is_among(op, kReadAnywhere) ? Reading::Anywhere : Reading::InStep);
    }
  }
}

bool takes_dtype_from_out(Symbol op) { return is_among(op, kTakeDtype); }

void prepare_out(Symbol op, const Tensor& out, const Tensor& result) {
  const bool takes_bytes = dtype_of(out) == DType::UInt8 && is_among(op, " all any ");
  if (dtype_of(out) != dtype_of(result) && !takes_bytes && (is_among(op, kKeepDtype) || takes_dtype_from_out(op))) {
    fail("{}: out must have dtype {}, not {}", op, dtype_of(result), dtype_of(out));
  }
  Dims shape = outline_of(result).sizes();
  if (outline_of(out).sizes() == shape) return;
  if (!is_resizable(out)) fail_as(kUnsupported, "{}: out cannot be resized; give it shape {}", op, shape);
  if (out.storage().buffer) Watcher::spoil_current();
  Recorder::current().before_effect();
  if (is_complex(out)) shape.push_back(2);
  const Tensor room = full(shape, 0, out.dtype());
  out.impl()->storage = room.impl()->storage;
  out.impl()->sizes = shape;
  out.impl()->map = room.impl()->map;
  out.impl()->history = nullptr;
}

void store_result(Symbol op, const Tensor& target, const Tensor& result) {
  if (outline_of(result).sizes() != outline_of(target).sizes()) {
    fail("{}: a result of shape {} does not fit the tensor of shape {} that it is written to", op,
         outline_of(result).sizes(), outline_of(target).sizes());
  }
  if (category_of(dtype_of(result)) > category_of(dtype_of(target))) {
    fail("{}: result type {} can't be cast to the desired output type {}", op, dtype_of(result), dtype_of(target));
  }
  if (result.impl() != target.impl()) assign_any(target, result);
}

}  // namespace rl
