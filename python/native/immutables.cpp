#include "immutables.h"

#include "border.h"
#include "host_objects.h"
#include "runtime/protocol.h"

namespace rl {
namespace {

constexpr Py_ssize_t kLongText = 1024;
constexpr Py_ssize_t kLongTuple = 64;
constexpr size_t kMostCopies = 256;

using Copies = std::unordered_map<PyObject*, std::pair<nb::object, Value>>;

Copies& copies() {
  static auto& all = *new Copies;
  return all;
}

const Value* find_copy(nb::handle object) {
  const auto known = copies().find(object.ptr());
  return known == copies().end() ? nullptr : &known->second.second;
}

Value keep(nb::handle object, Value copy) {
  forget_unused_copies();
  if (copies().size() < kMostCopies) copies().try_emplace(object.ptr(), nb::borrow(object), copy);
  return copy;
}

// A constant of a program may be released on any thread.
void release_tuple(void* tuple) {
  if (!Py_IsInitialized()) return;
  const PyGILState_STATE state = PyGILState_Ensure();
  Py_DECREF(static_cast<PyObject*>(tuple));
  PyGILState_Release(state);
}

}  // namespace

void forget_unused_copies() {
  std::vector<Copies::mapped_type> unused;
  for (auto& [object, entry] : copies()) {
    if (Py_REFCNT(object) <= (entry.second.is_tuple() ? 2 : 1)) unused.push_back(std::move(entry));
  }
  std::erase_if(copies(), [](const auto& entry) { return !entry.second.first; });
}

Value text_to_value(nb::handle text) {
  if (PyUnicode_GET_LENGTH(text.ptr()) < kLongText) return python_text(text);
  const Value* known = find_copy(text);
  return known ? *known : keep(text, python_text(text));
}

Value tuple_to_value(Border& border, nb::handle tuple, const Value& type, bool is_argument) {
  const Py_ssize_t count = PyTuple_GET_SIZE(tuple.ptr());
  if (const Value* known = count >= kLongTuple ? find_copy(tuple) : nullptr) return *known;
  if (const Value* known = count >= kLongTuple ? border.find_converted(tuple) : nullptr) return *known;
  const RecursionGuard guard;
  std::vector<Value> items;
  items.reserve(count);
  for (Py_ssize_t i = 0; i < count; ++i) {
    items.push_back(border.to_value(PyTuple_GET_ITEM(tuple.ptr(), i), is_argument));
  }
  Value copy = Value::tuple(std::move(items), Ref<TupleType>(type.object_as<TupleType>()));
  const Tuple& made = copy.as_tuple();
  if (!made.type && !PyTuple_CheckExact(tuple.ptr())) made.flavor = Flavor::Size;
  made.origin = nb::borrow(tuple).release().ptr();
  made.release_origin = release_tuple;
  if (count < kLongTuple) return copy;
  return copy.is_immutable() && !made.type ? keep(tuple, copy) : border.note_converted(tuple, copy);
}

nb::object tuple_to_python(Border& border, const Value& tuple) {
  const Tuple& ours = tuple.as_tuple();
  if (ours.origin) return nb::borrow(static_cast<PyObject*>(ours.origin));
  const RecursionGuard guard;
  nb::list items;
  for (const Value& item : ours.items) items.append(border.to_python(item));
  if (ours.flavor == Flavor::Size && border.tensors().gives_torch()) return Torch::get()->module.attr("Size")(items);
  if (!ours.type) return nb::tuple(items);
  nb::list fields;
  for (const Symbol& field : ours.type->fields) fields.append(python_name(field));
  const nb::handle origin = origin_of(*ours.type);
  return border_function("make_named_tuple")(origin ? origin : nb::none(), to_python_str(ours.type->name()),
                                             nb::tuple(fields), items);
}

}  // namespace rl
