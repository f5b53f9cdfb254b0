#include "vm/script_function.h"

#include <mutex>

#include "ir/passes.h"
#include "runtime/references.h"
#include "runtime/watcher.h"
#include "vm/fixed_classes.h"
#include "vm/history.h"
#include "vm/inner_replays.h"
#include "vm/interpreter.h"

namespace rl {
namespace {

// Checks as much of an annotation as the passes rely on. They assume nothing about the items of a list or a dict.
bool fits(const Type& type, const Value& value) {
  switch (type.kind) {
    case Type::Kind::Class: return true;
    case Type::Kind::List: return value.is_list();
    case Type::Kind::Sequence: return value.is_sequence();
    case Type::Kind::Dict: return value.is_dict();
    case Type::Kind::Union:
      return std::ranges::any_of(type.items, [&](const Type& option) { return fits(option, value); });
    case Type::Kind::Tuple: return value.is_tuple() && std::ranges::equal(type.items, value.items(), fits);
    default: return type.contains(value);
  }
}

std::shared_ptr<const Function> optimized_copy(const Function& function) {
  auto copy = std::make_shared<Function>(function);
  optimize(*copy);
  return copy;
}

}  // namespace

struct ScriptFunction::Prepared {
  Prepared(const std::shared_ptr<const Function>& lowered, bool optimize)
      : best(optimize ? optimized_copy(*lowered) : lowered) {}

  Code best;
  std::atomic<bool> has_run{false};
  // Unoptimized code, for calls whose arguments do not match the annotations, which Python does not enforce.
  std::once_flag plain_once;
  std::optional<Code> plain;
};

ScriptFunction::ScriptFunction(std::string name) : name_(std::move(name)) {}

ScriptFunction::ScriptFunction(Function function, std::vector<Value> defaults, bool optimize)
    : name_(function.name.text()) {
  define(std::move(function), std::move(defaults), optimize);
}

ScriptFunction::~ScriptFunction() { undefine(); }

void ScriptFunction::define(Function function, std::vector<Value> defaults, bool optimize) {
  undefine();
  lowered_ = std::make_shared<const Function>(std::move(function));
  defaults_ = std::move(defaults);
  optimize_ = optimize;
}

void ScriptFunction::undefine() {
  // Either member may hold the last reference to this function, so destroy them last.
  const std::unique_ptr<Prepared> prepared(prepared_.exchange(nullptr));
  const std::shared_ptr<const Function> lowered = std::move(lowered_);
  defaults_.clear();
}

void ScriptFunction::list_references(References& references) const {
  references.add(lowered_);
  references.add_all(defaults_);
  references.add(fixed_classes);
  const Prepared* code = prepared_.load(std::memory_order_acquire);
  if (code) rl::list_references(code->best, references);
  if (code && code->plain) rl::list_references(*code->plain, references);
}

void ScriptFunction::drop_references() {
  const Ref<FixedClasses> classes = std::move(fixed_classes);
  undefine();
}

ScriptFunction::Prepared& ScriptFunction::prepared() {
  Prepared* ready = prepared_.load(std::memory_order_acquire);
  if (ready) return *ready;
  if (!lowered_) fail("the function {} has no definition", name_);
  // Threads may race to prepare, and the first wins. A lock here could deadlock with the host's.
  auto fresh = std::make_unique<Prepared>(lowered_, optimize_);
  return prepared_.compare_exchange_strong(ready, fresh.get()) ? *fresh.release() : *ready;
}

const Function& ScriptFunction::optimized() { return prepared().best.function(); }

Value ScriptFunction::call(Arguments arguments) {
  Prepared& code = prepared();
  if (!code.has_run.load(std::memory_order_relaxed) && !code.has_run.exchange(true)) {
    note_has_run(*lowered_, code.best.function());
  }
  const FixedClasses::Scope scope(fixed_classes.get());
  const std::vector<Parameter>& parameters = lowered_->parameters;
  std::vector<Value> values(parameters.size());
  if (Watcher::current()) std::ranges::for_each(defaults_, admit_to_watcher);
  bind_arguments(lowered_->name, parameters, defaults_, arguments, values);
  if (!optimize_ || std::ranges::equal(parameters, values, fits, &Parameter::type)) {
    return InnerReplays::run(*this, code.best, std::move(values));
  }
  std::call_once(code.plain_once, [&] { code.plain.emplace(lowered_); });
  return InnerReplays::run(*this, *code.plain, std::move(values));
}

Value evaluate(const Function& function) { return Code(std::make_shared<const Function>(function)).run({}); }

}  // namespace rl
