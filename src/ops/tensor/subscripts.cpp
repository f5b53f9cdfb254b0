// x[...] and x[...] = value. Ints, slices, None and the ellipsis narrow x to a view, and tensors then index that.
#include "graph/overlap.h"
#include "graph/views.h"
#include "ops/define.h"
#include "ops/tensor/creation.h"
#include "ops/tensor/elementwise.h"
#include "ops/tensor/indexing.h"

namespace rl {
namespace {

using Kind = Value::Kind;

int64_t slice_bound(const Value& bound, int64_t fallback) {
  if (bound.is_none()) return fallback;
  if (bound.is_integral()) return bound.as_int();
  if (!bound.is_tensor() || bound.as_tensor().numel() != 1 || is_floating(bound.as_tensor().dtype())) {
    fail_as(kTypeError, "slice indices must be integers or None, not '{}'", type_name(bound));
  }
  return bound.as_tensor().item().to_int();
}

Tensor sliced(const Tensor& x, int64_t axis, const Slice& bounds) {
  return slice(x, axis, slice_bound(bounds.start, 0), slice_bound(bounds.stop, INT64_MAX), slice_bound(bounds.step, 1));
}

bool is_listed(const Value& item) { return item.is_sequence() || item.kind() == Kind::Range; }

// As in early NumPy, a short list that holds more than numbers stands for a tuple.
bool holds_several_items(const Value& subscript) {
  constexpr size_t kLongList = 32;
  if (!subscript.is_list()) return subscript.is_tuple();
  return subscript.items().size() < kLongList && !std::ranges::all_of(subscript.items(), &Value::is_number);
}

// Lists become tensors. A tensor with no dimensions acts as its number, so it has to be read: an int gives a view.
Value normalized(const Value& item) {
  if (is_listed(item)) {
    const Tensor index = tensor_from_data(item, std::nullopt);
    return is_mask(index) ? index : cast(index, DType::Int64);
  }
  if (!item.is_tensor() || item.as_tensor().rank() > 0 || is_floating(item.as_tensor().dtype())) return item;
  const Scalar number = item.as_tensor().item();
  return is_mask(item.as_tensor()) ? Value(number.to_bool()) : Value(number.to_int());
}

int64_t axes_taken(const Value& item) {
  switch (item.kind()) {
    case Kind::None:
    case Kind::Bool:
    case Kind::Ellipsis: return 0;
    case Kind::Int:
    case Kind::Slice: return 1;
    case Kind::Tensor: return is_mask(item.as_tensor()) ? item.as_tensor().rank() : 1;
    default:
      fail_as(item.is_str() ? kTypeError : kIndexError,
              "only integers, slices, the ellipsis, None, lists and tensors are valid indices, not '{}'",
              type_name(item));
  }
}

struct Subscript {
  Tensor view;
  TensorIndices indices;  // empty if the view is all there is to it
};

Subscript resolve(const Tensor& x, std::span<const Value> written) {
  std::vector<Value> items;
  items.reserve(written.size());
  int64_t unnamed = x.rank();
  for (const Value& item : written) unnamed -= axes_taken(items.emplace_back(normalized(item)));
  if (unnamed < 0) fail_as(kIndexError, "too many indices for a tensor of shape {}", x.sizes());

  Subscript result{x, {}};
  int64_t axis = 0;
  int64_t covered = 0;  // the axes that result.indices accounts for
  const auto add_index = [&](const Tensor& index, int64_t axes) {
    result.indices.resize(result.indices.size() + axis - covered);
    result.indices.push_back(index);
    covered = axis += axes;
  };
  for (const Value& item : items) {
    switch (item.kind()) {
      case Kind::Int: result.view = select(result.view, axis, item.as_int()); break;
      case Kind::Slice: result.view = sliced(result.view, axis++, item.as_slice()); break;
      case Kind::Ellipsis: axis += unnamed; break;
      case Kind::None: result.view = unsqueeze(result.view, axis++); break;
      case Kind::Bool:
        // A new axis, of which one element is taken, or none.
        result.view = unsqueeze(result.view, axis);
        add_index(full({item.as_int()}, 0, DType::Int64), 1);
        break;
      default: add_index(item.as_tensor(), axes_taken(item));
    }
  }
  return result;
}

Subscript resolve(const Tensor& x, const Value& subscript) {
  if (subscript.is_int()) return {select(x, 0, subscript.as_int()), {}};
  if (subscript.kind() == Kind::Slice) return {sliced(x, 0, subscript.as_slice()), {}};
  return resolve(x, holds_several_items(subscript) ? std::span(subscript.items()) : std::span(&subscript, 1));
}

Tensor get_item(const Tensor& x, const Value& subscript) {
  const auto [view, indices] = resolve(x, subscript);
  if (!indices.empty()) return read_indexed(view, indices);
  return view.impl() == x.impl() ? alias(x) : view;
}

// Leading axes of size 1 do not count against a value that is assigned.
Tensor assignable(const Value& value, DType dtype) {
  if (value.is_number()) {
    if (!is_half(dtype)) check_fits("assignment", value.as_scalar(), dtype);
    return full({}, value.as_scalar(), dtype);
  }
  if (!value.is_tensor()) fail_as(kTypeError, "a '{}' cannot be assigned to elements of a tensor", type_name(value));
  Tensor source = value.as_tensor();
  while (source.rank() > 0 && source.sizes()[0] == 1) source = select(source, 0, 0);
  return source;
}

void set_item(const Tensor& x, const Value& subscript, const Value& value) {
  const Tensor source = assignable(value, x.dtype());
  const auto [view, indices] = resolve(x, subscript);
  if (indices.empty() || subscript.is(true)) {
    // PyTorch takes the number out of a value with no dimensions, and broadcasts any other before it looks for overlap.
    if (source.rank() > 0 && may_overlap(view, source)) {
      check_overlap("assignment", view, expand(source, broadcast_shapes(view.sizes(), source.sizes())),
                    Reading::Copies);
    }
    assign(view, source);
  } else if (!subscript.is(false)) {
    write_indexed(view, indices, source, false);
  }
}

const Operators operators{
    {"__getitem__(Tensor self, Any index) -> Tensor", get_item, kView | kTakesCpuTensors},
    {"_set_item(Tensor self, Any index, Any value) -> NoneType", set_item,
     kRepeatable | kWritesFirst | OnComplex::IntoParts | kAnyDevices},
};

}  // namespace
}  // namespace rl
