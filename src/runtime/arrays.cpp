#include "runtime/arrays.h"

#include "runtime/complex.h"

namespace rl {
namespace {

bool is_subscript(const Operator& op) { return op.name() == "aten::__getitem__" || op.name() == "aten::_set_item"; }

bool promote_alike(const Tensor& a, const Tensor& b) {
  return dtype_of(a) == dtype_of(b) ||
         (is_floating(dtype_of(a)) && is_floating(dtype_of(b)) && a.rank() * b.rank() > 0);
}

}  // namespace

bool is_array(const Value& value) { return value.is_object() && value.as_object().type_name() == "ndarray"; }

bool takes_any_array(const Operator& op) { return op.has(kConvertsArrays) || is_subscript(op); }

bool takes_array(const Operator& op, size_t place, bool meets_tensor) {
  // `array[x]` and `array += x` call the array's own methods.
  const bool is_arrays_own = place == 0 && (is_subscript(op) || op.is_in_place());
  return op.has(kConvertsArrays) || (meets_tensor && !is_arrays_own);
}

bool convert_arrays(const Operator& op, Arguments arguments) {
  const std::span<Value> values = arguments.values;
  // In `items.append(array)` and the like, the array must stay an array.
  if (!values[0].is_tensor() && !is_array(values[0])) return false;
  const auto first_tensor = std::ranges::find_if(values, &Value::is_tensor);
  const Tensor tensor = first_tensor == values.end() ? Tensor() : first_tensor->as_stored_tensor();
  bool changed = false;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!is_array(values[i])) continue;
    if (!takes_array(op, i, bool(tensor))) return changed;
    const std::optional<Value> data = values[i].as_object().find_attribute(Symbol(kArrayData));
    if (!data || !data->is_tensor() || !(takes_any_array(op) || promote_alike(tensor, data->as_any_tensor()))) continue;
    values[i] = *data;
    changed = true;
  }
  return changed;
}

}  // namespace rl
