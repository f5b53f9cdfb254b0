#include "signature.h"

#include <algorithm>
#include <filesystem>

#include "text.h"

namespace rushlight::cli {
namespace {

using Kind = Type::Kind;
using Passing = MethodParameter::Kind;

// As strings they would all be true.
constexpr std::string_view kAnswers[] = {"true", "false", "none", "null", "nil", "yes", "no", "on", "off"};

// As numpy.savez names the arrays that it is given by position.
bool are_numbered(const NamedTensors& arrays) {
  size_t index = 0;
  return std::ranges::all_of(arrays,
                             [&](const auto& array) { return array.first == "arr_" + std::to_string(index++); });
}

void add_to_list(std::string& list, const std::string& name) { list += (list.empty() ? "" : ", ") + name; }

// Null unless the type is of that kind, or is a union with one such option.
const Type* option_of(const Type& type, std::initializer_list<Kind> kinds) {
  const auto fits = [&](const Type& option) { return std::ranges::count(kinds, option.kind) > 0; };
  if (type.kind != Kind::Union) return fits(type) ? &type : nullptr;
  return std::ranges::count_if(type.items, fits) == 1 ? &*std::ranges::find_if(type.items, fits) : nullptr;
}

const Type* sequence_in(const Type& type) { return option_of(type, {Kind::List, Kind::Sequence, Kind::Tuple}); }

// With no conversion.
bool allows(const Type& type, Kind kind) {
  if (type.kind != Kind::Union) return type.kind == kind || type.kind == Kind::Any;
  return std::ranges::any_of(type.items, [&](const Type& option) { return allows(option, kind); });
}

// Or an Optional of it.
bool is_only(const Type& type, Kind kind) {
  const bool is_optional = type.kind == Kind::Union && type.items.size() == 2 && type.items[1].kind == Kind::None;
  return (is_optional ? type.items[0] : type).kind == kind;
}

Value tuple_of(const Type& type, const std::vector<Value>& items) {
  if (type.fields.empty() || type.fields.size() != items.size()) return Value::tuple(items);
  std::vector<std::pair<std::string, Value>> fields;
  for (size_t i = 0; i < items.size(); ++i) fields.emplace_back(type.fields[i], items[i]);
  return Value::named_tuple(type.name, fields);
}

// Whether it is likelier a mistyped file, number, tensor or constant than text.
bool looks_mistyped(const std::string& word) {
  std::error_code ignored;
  return word.find_first_of("./\\:=") != std::string::npos || word.find_first_of("0123456789+-") == 0 ||
         std::ranges::count(kAnswers, lower_case(word)) > 0 || std::filesystem::is_regular_file(word, ignored);
}

// Makes a value of the argument for one parameter.
class Resolver {
 public:
  explicit Resolver(std::string parameter) : parameter_(std::move(parameter)) {}

  Value resolve(const Literal& literal, const Type& type) const {
    switch (literal.kind) {
      case Literal::Kind::Word: return of_word(literal.text, type);
      case Literal::Kind::ArrayFile: return of_file(literal, type);
      case Literal::Kind::List:
      case Literal::Kind::Tuple: return of_sequence(literal, type);
      case Literal::Kind::Dict: return of_dict(literal, type);
      default: return literal.value;
    }
  }

  [[noreturn]] void refuse(const std::string& why) const {
    throw std::runtime_error("the argument '" + parameter_ + "' " + why);
  }

 private:
  Value of_word(const std::string& word, const Type& type) const {
    const std::string lower = lower_case(word);
    const bool may_mean_none = (lower == "none" || lower == "null") && allows(type, Kind::None);
    if ((is_only(type, Kind::String) || is_only(type, Kind::Device)) && !may_mean_none) return word;
    const bool takes_text = allows(type, Kind::String) || type.kind == Kind::Class;
    if (takes_text && !looks_mistyped(word)) return word;
    const bool takes_bool = allows(type, Kind::Bool) || allows(type, Kind::Number);
    if (!takes_text && takes_bool && (lower == "true" || lower == "false")) return lower == "true";
    const std::string problem = "is not a number, True, False, None, or the name of a .npy or .npz file";
    if (takes_text) refuse("is given " + word + ", which " + problem + "; for a string, write \"'" + word + "'\"");
    refuse("takes " + to_string(type) + ", but " + word + " " + problem);
  }

  Value of_file(const Literal& file, const Type& type) const {
    const bool is_single = file.arrays.size() == 1;
    if (option_of(type, {Kind::Dict}) || (type.kind == Kind::Any && !(is_single && are_numbered(file.arrays)))) {
      return Value::dict({file.arrays.begin(), file.arrays.end()});
    }
    std::string names;
    std::vector<Value> arrays;
    for (const auto& [name, array] : file.arrays) {
      add_to_list(names, name);
      arrays.emplace_back(array);
    }
    if (const Type* sequence = sequence_in(type)) {
      if (!sequence->fields.empty() && !are_numbered(file.arrays)) return by_field(file, *sequence);
      return sequence->kind == Kind::List ? Value::list(arrays) : tuple_of(*sequence, arrays);
    }
    if (is_single) return arrays[0];
    refuse("takes " + to_string(type) + ", but '" + file.text + "' holds the arrays [" + names + "]; pick one, as in " +
           file.text + ":NAME");
  }

  Value by_field(const Literal& file, const Type& named_tuple) const {
    std::vector<Value> items;
    for (const std::string& name : named_tuple.fields) {
      const auto found = std::ranges::find(file.arrays, name, &NamedTensors::value_type::first);
      if (found == file.arrays.end()) refuse("has a field '" + name + "', which '" + file.text + "' lacks");
      items.emplace_back(found->second);
    }
    return tuple_of(named_tuple, items);
  }

  Value of_sequence(const Literal& literal, const Type& type) const {
    const Type* sequence = sequence_in(type);
    std::vector<Value> items;
    for (const Literal& item : literal.items) {
      const size_t place = sequence && sequence->kind == Kind::Tuple ? items.size() : 0;
      items.push_back(resolve(item, sequence && place < sequence->items.size() ? sequence->items[place] : Type()));
    }
    return literal.kind == Literal::Kind::List ? Value::list(items) : tuple_of(sequence ? *sequence : Type(), items);
  }

  Value of_dict(const Literal& literal, const Type& type) const {
    const Type* dict = option_of(type, {Kind::Dict});
    const Type key_type = dict && dict->items[0].kind != Kind::Any ? dict->items[0] : Type{Kind::String};
    std::vector<std::pair<Value, Value>> entries;
    for (size_t i = 0; i < literal.keys.size(); ++i) {
      const Value key = resolve(literal.keys[i], key_type);
      entries.emplace_back(key, resolve(literal.items[i], dict ? dict->items[1] : Type()));
    }
    return Value::dict(entries);
  }

  std::string parameter_;
};

// We know a class only by its name, so cannot tell what stands for one.
bool mentions_class(const Type& type) {
  return type.kind == Kind::Class || std::ranges::any_of(type.items, mentions_class);
}

bool is_scalar(const Value& value) { return value.kind() >= Value::Kind::None && value.kind() <= Value::Kind::String; }

// A default need not fit the annotation, as in `mask: Tensor = None`.
bool is_default(const Value& value, const MethodParameter& parameter) {
  const std::optional<Value>& fallback = parameter.default_value;
  return fallback && is_scalar(value) && value.kind() == fallback->kind() && value.repr() == fallback->repr();
}

// Where there is no annotation, a default that is a bool or a string says what a word means.
Type type_for_word(const MethodParameter& parameter) {
  if (parameter.type.kind != Kind::Any || !parameter.default_value) return parameter.type;
  const Value::Kind kind = parameter.default_value->kind();
  return {kind == Value::Kind::Bool ? Kind::Bool : kind == Value::Kind::String ? Kind::String : Kind::Any};
}

Value checked(const Literal& given, const MethodParameter& parameter) {
  const Resolver resolver(parameter.name);
  const Type& declared = parameter.type;
  Value value = resolver.resolve(given, given.kind == Literal::Kind::Word ? type_for_word(parameter) : declared);
  if (is_default(value, parameter) || mentions_class(declared) || declared.accepts(value)) return value;
  const std::string other = value.kind() == Value::Kind::Tensor ? "a tensor" : "another " + value.type_name();
  resolver.refuse("takes " + to_string(declared) + ", but is given " + (is_scalar(value) ? value.repr() : other));
}

class Signature {
 public:
  explicit Signature(const std::vector<MethodParameter>& parameters) : parameters_(parameters) {}

  Arguments bind(const Literals& given) const {
    Literals spread;
    for (const Literal& literal : given.positional) add_positional(literal, spread);
    spread.keywords.insert(spread.keywords.end(), given.keywords.begin(), given.keywords.end());
    Arguments bound;
    for (const Literal& literal : spread.positional) {
      // With no parameter, the call itself says that there are too many.
      const MethodParameter* parameter = at(bound.positional.size());
      bound.positional.push_back(parameter ? checked(literal, *parameter) : Value());
    }
    for (const auto& [name, literal] : spread.keywords) {
      const MethodParameter* parameter = named(name);
      if (!parameter) parameter = of_kind(Passing::VarKeyword);
      if (!parameter) throw std::runtime_error("the method has no argument '" + name + "'; it has " + names());
      bound.keywords.emplace_back(name, checked(literal, *parameter));
    }
    return bound;
  }

 private:
  const MethodParameter* of_kind(Passing kind) const {
    const auto found = std::ranges::find(parameters_, kind, &MethodParameter::kind);
    return found == parameters_.end() ? nullptr : &*found;
  }

  const MethodParameter* at(size_t place) const {
    const bool has_own = place < parameters_.size() && parameters_[place].kind <= Passing::PositionalOrKeyword;
    return has_own ? &parameters_[place] : of_kind(Passing::VarPositional);
  }

  const MethodParameter* named(const std::string& name) const {
    const auto found = std::ranges::find_if(parameters_, [&](const MethodParameter& parameter) {
      return (parameter.kind == Passing::PositionalOrKeyword || parameter.kind == Passing::KeywordOnly) &&
             parameter.name == name;
    });
    return found == parameters_.end() ? nullptr : &*found;
  }

  std::string names() const {
    std::string list;
    for (const MethodParameter& parameter : parameters_) add_to_list(list, parameter.name);
    return list.empty() ? "none" : list;
  }

  // The arrays of a .npz file are arguments of their own, if their names say so and no container is wanted here.
  void add_positional(const Literal& literal, Literals& spread) const {
    const MethodParameter* parameter = at(spread.positional.size());
    const Type type = parameter ? parameter->type : Type();
    const NamedTensors& arrays = literal.arrays;
    const bool may_spread = !arrays.empty() && !option_of(type, {Kind::Dict});
    if (may_spread && std::ranges::all_of(arrays, [&](const auto& array) { return named(array.first); })) {
      for (const auto& [name, array] : arrays) spread.keywords.emplace_back(name, Literal{.value = array});
    } else if (may_spread && are_numbered(arrays) && !sequence_in(type)) {
      for (const auto& [name, array] : arrays) spread.positional.push_back({.value = array});
    } else {
      spread.positional.push_back(literal);
    }
  }

  const std::vector<MethodParameter>& parameters_;
};

}  // namespace

Arguments resolve_arguments(const std::vector<MethodParameter>& parameters, const Literals& given) {
  return Signature(parameters).bind(given);
}

}  // namespace rushlight::cli
