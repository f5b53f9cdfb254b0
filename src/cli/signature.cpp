#include "signature.h"

#include <algorithm>
#include <filesystem>

#include "api/access.h"
#include "archive/arguments.h"
#include "ir/function.h"
#include "runtime/containers.h"
#include "text.h"

namespace rushlight::cli {
namespace {

using detail::Access;
using rl::Parameter;
using rl::Type;
using Kind = Type::Kind;

// As strings they would all be true.
constexpr std::string_view kAnswers[] = {"true", "false", "none", "null", "nil", "yes", "no", "on", "off"};

struct Word final : rl::Object {
  explicit Word(std::string text) : text(std::move(text)) {}
  std::string type_name() const override { return "word"; }

  std::string text;
};

struct ArrayFile final : rl::Object {
  ArrayFile(std::string path, NamedArrays arrays) : path(std::move(path)), arrays(std::move(arrays)) {}
  std::string type_name() const override { return "npz"; }

  // As numpy.savez names the arrays that it is given by position.
  bool is_numbered() const {
    size_t index = 0;
    return std::ranges::all_of(arrays,
                               [&](const auto& array) { return array.first == "arr_" + std::to_string(index++); });
  }

  std::string path;
  NamedArrays arrays;
};

template <class Placeholder>
const Placeholder* as(const Value& value) {
  return Access::unwrap(value).object_as<Placeholder>();
}

// Null unless the type is of that kind, or is a union with one such option.
const Type* option_of(const Type& type, std::initializer_list<Kind> kinds) {
  const auto fits = [&](const Type& option) { return std::ranges::count(kinds, option.kind) > 0; };
  if (type.kind != Kind::Union) return fits(type) ? &type : nullptr;
  return std::ranges::count_if(type.items, fits) == 1 ? &*std::ranges::find_if(type.items, fits) : nullptr;
}

const Type* sequence_in(const Type& type) { return option_of(type, {Kind::List, Kind::Sequence, Kind::Tuple}); }

bool is_only(const Type& type, Kind kind) { return type == Type(kind) || type == Type::optional(kind); }

Value tuple_of(const Type& type, const std::vector<Value>& items) {
  if (type.fields.empty() || type.fields.size() != items.size()) return Value::tuple(items);
  return Access::wrap<Value>(
      rl::Value::tuple(detail::unwrap_all(items), rl::make_ref<rl::TupleType>(type.name, type.fields)));
}

// Whether it is likelier a mistyped file, number, tensor or constant than text.
bool looks_mistyped(const std::string& word) {
  std::error_code ignored;
  return word.find_first_of("./\\:=") != std::string::npos || word.find_first_of("0123456789+-") == 0 ||
         std::ranges::count(kAnswers, lower_case(word)) > 0 || std::filesystem::is_regular_file(word, ignored);
}

// Resolves the placeholders in the argument for one parameter.
class Resolver {
 public:
  explicit Resolver(std::string parameter) : parameter_(std::move(parameter)) {}

  Value resolve(const Value& value, const Type& type) const {
    if (const auto* word = as<Word>(value)) return of_word(word->text, type);
    if (const auto* file = as<ArrayFile>(value)) return of_file(*file, type);
    if (value.kind() == Value::Kind::List || value.kind() == Value::Kind::Tuple) return of_sequence(value, type);
    if (value.kind() != Value::Kind::Dict) return value;
    const Type* dict = option_of(type, {Kind::Dict});
    std::vector<std::pair<Value, Value>> entries = value.entries();
    for (auto& [key, item] : entries) {
      key = resolve(key, dict && dict->items[0].kind != Kind::Any ? dict->items[0] : Kind::Str);
      item = resolve(item, dict ? dict->items[1] : Type());
    }
    return Value::dict(entries);
  }

  [[noreturn]] void refuse(const std::string& why) const {
    throw std::runtime_error("the argument '" + parameter_ + "' " + why);
  }

 private:
  Value of_word(const std::string& word, const Type& type) const {
    const std::string lower = lower_case(word);
    const bool may_mean_none = (lower == "none" || lower == "null") && type.contains({});
    if ((is_only(type, Kind::Str) || is_only(type, Kind::Device)) && !may_mean_none) return word;
    const bool takes_text = type.contains(word) || type.kind == Kind::Class;
    if (takes_text && !looks_mistyped(word)) return word;
    if (!takes_text && type.contains(true) && (lower == "true" || lower == "false")) return lower == "true";
    const std::string problem = "is not a number, True, False, None, or the name of a .npy or .npz file";
    if (takes_text) refuse("is given " + word + ", which " + problem + "; for a string, write \"'" + word + "'\"");
    refuse("takes " + to_annotation(type) + ", but " + word + " " + problem);
  }

  Value of_file(const ArrayFile& file, const Type& type) const {
    const bool is_single = file.arrays.size() == 1;
    if (option_of(type, {Kind::Dict}) || (type.kind == Kind::Any && !(is_single && file.is_numbered()))) {
      return Value::dict({file.arrays.begin(), file.arrays.end()});
    }
    std::vector<std::string> names;
    std::vector<Value> arrays;
    for (const auto& [name, array] : file.arrays) {
      names.push_back(name);
      arrays.emplace_back(array);
    }
    if (const Type* sequence = sequence_in(type)) {
      if (!sequence->fields.empty() && !file.is_numbered()) return by_field(file, *sequence);
      return sequence->kind == Kind::List ? Value::list(arrays) : tuple_of(*sequence, arrays);
    }
    if (is_single) return arrays[0];
    refuse("takes " + to_annotation(type) + ", but '" + file.path + "' holds the arrays [" + rl::join(names) +
           "]; pick one, as in " + file.path + ":NAME");
  }

  Value by_field(const ArrayFile& file, const Type& named_tuple) const {
    std::vector<Value> items;
    for (const rl::Symbol& name : named_tuple.fields) {
      const auto found = std::ranges::find(file.arrays, name.text(), &NamedArrays::value_type::first);
      if (found == file.arrays.end()) refuse("has a field '" + name.text() + "', which '" + file.path + "' lacks");
      items.emplace_back(found->second);
    }
    return tuple_of(named_tuple, items);
  }

  Value of_sequence(const Value& value, const Type& type) const {
    const Type* sequence = sequence_in(type);
    std::vector<Value> items = value.items();
    for (size_t i = 0; i < items.size(); ++i) {
      const size_t place = sequence && sequence->kind == Kind::Tuple ? i : 0;
      items[i] = resolve(items[i], sequence && place < sequence->items.size() ? sequence->items[place] : Type());
    }
    return value.kind() == Value::Kind::List ? Value::list(items) : tuple_of(sequence ? *sequence : Type(), items);
  }

  std::string parameter_;
};

// We know a class only by its name, so cannot tell what stands for one.
bool mentions_class(const Type& type) {
  return type.kind == Kind::Class ||
         std::ranges::any_of(type.items, [](const Type& item) { return mentions_class(item); });
}

class Signature {
 public:
  explicit Signature(rl::Callable& method) {
    const rl::Function* function = method.definition();
    if (!function || function->parameters.empty()) {
      slots_ = {{{rl::Symbol("args"), Parameter::Kind::Rest}}, {{rl::Symbol("kwargs"), Parameter::Kind::Keywords}}};
      return;
    }
    std::span<const rl::Value> defaults = method.default_values();
    for (const Parameter& parameter : std::span(function->parameters).subspan(1)) {
      Slot& slot = slots_.emplace_back(Slot{parameter});
      if (!parameter.has_default || defaults.empty()) continue;
      slot.fallback = defaults[0];
      defaults = defaults.subspan(1);
    }
  }

  Arguments bind(const Arguments& given) const {
    Arguments spread;
    for (const Value& value : given.positional) add_positional(value, spread);
    spread.keywords.insert(spread.keywords.end(), given.keywords.begin(), given.keywords.end());
    for (size_t i = 0; i < spread.positional.size(); ++i) spread.positional[i] = checked(at(i), spread.positional[i]);
    for (auto& [name, value] : spread.keywords) {
      const Slot* slot = named(name);
      if (!slot) slot = of_kind(Parameter::Kind::Keywords);
      if (!slot) throw std::runtime_error("the method has no argument '" + name + "'; it has " + names());
      value = checked(slot, value);
    }
    return spread;
  }

 private:
  struct Slot {
    Parameter parameter;
    rl::Value fallback = rl::Value::unbound();
  };

  const Slot* of_kind(Parameter::Kind kind) const {
    const auto found = std::ranges::find(slots_, kind, [](const Slot& slot) { return slot.parameter.kind; });
    return found == slots_.end() ? nullptr : &*found;
  }

  const Slot* at(size_t place) const {
    const bool has_own = place < slots_.size() && slots_[place].parameter.kind <= Parameter::Kind::Normal;
    return has_own ? &slots_[place] : of_kind(Parameter::Kind::Rest);
  }

  const Slot* named(const std::string& name) const {
    const auto found = std::ranges::find_if(slots_, [&](const Slot& slot) {
      const Parameter::Kind kind = slot.parameter.kind;
      return (kind == Parameter::Kind::Normal || kind == Parameter::Kind::KeywordOnly) &&
             slot.parameter.name.text() == name;
    });
    return found == slots_.end() ? nullptr : &*found;
  }

  std::string names() const {
    std::vector<std::string> all;
    for (const Slot& slot : slots_) all.push_back(slot.parameter.name.text());
    return all.empty() ? "none" : rl::join(all);
  }

  // The arrays of a .npz file are arguments of their own, if their names say so and no container is wanted here.
  void add_positional(const Value& value, Arguments& spread) const {
    const auto* file = as<ArrayFile>(value);
    const Slot* slot = at(spread.positional.size());
    const Type type = slot ? slot->parameter.type : Type();
    const bool may_spread = file && !file->arrays.empty() && !option_of(type, {Kind::Dict});
    if (may_spread && std::ranges::all_of(file->arrays, [&](const auto& array) { return named(array.first); })) {
      spread.keywords.insert(spread.keywords.end(), file->arrays.begin(), file->arrays.end());
    } else if (may_spread && file->is_numbered() && !sequence_in(type)) {
      for (const auto& [name, array] : file->arrays) spread.positional.emplace_back(array);
    } else {
      spread.positional.push_back(value);
    }
  }

  // With no slot, the call itself says that there are too many.
  static Value checked(const Slot* slot, const Value& given) {
    if (!slot) return {};
    const Resolver resolver(slot->parameter.name.text());
    const Type& declared = slot->parameter.type;
    // A default says what a word means, as a missing annotation would have.
    const bool follows_default = declared.kind == Kind::Any && (slot->fallback.is_bool() || slot->fallback.is_str());
    Value value = resolver.resolve(given, follows_default && as<Word>(given) ? Type::of(slot->fallback) : declared);
    const rl::Value& held = Access::unwrap(value);
    if (!held.is(slot->fallback) && !mentions_class(declared) && !rl::can_conform(held, declared)) {
      const bool is_tensor = value.kind() == Value::Kind::Tensor;
      resolver.refuse(
          "takes " + to_annotation(declared) + ", but is given " +
          (held.identity() && !held.is_str() ? (is_tensor ? "a tensor" : "another " + type_name(held)) : value.repr()));
    }
    return value;
  }

  std::vector<Slot> slots_;
};

}  // namespace

Value bare_word(std::string text) { return Access::wrap<Value>(rl::make_ref<Word>(std::move(text))); }

Value array_file(std::string path, NamedArrays arrays) {
  return Access::wrap<Value>(rl::make_ref<ArrayFile>(std::move(path), std::move(arrays)));
}

Arguments resolve_arguments(const Module& model, const std::string& method, const Arguments& given) {
  Arguments bound;
  detail::run_on_engine([&] {
    bound = Signature(*detail::method_of(model, method)).bind(given);
    return rl::Value();
  });
  return bound;
}

}  // namespace rushlight::cli
