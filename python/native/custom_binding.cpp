#include "custom_binding.h"

#include "archive/loaded_source.h"
#include "runtime/custom_operators.h"

namespace rl {

nb::object find_custom_function(const Operator& op) {
  const std::string& name = op.name().text();
  // Any other code that runs it has been handed it as a value, which is no sign of trust.
  const CallStack stack = CallFrame::stack();
  const bool is_named = !stack.empty() && dynamic_cast<const LoadedSource*>(stack.front()->source.get()) &&
                        is_trusted_with(*stack.front(), name);
  return in_python(
      [&] { return border_function("custom_operator")(to_python_str(name), op.dialect().is_sealed(), is_named); });
}

void bind_custom_operators(nb::module_& module) {
  module.def("is_custom_operator", [](const nb::str& name) {
    const std::string text = python_text(name);
    return text.find("::") != std::string::npos && is_custom(find_operator(text));
  });
  module.def("with_operators_granted", [](const nb::list& names, const nb::callable& load) {
    auto granted = std::make_shared<std::set<std::string>>();
    for (const nb::handle name : names) granted->insert(python_text(name));
    const LoadedSource::Grant grant(std::move(granted));
    return load();
  });
}

}  // namespace rl
