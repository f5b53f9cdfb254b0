#include "inspections.h"

#include "border.h"
#include "context_variables.h"
#include "functions.h"
#include "host_objects.h"
#include "origin.h"
#include "runtime/protocol.h"
#include "runtime/watcher.h"
#include "vm/inspection.h"
#include "vm/instance.h"

namespace rl {
namespace {

constexpr std::string_view kContextVariable = "ContextVar.";

// Whether Python has this very value, or an equal one that is as good as a key. A tensor counts if it `may_send`, since
// it is one object to Python from then until the call ends.
bool is_pythons(const Value& value, bool may_send) {
  const RecursionGuard guard;
  if (value.is_tuple()) {
    return std::ranges::all_of(value.items(), [&](const Value& item) { return is_pythons(item, may_send); });
  }
  return value.is_tensor() ? may_send && !value.as_stored_tensor().storage().is_weight : !value.object_as<Instance>();
}

bool is_same_in_replays(const Value& value) {
  const RecursionGuard guard;
  if (value.is_tuple()) return std::ranges::all_of(value.items(), is_same_in_replays);
  if (!value.is_object()) {
    // Looking at a number that was read from a tensor makes a decision of it.
    if (value.is_number()) static_cast<void>(value.as_scalar());
    return value.is_immutable();
  }
  if (const auto* bound = value.object_as<BoundMethod>(); bound && !origin_of(value.as_object())) {
    return (bound->receiver.object_as<Instance>() || is_same_in_replays(bound->receiver)) &&
           is_same_in_replays(bound->method);
  }
  return is_lasting(value);
}

bool have_same_items(nb::handle a, nb::handle b) {
  const auto items_of = [](nb::handle list) { return std::span(PySequence_Fast_ITEMS(list.ptr()), nb::len(list)); };
  return !a.is_none() && !b.is_none() && std::ranges::equal(items_of(a), items_of(b));
}

// A method is shown as Python's own, and not as a compiled one.
nb::object shown(const Value& value) {
  const auto* bound = value.object_as<BoundMethod>();
  if (!bound || origin_of(value.as_object())) return computed_to_python(value);
  return checked(PyMethod_New(shown(bound->method).ptr(), computed_to_python(bound->receiver).ptr()));
}

class HostInspection final : public Inspection, public Origin {
 public:
  HostInspection(nb::handle function, nb::handle rules)
      : Origin(function, this),
        rules_(nb::borrow(rules)),
        name_(python_text(rules.attr("name"))),
        is_cache_(rules.attr("is_cache").is(Py_True)),
        compares_arguments_(rules.attr("compares_arguments").is(Py_True)),
        is_repeatable_(rules.attr("is_repeatable").is(Py_True)),
        has_sources_(nb::hasattr(rules, "sources")) {}

  std::string name() const override { return name_; }
  std::string host_reason() const override { return format("only Python can tell what {} gives", name_); }

  std::optional<Value> find_attribute(Symbol name) override {
    return in_python([&] { return python_attribute(object, name); });
  }

  Value fallback() override {
    if (!fallback_) {
      const Watcher::Pause pause;
      fallback_ = in_python([&] { return Border::current().to_value(rules_.attr("fallback")); });
    }
    return *fallback_;
  }

  bool is_cache() const override { return is_cache_; }
  bool has_run() override { return apply("has_run", {}).is(Py_True); }
  bool can_ask(Arguments arguments) override { return knows(arguments, /*may_send=*/false); }

  Value call(Arguments arguments) override {
    if (name_.starts_with(kContextVariable) && !is_cache_) {
      std::optional<Value> result = use_context_variable(name_.substr(kContextVariable.size()), arguments);
      if (result) return std::move(*result);
    }
    if (!knows(arguments, /*may_send=*/true)) return rl::call(admit_to_watcher(fallback()), arguments);
    if (Watcher::current() && is_repeatable_ && std::ranges::all_of(arguments.values, is_same_in_replays)) {
      const Value question = make_ref<Question>(*this, arguments);
      if (std::optional<Value> answer = ask_watched(question, {}, ask_again)) return std::move(*answer);
    }
    if (std::optional<Value> answer = ask_quietly(arguments)) return std::move(*answer);
    return Border::current().call_host(rules_.attr("ask"), arguments, host_reason(), /*asked=*/true);
  }

  std::optional<Value> foresee(Arguments arguments, bool is_for_file) override {
    const char* const rule = is_for_file ? "may_save" : "may_freeze";
    if (!can_ask(arguments) || !apply(rule, arguments).is(Py_True)) return std::nullopt;
    return in_python([&] { return Border::current().to_value(apply("ask", arguments)); });
  }

 private:
  bool knows(Arguments arguments, bool may_send) const {
    const Watcher::Pause pause;
    const auto is_known = [&](const Value& value) { return is_pythons(value, may_send); };
    return !compares_arguments_ || std::ranges::all_of(arguments.values, is_known);
  }

  nb::object apply(const char* rule, Arguments arguments) const {
    return in_python([&] {
      nb::list positional;
      nb::dict named;
      const size_t count = arguments.positional_count();
      for (size_t i = 0; i < count; ++i) positional.append(shown(arguments.values[i]));
      for (size_t k = 0; k < arguments.keywords.size(); ++k) {
        named[python_name(arguments.keywords[k])] = shown(arguments.values[count + k]);
      }
      return nb::object(rules_.attr(rule)(*positional, **named));
    });
  }

  // Nothing if it may run code that must see all that the program has done so far.
  std::optional<Value> ask_quietly(Arguments arguments) const {
    if (!apply("is_quiet", arguments).is(Py_True)) return std::nullopt;
    return in_python([&] { return Border::current().to_value(apply("ask", arguments)); });
  }

  // A call, as a record keeps it.
  struct Question final : Object {
    Question(HostInspection& inspection, Arguments arguments)
        : inspection(&inspection),
          values(arguments.values.begin(), arguments.values.end()),
          keywords(arguments.keywords.begin(), arguments.keywords.end()) {}

    std::string type_name() const override { return "question"; }

    Ref<HostInspection> inspection;
    std::vector<Value> values;
    std::vector<Symbol> keywords;
    // An answer that is a new object each time is kept while its sources stay, so that a guard can know it.
    nb::object sources = nb::none();
    std::optional<Value> answer;
  };

  static std::optional<Value> ask_again(const Value& asked, Symbol /*name*/) {
    Question& question = *asked.object_as<Question>();
    const HostInspection& inspection = *question.inspection;
    const Arguments arguments{question.values, question.keywords};
    if (!inspection.has_sources_) return inspection.ask_quietly(arguments);
    nb::object sources = inspection.apply("sources", arguments);
    if (have_same_items(sources, question.sources)) return question.answer;
    // A record is shared, and does not change once it has been made.
    if (question.answer || sources.is_none()) return std::nullopt;
    question.answer = inspection.ask_quietly(arguments);
    question.sources = std::move(sources);
    return question.answer;
  }

  nb::object rules_;
  std::string name_;
  bool is_cache_;
  bool compares_arguments_;
  bool is_repeatable_;
  bool has_sources_;
  std::optional<Value> fallback_;
};

// It is found by our tensor, which the program may keep, and by Python's, which the caller may pass again.
class HostTensorKey final : public TensorKey {
 public:
  static Value of(const Value& tensor) {
    if (tensor.as_stored_tensor().storage().is_weight) return tensor;
    if (const auto known = all().find(tensor.identity()); known != all().end()) return Ref<Object>(known->second);
    nb::object object = computed_to_python(tensor);
    if (const auto known = all().find(object.ptr()); known != all().end()) return Ref<Object>(known->second);
    return make_ref<HostTensorKey>(tensor, std::move(object));
  }

  HostTensorKey(const Value& ours, nb::object object) : object_(std::move(object)) {
    tensor = ours;
    all()[tensor.identity()] = all()[object_.ptr()] = this;
  }
  ~HostTensorKey() override {
    all().erase(tensor.identity());
    all().erase(object_.ptr());
  }

 private:
  static std::unordered_map<const void*, HostTensorKey*>& all() {
    static auto& keys = *new std::unordered_map<const void*, HostTensorKey*>;
    return keys;
  }

  nb::object object_;
};

}  // namespace

Value inspection_to_value(nb::handle function, nb::handle rules) {
  // Another thread may have made it while Python's code ran.
  if (Object* rival = Origin::find(function)) return Ref<Object>(rival);
  const Value made = make_ref<HostInspection>(function, rules);
  // Keeping it keeps the function alive.
  return rules.attr("is_lasting").is(Py_True) ? remember_compiled(function, made) : made;
}

std::optional<Value> inspect_for_copy(const Operator& op, Arguments arguments) {
  if (op.name() == "prim::lasting_key") return in_python([&] { return HostTensorKey::of(arguments.values[0]); });
  const bool is_message = op.name() == "prim::log_message";
  if (!is_message && op.name() != "prim::log_levels") return std::nullopt;
  return in_python([&] {
    Border& border = Border::current();
    if (is_message) return border.call_host(border_function("log_by_name"), arguments, "it logs", /*asked=*/true);
    const nb::object levels = border_function("levels_of_logger")(border.to_python(arguments.values[0]));
    return Value::tuple({border.to_value(levels[0]), border.to_value(levels[1])});
  });
}

}  // namespace rl
