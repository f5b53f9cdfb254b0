#include "quantize_binding.h"

#include "api/full/narrow_modules.h"
#include "border.h"

namespace rl {
namespace {

Narrowing narrowing(const nb::str& weights, nb::handle group_size) {
  return {python_text(weights), group_size.is_none() ? std::nullopt : std::optional(nb::cast<int64_t>(group_size))};
}

nb::object narrow_one(nb::handle weight, const nb::str& name, const nb::str& weights, nb::handle group_size) {
  return Border::call(true, [&](Border& border) {
    const NarrowTensor narrow =
        narrow_weight(border.to_argument(weight).as_tensor(), narrowing(weights, group_size), python_text(name));
    std::vector<Value> parts{Value::list({narrow.shape.begin(), narrow.shape.end()})};
    for (const Tensor& part : {narrow.codes, narrow.scale, narrow.zero}) {
      if (part) parts.emplace_back(part);
    }
    return Value::tuple(std::move(parts));
  });
}

Handle narrow_all(const Handle& module, const nb::list& skip, const nb::str& weights, nb::handle group_size) {
  std::vector<std::string> skipped;
  for (const nb::handle name : skip) skipped.push_back(python_text(name));
  Handle narrow = module;
  Border::call(module.optimize, [&](Border& /*border*/) {
    narrow.value = with_narrow_weights(module.value, narrowing(weights, group_size), skipped);
    return Value();
  });
  return narrow;
}

}  // namespace

void bind_quantize(nb::module_& module) {
  module.def(
      "check_narrowing", [](const nb::str& weights, nb::handle group_size) { narrowing(weights, group_size); },
      nb::arg(), nb::arg().none());
  module.def("input_group", input_group);
  module.def("narrow_weight", narrow_one, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("narrow_module", narrow_all, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace rl
