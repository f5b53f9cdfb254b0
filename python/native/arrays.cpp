#include "arrays.h"

#include "border.h"
#include "host_objects.h"
#include "ir/complex.h"

namespace rl {
namespace {

constexpr int kMostPeeks = 32;

// These read the data of an array as they would that of a tensor.
constexpr std::string_view kConversions[] = {
    "aten::tensor", "aten::as_tensor", "aten::asarray", "aten::from_numpy", "aten::new_tensor", "aten::new",
};

// Each holds a weak reference that removes it.
std::unordered_map<PyObject*, nb::object>& marked() {
  static auto& arrays = *new std::unordered_map<PyObject*, nb::object>;
  return arrays;
}

void peek(TensorBorder& tensors, PyObject* object, int& budget) {
  if (--budget < 0) return;
  if (is_torch_tensor(object) || is_numpy_array(object)) {
    tensors.note_argument(is_torch_tensor(object));
  } else if (PyList_Check(object) || PyTuple_Check(object)) {
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object) && budget > 0; ++i) {
      peek(tensors, PySequence_Fast_GET_ITEM(object, i), budget);
    }
  } else if (PyDict_Check(object)) {
    Py_ssize_t place = 0;
    // A list of settings must not use up what the other entries need.
    for (PyObject* item = nullptr; budget-- > 0 && PyDict_Next(object, &place, nullptr, &item);) {
      int share = std::min(budget, kMostPeeks / 4) + 1;
      peek(tensors, item, share);
    }
  }
}

nb::handle array_behind(const Value& value) {
  const nb::handle origin = value.is_object() ? origin_of(value.as_object()) : nb::handle();
  return origin && is_numpy_array(origin) ? origin : nb::handle();
}

// Absent if its class or its dtype is none that we know.
Tensor as_tensor(Border& border, nb::handle array) {
  const bool is_known =
      std::string_view(Py_TYPE(array.ptr())->tp_name) == "numpy.ndarray" &&
      std::string_view("?bBhilqefdFD").find(python_text(array.attr("dtype").attr("char"))) != std::string_view::npos;
  return is_known ? border.tensors().bring_in(array) : Tensor();
}

}  // namespace

bool is_numpy_scalar(nb::handle object) {
  for (const PyTypeObject* type = Py_TYPE(object.ptr()); type; type = type->tp_base) {
    if (std::string_view(type->tp_name) == "numpy.generic") return true;
  }
  return false;
}

void peek_at_argument(Border& border, nb::handle container) {
  int budget = kMostPeeks;
  peek(border.tensors(), container.ptr(), budget);
}

void mark_as_tensor(nb::handle array) {
  const auto forget = [key = array.ptr()](nb::handle /*reference*/) { marked().erase(key); };
  if (!is_marked_as_tensor(array)) marked().emplace(array.ptr(), nb::weakref(array, nb::cpp_function(forget)));
}

bool is_marked_as_tensor(nb::handle array) { return marked().contains(array.ptr()); }

bool convert_arrays(Border& border, const Operator& op, Arguments arguments) {
  const std::span<Value> values = arguments.values;
  if (std::ranges::none_of(values, [](const Value& value) { return bool(array_behind(value)); })) return false;
  const std::string& name = op.name().text();
  const bool is_subscript = name == "aten::__getitem__" || name == "aten::_set_item";
  const bool converts = std::ranges::count(kConversions, name) > 0;
  const auto tensor = std::ranges::find_if(values, &Value::is_tensor);
  // `array[x]` and `array += x` are the array's own to do.
  const bool is_arrays_own = array_behind(values[0]) && (is_subscript || name.ends_with('_'));
  if (!converts && (tensor == values.end() || is_arrays_own)) return false;
  return in_python([&] {
    bool changed = false;
    for (Value& value : values) {
      const Tensor converted = array_behind(value) ? as_tensor(border, array_behind(value)) : Tensor();
      // In arithmetic NumPy would promote the dtypes, and by rules of its own.
      if (!converted || !(converts || is_subscript || !border.tensors().gives_torch() ||
                          dtype_of(converted) == dtype_of(tensor->as_any_tensor()))) {
        continue;
      }
      value = converted;
      changed = true;
    }
    return changed;
  });
}

}  // namespace rl
