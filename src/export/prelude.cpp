#include "export/prelude.h"

#include <mutex>

#include "script/lower.h"
#include "vm/script_function.h"

namespace rl {
namespace {

constexpr std::string_view kText =
#include "prelude.inc"
    ;

// Its functions are lowered as they are first needed, and live for ever.
class Prelude final : public Namespace {
 public:
  Prelude() {
    for (const Stmt& statement : statements_) {
      if (statement.function) definitions_[statement.name] = statement.function.get();
    }
  }

  Meaning resolve(Symbol name) override {
    const Value function = find(name);
    return function.is_none() ? builtins_->resolve(name) : Meaning::constant(function);
  }

  Value find(Symbol name) {
    const std::lock_guard lock(mutex_);
    const auto definition = definitions_.find(name);
    if (definition == definitions_.end()) return {};
    if (const auto known = functions_.find(name); known != functions_.end()) return known->second;
    const Ref<ScriptFunction> function = functions_[name] = make_ref<ScriptFunction>(name.text());
    std::vector<Value> defaults;
    for (const ParameterSyntax& parameter : definition->second->parameters) {
      if (parameter.default_value) defaults.push_back(parameter.default_value.value);
    }
    function->define(lower_function(*definition->second, *this), std::move(defaults), false);
    return function;
  }

 private:
  Suite statements_ = parse_module(make_ref<Source>("<prelude>", kText, 1, /*library=*/true));
  Ref<Namespace> builtins_ = builtin_namespace();
  std::unordered_map<Symbol, const FunctionSyntax*> definitions_;
  std::unordered_map<Symbol, Ref<ScriptFunction>> functions_;
  std::recursive_mutex mutex_;
};

}  // namespace

Value prelude_function(std::string_view name) {
  static Prelude& prelude = *make_ref<Prelude>().detach();
  return prelude.find(Symbol(name));
}

bool is_prelude(const Site& site) { return site.source->name == "<prelude>"; }

}  // namespace rl
