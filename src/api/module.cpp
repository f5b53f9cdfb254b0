#include "api/access.h"
#include "archive/arguments.h"
#include "archive/load.h"
#include "archive/report.h"
#include "graph/weights.h"
#include "vm/differentiation.h"
#include "vm/instance.h"

namespace rushlight {
namespace {

using detail::Access;

[[noreturn]] void refuse_method(const rl::Class& type, const std::string& name) {
  std::vector<std::string> known;
  known.reserve(type.declared.methods.size());
  for (const rl::Symbol method : type.declared.methods) known.push_back(method.text());
  rl::fail_as(rl::kAttributeError, "the module has no method '{}'; it has {}", name == "__call__" ? "forward" : name,
              known.empty() ? "none" : rl::join(known));
}

}  // namespace

Value Module::operator()(const std::vector<Value>& arguments) const { return run_method("__call__", arguments); }

Value Module::run_method(const std::string& name, const std::vector<Value>& arguments) const {
  return Access::wrap<Value>(detail::run_on_engine([&] {
    const rl::Value& self = Access::unwrap(*this);
    const rl::Ref<rl::Callable> method = self.as_object().find_method(rl::Symbol(name));
    if (!method) refuse_method(self.object_as<rl::Instance>()->own_class(), name);
    std::vector<rl::Value> values = detail::unwrap_all(arguments);
    values.insert(values.begin(), self);
    rl::conform_arguments(*method, {values});
    // Nobody outside can ask for gradients, so they are on only for a method that does so itself.
    const rl::GradModeScope mode(rl::WeightScope::current().tracks = rl::asks_for_gradients(method, self));
    return held_->replayer.call(method, {values});
  }));
}

Module load(const std::string& path) {
  return Access::wrap<Module>(detail::run_on_engine([&] { return rl::load_archive(path).root; }));
}

std::string inspect(const std::string& path) {
  return detail::run_on_engine([&] { return rl::describe(rl::survey_archive(path)); }).as_str();
}

}  // namespace rushlight
