#include "packed_border.h"

#include "border.h"
#include "runtime/packed_state.h"

namespace rl {
namespace {

struct Bias {
  nb::object tensor;
  std::string bytes;
};

struct Conversion {
  nb::object watcher;
  Value packed;
  std::vector<Bias> biases;
};

std::unordered_map<PyObject*, Conversion>& conversions() {
  static auto& all = *new std::unordered_map<PyObject*, Conversion>;
  return all;
}

// It is valid until Python runs.
std::string_view bytes_of(nb::handle object) {
  const Tensor tensor = from_torch(*Torch::get(), object);
  if (!tensor || is_gpu(tensor.device())) fail_as(kUnsupported, "packed parameters outside the CPU are not supported");
  const Buffer& memory = *tensor.storage().buffer;
  return {reinterpret_cast<const char*>(memory.data()), static_cast<size_t>(memory.size())};
}

// The tensors are only lent, so that they stay constants.
nb::object lend_state(const Value& state) {
  if (state.is_tensor()) return torch_view(state.as_stored_tensor());
  if (!state.is_sequence()) return Border::current().to_python(state);
  nb::list items;
  for (const Value& item : state.items()) items.append(lend_state(item));
  return items;
}

}  // namespace

Value packed_to_value(nb::handle object) {
  PyObject* const key = object.ptr();
  if (!std::string_view(Py_TYPE(key)->tp_name).ends_with(".ScriptObject")) return {};
  const auto is_unchanged = [](const Bias& bias) { return bytes_of(bias.tensor) == bias.bytes; };
  if (const auto known = conversions().find(key);
      known != conversions().end() && std::ranges::all_of(known->second.biases, is_unchanged)) {
    return known->second.packed;
  }
  const nb::object parts = border_function("packed_parts")(object);
  if (parts.is_none()) return {};
  const Value packed = from_state(*packed_kind(python_text(parts[0])), Border::current().to_value(parts[1]));
  // The entry is taken out first, because releasing it may run Python.
  const auto forget = [key](nb::handle /*reference*/) { const auto entry = conversions().extract(key); };
  Conversion conversion{checked(PyWeakref_NewRef(key, nb::cpp_function(forget).ptr())), packed, {}};
  for (const nb::handle bias : parts[2]) conversion.biases.push_back({nb::borrow(bias), std::string(bytes_of(bias))});
  forget({});
  return conversions().try_emplace(key, std::move(conversion)).first->second.packed;
}

nb::object packed_to_python(const PackedWeights& packed) {
  for (const auto& [object, conversion] : conversions()) {
    if (conversion.packed.identity() == &packed) return nb::borrow(object);
  }
  return border_function("make_packed")(to_python_str(packed.type_name()), lend_state(state_of(packed)));
}

}  // namespace rl
