#include "api/access.h"
#include "api/compilation_unit.h"
#include "vm/script_function.h"

namespace rushlight {
namespace {

// A function of a unit that takes a module first, and ignores it.
class UnitMethod final : public rl::ScriptFunction {
 public:
  UnitMethod(rl::ScriptFunction& function, std::shared_ptr<const rl::CompilationUnit> unit)
      : ScriptFunction(function.name()), unit_(std::move(unit)) {
    const std::span<const rl::Value> defaults = function.default_values();
    define(rl::with_unused_receiver(*function.definition()), {defaults.begin(), defaults.end()}, true);
  }

 private:
  std::shared_ptr<const rl::CompilationUnit> unit_;  // has the functions that it calls
};

}  // namespace

Module compile(const std::string& source) {
  return detail::Access::wrap<Module>(detail::run_on_engine([&] {
    const auto unit = std::make_shared<rl::CompilationUnit>(true);
    unit->define(source);
    const auto type = rl::make_ref<rl::Class>("CompilationUnit");
    type->declared = {type->name(), true, {}, {}};
    for (const rl::Ref<rl::ScriptFunction>& function : unit->functions()) {
      const rl::Symbol name = type->declared.methods.emplace_back(function->name());
      const rl::Ref<rl::Callable> method = type->methods[name] = rl::make_ref<UnitMethod>(*function, unit);
      if (name == "forward") type->methods[rl::Symbol("__call__")] = method;
    }
    const auto module = rl::make_ref<rl::Instance>(type);
    module->store(rl::Symbol("training"), false);
    return module;
  }));
}

}  // namespace rushlight
