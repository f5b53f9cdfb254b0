#include "array_border.h"

#include "border.h"
#include "graph/views.h"
#include "runtime/complex.h"

namespace rl {
namespace {

constexpr int kMostPeeks = 32;

struct Mark {
  nb::object watcher;  // a weak reference whose callback removes the entry
  bool is_leaf = false;
};

// The arrays that are marked as tensors.
std::unordered_map<PyObject*, Mark>& marked() {
  static auto& arrays = *new std::unordered_map<PyObject*, Mark>;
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
    // Limit each entry's share, so that one long list of settings does not use up the budget.
    for (PyObject* item = nullptr; budget-- > 0 && PyDict_Next(object, &place, nullptr, &item);) {
      int share = std::min(budget, kMostPeeks / 4) + 1;
      peek(tensors, item, share);
    }
  }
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
  if (!is_marked_as_tensor(array)) marked().emplace(array.ptr(), Mark{nb::weakref(array, nb::cpp_function(forget))});
}

bool is_marked_as_tensor(nb::handle array) { return marked().contains(array.ptr()); }

void mark_as_leaf(nb::handle array) {
  mark_as_tensor(array);
  marked().at(array.ptr()).is_leaf = true;
}

bool is_marked_as_leaf(nb::handle array) { return is_marked_as_tensor(array) && marked().at(array.ptr()).is_leaf; }

std::optional<Value> data_of_array(Border& border, nb::handle array) {
  constexpr std::string_view kDTypes = "?bBhilqefdFD";
  if (kDTypes.find(python_text(array.attr("dtype").attr("char"))) == std::string_view::npos) return std::nullopt;
  // Return an alias: the imported tensor itself would be converted back to the array when it is returned to Python.
  const Tensor whole = border.tensors().bring_in(array);
  return from_pairs(alias(whole), domain_of(whole));
}

}  // namespace rl
