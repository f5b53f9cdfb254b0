#include "runtime/destinations.h"

#include "graph/overlap.h"
#include "graph/primitives.h"
#include "graph/recorder.h"
#include "runtime/complex.h"
#include "runtime/quantized.h"
#include "runtime/watcher.h"

namespace rl {
namespace {

// Nothing else can show that it has been given another storage.
bool is_resizable(const Tensor& out) {
  return outline_of(out).numel() == 0 && !out.impl()->is_from_host && !out.impl()->shared_weight &&
         !out.storage().is_weight && !out.requires_grad();
}

}  // namespace

void check_sources(const Operator& op, const Tensor& target, std::span<const Value> sources) {
  for (const Value& value : sources) {
    for (const Value& item : value.is_sequence() ? std::span(value.items()) : std::span(&value, 1)) {
      if (!item.is_tensor()) continue;
      const Tensor source = item.as_stored_tensor();
      if (!may_overlap(target, source) || is_complex(source) != is_complex(target)) continue;
      if (source.rank() == 0 && op.has(kReadsValueFirst)) continue;
      check_overlap(op.name().text(), target, source, op.has(kReadsAnywhere) ? Reading::Anywhere : Reading::InStep);
    }
  }
}

void prepare_out(const Operator& op, const Tensor& out, const Tensor& result) {
  const bool takes_bytes = dtype_of(out) == DType::UInt8 && op.has(kOutMayBeBytes);
  if (dtype_of(out) != dtype_of(result) && !takes_bytes && op.has(kExactOut | kDTypeFromOut)) {
    fail("{}: out must have dtype {}, not {}", op.name(), dtype_of(result), dtype_of(out));
  }
  Dims shape = outline_of(result).sizes();
  if (outline_of(out).sizes() == shape) return;
  if (out.impl()->is_from_host && outline_of(out).numel() == 0) {
    Value arguments[] = {out, Value::tuple({shape.begin(), shape.end()})};
    find_operator("aten::resize_", {.method = true}).call({arguments});
    if (outline_of(out).sizes() == shape) return;
  }
  if (!is_resizable(out)) fail_as(kUnsupported, "{}: out cannot be resized; give it shape {}", op.name(), shape);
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
  if (!are_equal(target.impl()->quantizer, result.impl()->quantizer)) refuse_quantized();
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
