#include "archive/hooks.h"

#include "script/lower.h"

namespace rl {
namespace {

// Python's builtins, and a name for each function that is called.
class Callees final : public Namespace {
 public:
  std::string add(Ref<Callable> function) {
    std::string name = format("callee{}", functions_.size());
    functions_[Symbol(name)] = std::move(function);
    return name;
  }

  Meaning resolve(Symbol name) override {
    const auto entry = functions_.find(name);
    return entry == functions_.end() ? builtins_->resolve(name) : Meaning::constant(entry->second);
  }

 private:
  std::unordered_map<Symbol, Ref<Callable>> functions_;
  Ref<Namespace> builtins_ = builtin_namespace();
};

}  // namespace

// It is written as source, so that it can be frozen and saved like any other method.
HookedForward::HookedForward(std::span<const Ref<Callable>> before, Ref<Callable> forward,
                             std::span<const Ref<Callable>> after)
    : ScriptFunction("forward"), forward(std::move(forward)) {
  const auto callees = make_ref<Callees>();
  std::string text = "def forward(self, *inputs, **named):\n";
  for (const Ref<Callable>& hook : before) {
    text += format(
        "  changed = {}(self, inputs)\n"
        "  if changed is not None:\n"
        "    inputs = changed if isinstance(changed, tuple) else (changed,)\n",
        callees->add(hook));
  }
  text += format("  output = {}(self, *inputs, **named)\n", callees->add(this->forward));
  for (const Ref<Callable>& hook : after) {
    text += format(
        "  changed = {}(self, inputs, output)\n"
        "  if changed is not None:\n"
        "    output = changed\n",
        callees->add(hook));
  }
  const Suite statements = parse_module(make_ref<Source>("<hooks>", text + "  return output\n", 1, /*library=*/true));
  define(lower_function(*statements[0].function, *callees, {}, /*is_method=*/true), {}, true);
}

}  // namespace rl
