#include "vm/inspection.h"

#include "base/os/process.h"
#include "runtime/host.h"
#include "runtime/operator.h"
#include "runtime/protocol.h"
#include "runtime/references.h"
#include "runtime/watcher.h"
#include "vm/replay.h"
#include "vm/script_function.h"

namespace rl {
namespace {

bool is_same_argument(const Value& a, const Value& b) {
  const RecursionGuard guard;
  const auto* first = a.object_as<BoundMethod>();
  const auto* second = b.object_as<BoundMethod>();
  if (!first || !second) return is_same(a, b);
  return is_same_argument(first->receiver, second->receiver) && is_same_argument(first->method, second->method);
}

class FixedInspection final : public Inspection {
 public:
  FixedInspection(Ref<Inspection> original, Value answers, Value fallback)
      : original_(std::move(original)), answers_(std::move(answers)), fallback_(std::move(fallback)) {}

  std::string name() const override { return original_->name(); }
  std::string host_reason() const override { return original_->host_reason(); }
  std::optional<Value> find_attribute(Symbol name) override { return original_->find_attribute(name); }
  Value fallback() override { return fallback_; }
  bool can_ask(Arguments arguments) override { return original_->can_ask(arguments); }
  bool is_cache() const override { return original_->is_cache(); }
  bool has_run() override { return original_->has_run(); }

  Value call(Arguments arguments) override {
    if (std::optional<Value> known = find_answer(answers_, arguments)) return admit_to_watcher(*known);
    return can_ask(arguments) ? original_->call(arguments) : rl::call(admit_to_watcher(fallback_), arguments);
  }

  std::optional<Value> foresee(Arguments arguments, bool is_for_file) override {
    std::optional<Value> known = find_answer(answers_, arguments);
    return known ? known : original_->foresee(arguments, is_for_file);
  }

  void list_references(References& references) const override {
    references.add(answers_);
    references.add(fallback_);
  }

 private:
  Ref<Inspection> original_;
  Value answers_;
  Value fallback_;
};

// `memory` is (the answers, the fallback, the function's name).
Value recall(const Value& memory, const Value& positional, const Value& named) {
  if (!memory.is_tuple() || memory.items().size() != 3) fail("prim::recall takes a tuple of three");
  std::vector<Value> values = collect(positional);
  std::vector<Symbol> keywords;
  for (const auto& [name, value] : named.as_dict().entries()) {
    keywords.emplace_back(str(name));
    values.push_back(value);
  }
  if (std::optional<Value> known = find_answer(memory.items()[0], {values, keywords})) return admit_to_watcher(*known);
  if (!memory.items()[1].is_none()) return call(admit_to_watcher(memory.items()[1]), {values, keywords});
  fail_as(kUnsupported, "what {} gives for these arguments was not known when the program was saved",
          str(memory.items()[2]));
}

// Stands for the context variables of a saved program.
Value thread_values() {
  thread_local const Value values = Value::dict();
  return values;
}

Value lasting_key(const Value& key) {
  const RecursionGuard guard;
  if (key.is_tensor()) {
    Value given[] = {key};
    return Context::current().host->call_operator(find_operator("prim::lasting_key"), {given}, "").value_or(key);
  }
  if (!key.is_tuple()) return key;
  std::vector<Value> items;
  for (const Value& item : key.items()) items.push_back(lasting_key(item));
  return std::ranges::equal(items, key.items(), &Value::is) ? key : Value::tuple(std::move(items));
}

Value require_unset(const std::string& variable) {
  if (!is_variable_set(variable)) return {};
  fail_as(kUnsupported, "this program reads the environment variable {}, which a saved program may not: unset it",
          variable);
}

const bool are_registered = [] {
  using Given = const Value* const*;
  register_operator({"prim::recall(Any memory, Any positional, dict named) -> Any", nullptr,
                     [](auto, Given given, auto) { return recall(*given[0], *given[1], *given[2]); }, 3,
                     kImpure | kNoGradient | kRepeatable});
  register_operator({"prim::thread_values() -> Any", nullptr, [](auto, Given, auto) { return thread_values(); }, 0,
                     kImpure | kNoGradient | kNeedsRunTime});
  register_operator({"prim::lasting_key(Any key) -> Any", nullptr,
                     [](auto, Given given, auto) { return lasting_key(*given[0]); }, 1,
                     kImpure | kNoGradient | kNeedsRunTime | kRepeatable});
  register_operator({"prim::require_unset(str variable) -> NoneType", nullptr,
                     [](auto, Given given, auto) { return require_unset(given[0]->as_str()); }, 1,
                     kImpure | kNoGradient | kNeedsRunTime});
  return true;
}();

}  // namespace

Value make_answer(Arguments arguments, Value result) {
  std::vector<Value> keywords;
  for (const Symbol& keyword : arguments.keywords) keywords.emplace_back(keyword.text());
  return Value::tuple({Value::tuple({arguments.values.begin(), arguments.values.end()}),
                       Value::tuple(std::move(keywords)), std::move(result)});
}

std::optional<Value> find_answer(const Value& answers, Arguments arguments) {
  // A file may hold anything.
  const auto is_well_formed = [](const Value& answer) {
    return answer.is_tuple() && answer.items().size() == 3 && answer.items()[0].is_tuple() &&
           answer.items()[1].is_tuple();
  };
  const auto is_keyword = [](const Value& text, Symbol keyword) { return text.is_str() && keyword == text.as_str(); };
  if (!answers.is_sequence()) return std::nullopt;
  for (const Value& answer : answers.items()) {
    if (is_well_formed(answer) && std::ranges::equal(answer.items()[0].items(), arguments.values, is_same_argument) &&
        std::ranges::equal(answer.items()[1].items(), arguments.keywords, is_keyword)) {
      return answer.items()[2];
    }
  }
  return std::nullopt;
}

Value fixed_inspection(Ref<Inspection> original, Value answers, Value fallback) {
  return make_ref<FixedInspection>(std::move(original), std::move(answers), std::move(fallback));
}

Value saved_inspection(const Inspection& original, Value answers, Value fallback) {
  using Kind = Parameter::Kind;
  Function function;
  function.name = Symbol("recall");
  function.site = make_ref<Site>(make_ref<Source>("<inspection>", "", 1, /*library=*/true), Span());
  function.parameters = {
      {Symbol("memory"), Kind::PositionalOnly}, {Symbol("args"), Kind::Rest}, {Symbol("kwargs"), Kind::Keywords}};
  function.types.resize(4);
  function.body = {{0, 1, 2},
                   {{.op = Op::Operator,
                     .inputs = {0, 1, 2},
                     .outputs = {3},
                     .site = function.site,
                     .target = &find_operator("prim::recall")},
                    {.op = Op::Return, .inputs = {3}, .site = function.site}}};
  return make_ref<BoundMethod>(Value::tuple({std::move(answers), std::move(fallback), original.name()}),
                               make_ref<ScriptFunction>(std::move(function), std::vector<Value>(), true));
}

}  // namespace rl
