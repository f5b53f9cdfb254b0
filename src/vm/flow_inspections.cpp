// The flow of values through inspections (inspection.h), whose answers are found here for the arguments that are known.
#include "vm/flow.h"
#include "vm/inspection.h"

namespace rl {

std::optional<Value> Flow::exact_value(Id id) const {
  const Origin& origin = origins_[id];
  if (origin.kind == Kind::Known) {
    return origin.form == Form::None || origin.form == Form::Tuple ? std::optional(origin.value) : std::nullopt;
  }
  const std::optional<Value> receiver =
      origin.kind == Kind::Bound && !origin.name ? exact_value(origin.first) : std::nullopt;
  auto* method = receiver ? origins_[origin.second].value.object_as<Callable>() : nullptr;
  return method ? std::optional<Value>(make_ref<BoundMethod>(*receiver, Ref<Callable>(method))) : std::nullopt;
}

// An answer is found by its arguments, and a function that is left out of the copy has no identity.
void Flow::keep_function(const Value& value) {
  auto* callable = value.object_as<Callable>();
  while (auto* bound = dynamic_cast<BoundMethod*>(callable)) callable = bound->method.get();
  if (callable && callable->definition()) reach_.called.insert(Reach::key_of(*callable->definition()));
}

Flow::Set Flow::call_inspection(const Value& callee, const Call& arguments) {
  constexpr size_t kMostChoices = 256;
  Inspection& inspection = *callee.object_as<Inspection>();
  Sets given = arguments.positional;
  std::vector<Symbol> keywords;
  bool is_complete = arguments.more.empty() && arguments.more_named.empty();
  for (const Call::Named& entry : arguments.named) {
    keywords.push_back(entry.name);
    given.push_back(entry.values);
    is_complete &= entry.is_sure;
  }
  std::vector<std::vector<Value>> choices(is_complete ? 1 : 0);
  bool has_settings = false;
  for (const Set& set : given) {
    std::vector<std::vector<Value>> longer;
    for (const Id id : set) {
      const std::optional<Value> value = exact_value(id);
      if (value) keep_function(*value);
      const bool fits = value && longer.size() + choices.size() <= kMostChoices;
      has_settings |= id == kSetting;
      is_complete &= fits || id == kSetting;
      for (size_t i = 0; fits && i < choices.size(); ++i) longer.emplace_back(choices[i]).push_back(*value);
    }
    choices = std::move(longer);
  }

  Set results;
  Value& answers = use_of(callee).answers;
  if (answers.is_none()) answers = Value::list();
  // Once a call may miss, all calls go to the fallback, whose cache alone then says what is kept.
  if (!load(known(callee), kChanged).empty()) {
    choices.clear();
    is_complete = false;
  }
  for (std::vector<Value>& values : choices) {
    std::optional<Value> answer = find_answer(answers, {values, keywords});
    if (!answer) {
      std::vector<Value> passed = values;
      failure_of([&] { answer = inspection.foresee({passed, keywords}, !options_.has_host); });
      if (answer) answers.as_list().edit().push_back(make_answer({values, keywords}, *answer));
    }
    answer ? void(add(results, {known(*answer)})) : void(is_complete = false);
  }
  if (is_complete && !has_settings) return results;
  if (inspection.is_cache()) {
    answers = Value::list();
    store(known(callee), kChanged, {kUnknown});
  }
  const Value fallback = inspection.fallback();
  if (!fallback.is_none()) {
    const bool was_conditional = std::exchange(here_.is_conditional, here_.is_conditional || !results.empty());
    const bool was_in_fallback = std::exchange(here_.is_in_fallback, inspection.has_run());
    add(results, call_one(known(fallback), arguments));
    here_.is_in_fallback = was_in_fallback;
    here_.is_conditional = was_conditional;
  }
  const bool needs_host = options_.has_host || (fallback.is_none() && !is_complete);
  return needs_host ? joined(results, call_host(inspection.host_reason(), arguments.all())) : results;
}

// For an inspection that has been saved before.
Flow::Set Flow::recall(const Call& arguments) {
  Set results;
  for (const Id answer : items_of(item_of_each(arguments.at(0), 0))) {
    for (const Id part : contents_of({answer})) keep_function(origins_[part].value);
    add(results, item_of_each({answer}, 2));
  }
  const bool was_conditional = std::exchange(here_.is_conditional, here_.is_conditional || !results.empty());
  add(results, call_unpacked({{item_of_each(arguments.at(0), 1), arguments.at(1), arguments.at(2)}}));
  here_.is_conditional = was_conditional;
  return results;
}

}  // namespace rl
