#include "inspections.h"

#include "border.h"
#include "functions.h"
#include "host_objects.h"
#include "origin.h"
#include "runtime/protocol.h"
#include "runtime/watcher.h"
#include "vm/inspection.h"
#include "vm/instance.h"

namespace rl {
namespace {

// Whether Python has this very value, or an equal one that is as good as a key.
bool is_pythons(const Value& value) {
  const RecursionGuard guard;
  if (value.is_tuple()) return std::ranges::all_of(value.items(), is_pythons);
  if (value.is_tensor()) return Border::current().tensors().origin_of(value.as_stored_tensor()).is_valid();
  return !value.object_as<Instance>();
}

bool is_same_in_replays(const Value& value) {
  const RecursionGuard guard;
  if (value.is_tuple()) return std::ranges::all_of(value.items(), is_same_in_replays);
  if (!value.is_object()) {
    // Looking at a number that was read from a tensor makes a decision of it.
    if (value.is_number()) static_cast<void>(value.as_scalar());
    return value.is_immutable();
  }
  const auto* instance = value.object_as<Watcher::Asker>();
  return origin_of(value.as_object()) && !(instance && instance->is_fresh());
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
        is_repeatable_(rules.attr("is_repeatable").is(Py_True)) {}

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

  bool can_ask(Arguments arguments) override {
    const Watcher::Pause pause;
    return !rules_.attr("compares_arguments").is(Py_True) || std::ranges::all_of(arguments.values, is_pythons);
  }

  Value call(Arguments arguments) override {
    if (!can_ask(arguments)) return rl::call(admit_to_watcher(fallback()), arguments);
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
  };

  static std::optional<Value> ask_again(const Value& asked, Symbol /*name*/) {
    Question& question = *asked.object_as<Question>();
    return question.inspection->ask_quietly({question.values, question.keywords});
  }

  nb::object rules_;
  std::string name_;
  bool is_repeatable_;
  std::optional<Value> fallback_;
};

}  // namespace

Value inspection_to_value(nb::handle function, nb::handle rules) {
  // Another thread may have made it while Python's code ran.
  if (Object* rival = Origin::find(function)) return Ref<Object>(rival);
  const Value made = make_ref<HostInspection>(function, rules);
  // Keeping it keeps the function alive.
  return rules.attr("is_lasting").is(Py_True) ? remember_compiled(function, made) : made;
}

}  // namespace rl
