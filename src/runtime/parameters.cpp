#include "runtime/parameters.h"

#include "runtime/containers.h"

namespace rl {

void bind_arguments(Symbol function, std::span<const Parameter> parameters, std::span<const Value> defaults,
                    Arguments arguments, std::span<Value> slots) {
  using Kind = Parameter::Kind;
  const size_t given = arguments.positional_count();
  size_t taken = 0;
  Dict* extra_keywords = nullptr;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].kind <= Kind::Normal && taken < given) {
      slots[i] = std::move(arguments.values[taken++]);
    } else if (parameters[i].kind == Kind::Rest) {
      slots[i] = Value::tuple({arguments.values.data() + taken, arguments.values.data() + given});
      taken = given;
    } else if (parameters[i].kind == Kind::Keywords) {
      slots[i] = Value::dict();
      extra_keywords = &slots[i].as_dict();
    } else {
      slots[i] = Value::unbound();
    }
  }
  if (taken < given) {
    fail_as(kTypeError, "{}() takes at most {} positional arguments but {} were given", function, taken, given);
  }

  for (size_t k = 0; k < arguments.keywords.size(); ++k) {
    const Symbol keyword = arguments.keywords[k];
    const auto place = static_cast<size_t>(std::ranges::find_if(parameters,
                                                                [&](const Parameter& parameter) {
                                                                  return parameter.name == keyword &&
                                                                         (parameter.kind == Kind::Normal ||
                                                                          parameter.kind == Kind::KeywordOnly);
                                                                }) -
                                           parameters.begin());
    if (place == parameters.size()) {
      if (!extra_keywords) fail_as(kTypeError, "{}() got an unexpected keyword argument '{}'", function, keyword);
      extra_keywords->set(keyword.text(), std::move(arguments.values[given + k]));
    } else if (slots[place].kind() == Value::Kind::Unbound) {
      slots[place] = std::move(arguments.values[given + k]);
    } else {
      fail_as(kTypeError, "{}() got multiple values for argument '{}'", function, keyword);
    }
  }

  for (size_t i = 0, next_default = 0; i < parameters.size(); next_default += parameters[i++].has_default) {
    if (slots[i].kind() != Value::Kind::Unbound) continue;
    if (!parameters[i].has_default || next_default >= defaults.size()) {
      fail_as(kTypeError, "{}() is missing the argument '{}'", function, parameters[i].name);
    }
    slots[i] = defaults[next_default];
  }
}

}  // namespace rl
