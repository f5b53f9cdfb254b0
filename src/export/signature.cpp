// Resolves overloads as TorchScript's compiler will when it loads the saved code. For `x.view(2, n)` and the schema
// `view(Tensor self, int[] size) -> Tensor`, the match passes argument 0, then arguments 1 and 2 as one list.
#include "export/signature.h"

#include <algorithm>
#include <map>

#include "export/script_types.h"
#include "runtime/schema.h"

namespace rl {
namespace {

using Kind = Type::Kind;

Type variable(const char* name) { return {Kind::Class, {}, name}; }

bool is_variable(const Type& type) { return type.kind == Kind::Class && type.name.starts_with('t'); }

// Our schemas name a few types more loosely than TorchScript does, or name ones that it lacks.
Type in_torchscript(const Type& type) {
  Type result = type;
  for (Type& item : result.items) item = in_torchscript(item);
  switch (type.kind) {
    case Kind::Union: return result.items.back().kind == Kind::None ? widen(result.items[0], Kind::None) : result;
    case Kind::Sequence: return {Kind::List, result.items};
    case Kind::Dict:
      return type.items[0].kind == Kind::Any ? Type(Kind::Dict, {variable("tKey"), variable("t")}) : result;
    case Kind::Slice:
    case Kind::Range:
    case Kind::Set: return {Kind::Class, {}, to_text(type)};
    case Kind::Class:
      if (type.name == "list") return {Kind::List, {variable("t")}};
      return type.name == "tuple" ? Type(Kind::Class) : result;
    default: return result;
  }
}

bool names(Symbol keyword, Symbol argument) {
  const auto either = [&](const char* a, const char* b) {
    return (keyword == a && argument == b) || (keyword == b && argument == a);
  };
  return keyword == argument || either("input", "self") || either("axis", "dim") || either("keepdims", "keepdim");
}

class Matcher {
 public:
  Matcher(const Signature& signature, const CallTypes& call, bool converts)
      : signature_(signature), call_(call), converts_(converts) {}

  std::optional<Match> run() {
    const std::vector<Signature::Argument>& wanted = signature_.arguments;
    const size_t given = call_.types.size() - call_.keywords.size();
    const auto positional = static_cast<size_t>(std::ranges::count(wanted, false, &Signature::Argument::keyword_only));
    std::vector<Match::Passed> slots(wanted.size());
    for (size_t i = 0; i < std::min(given, positional); ++i) slots[i].sources = {i};
    // x.view(2, 3) stands for x.view([2, 3]).
    if (given >= positional && positional > 0 && gathers(positional - 1)) {
      slots[positional - 1].makes_list = true;
      for (size_t i = positional; i < given; ++i) slots[positional - 1].sources.push_back(i);
    } else if (given > positional && !signature_.variadic) {
      return std::nullopt;
    }
    for (size_t k = 0; k < call_.keywords.size(); ++k) {
      size_t i = 0;
      while (i < wanted.size() && !names(call_.keywords[k], wanted[i].name)) ++i;
      if (i == wanted.size() && call_.types[given + k].kind == Kind::None) continue;
      if (i == wanted.size() || !slots[i].sources.empty()) return std::nullopt;
      slots[i].sources = {given + k};
    }

    Match match;
    bool by_name = false;
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (slots[i].sources.empty() && wanted[i].has_default) continue;
      if (slots[i].sources.empty() || !fill(slots[i], wanted[i])) return std::nullopt;
      // A dtype is an int in TorchScript, so by position it might select another overload.
      by_name |= i > 0 && wanted[i].name == "dtype";
      by_name |= wanted[i].keyword_only || wanted[i].goes_by_name || match.arguments.size() < i;
      if (by_name) slots[i].keyword = wanted[i].name;
      match.arguments.push_back(std::move(slots[i]));
    }
    for (size_t i = positional; signature_.variadic && i < given; ++i) match.arguments.push_back({{i}});
    for (Match::Passed& passed : match.arguments) passed.type = resolved(passed.type);
    match.result = resolved(signature_.result);
    return match;
  }

 private:
  bool gathers(size_t index) const {
    const Type& type = signature_.arguments[index].type;
    const Kind first = call_.types[index].kind;
    // A lone int is repeated instead, where the schema says how often.
    const bool is_lone = index + 1 == call_.types.size() - call_.keywords.size();
    if (is_lone && signature_.arguments[index].repeats > 0 && first == Kind::Int) return false;
    return type == Type(Kind::List, {Kind::Int}) && (first == Kind::Int || (converts_ && first == Kind::Tensor)) &&
           (index == 0 || (index == 1 && signature_.arguments[0].type.kind == Kind::Tensor));
  }

  bool fill(Match::Passed& passed, const Signature::Argument& argument) {
    passed.is_written = argument.is_written;
    passed.type = argument.type;
    const Kind first = call_.types[passed.sources[0]].kind;
    if (!passed.makes_list && argument.repeats > 0 && (first == Kind::Int || first == Kind::Float)) {
      passed.makes_list = true;
      passed.sources.resize(argument.repeats, passed.sources[0]);
    }
    const bool is_shared = argument.is_written && is_listed(call_.types[passed.sources[0]]);
    if (!passed.makes_list) return fits(call_.types[passed.sources[0]], argument.type, converts_ && !is_shared);
    passed.type = options_of(argument.type)[0];
    return std::ranges::all_of(
        passed.sources, [&](size_t source) { return fits(call_.types[source], passed.type.items[0], converts_); });
  }

  // For the items of a container that exists at run time. They cannot be converted, so the types must be equal.
  bool holds(const Type& given, const Type& wanted) {
    if (!is_variable(wanted)) return wanted.kind == Kind::Any || settled(given) == wanted;
    const auto [entry, is_new] = exact_.try_emplace(wanted.name, settled(given));
    const Type& loose = loose_[wanted.name];
    return entry->second == settled(given) && widen(entry->second, loose) == entry->second;
  }

  bool fits(const Type& given, const Type& wanted, bool converts) {
    if (wanted.kind == Kind::Any) return true;
    if (is_variable(wanted)) {
      const auto fixed = exact_.find(wanted.name);
      if (fixed != exact_.end()) return widen(fixed->second, given) == fixed->second;
      return loose_[wanted.name] = widen(loose_[wanted.name], given), true;
    }
    if (given.kind == Kind::Union) {
      return wanted.kind == Kind::Union &&
             std::ranges::all_of(given.items, [&](const Type& option) { return fits(option, wanted, false); });
    }
    if (wanted.kind == Kind::Union) {
      return std::ranges::any_of(wanted.items, [&](const Type& option) { return fits(given, option, converts); });
    }
    if (wanted.kind == Kind::List && given.kind == Kind::Tuple) {
      return std::ranges::all_of(given.items, [&](const Type& item) { return fits(item, wanted.items[0], converts); });
    }
    if (wanted.kind == Kind::List && is_listed(given)) {
      const bool may_copy = converts && !mentions(wanted, Kind::Class) && given.items[0].items.empty();
      return holds(given.items[0], wanted.items[0]) || (may_copy && fits(given.items[0], wanted.items[0], true));
    }
    if (wanted.kind == Kind::List) return false;
    if (wanted.kind == Kind::Dict || wanted.kind == Kind::Tuple) {
      return given.kind == wanted.kind &&
             std::ranges::equal(given.items, wanted.items, [&](const Type& a, const Type& b) { return holds(a, b); });
    }
    if (given.kind == wanted.kind) return wanted.kind != Kind::Class || (given == wanted && is_expressible(given));
    const auto among = [&](std::initializer_list<Kind> kinds) { return std::ranges::count(kinds, given.kind) > 0; };
    switch (wanted.kind) {
      case Kind::Scalar: return among({Kind::Int, Kind::Float}) || (converts && among({Kind::Bool, Kind::Tensor}));
      case Kind::Float: return converts && among({Kind::Int, Kind::Scalar, Kind::Bool, Kind::Tensor});
      case Kind::Int: return converts && among({Kind::Scalar, Kind::Bool, Kind::Tensor, Kind::DType});
      case Kind::Bool:
      case Kind::DType: return converts && among({Kind::Int});
      case Kind::Device: return converts && among({Kind::Str});
      default: return false;
    }
  }

  Type resolved(Type type) {
    if (is_variable(type)) return exact_.contains(type.name) ? exact_[type.name] : settled(loose_[type.name]);
    if (type.kind == Kind::Union) return widen(resolved(type.items[0]), type.items[1]);
    for (Type& item : type.items) item = resolved(std::move(item));
    return type;
  }

  const Signature& signature_;
  const CallTypes& call_;
  bool converts_;
  std::map<std::string, Type> exact_;  // type variables that a container's items have fixed
  std::map<std::string, Type> loose_;  // type variables that may still be widened
};

}  // namespace

Signature::Signature(std::string_view text) {
  const Schema schema(text);
  for (const Schema::Argument& argument : schema.arguments) {
    arguments.push_back({.name = argument.name,
                         .type = in_torchscript(argument.type),
                         .repeats = argument.repeats,
                         .keyword_only = argument.keyword_only,
                         .has_default = argument.has_default,
                         .is_written = argument.is_written});
  }
  variadic = schema.variadic;
  result = in_torchscript(schema.result);
  if (schema.result_fields) result.fields = schema.result_fields->fields;
  // Brackets around the results do not make a tuple of one, or of none.
  if (result.kind == Kind::Tuple && result.items.size() < 2) {
    result = result.items.empty() ? Type(Kind::None) : Type(result.items[0]);
  }
}

std::optional<Match> match_overload(std::span<const Signature> overloads, const CallTypes& call) {
  for (const bool converts : {false, true}) {
    for (const Signature& signature : overloads) {
      if (std::optional<Match> match = Matcher(signature, call, converts).run()) return match;
    }
  }
  return std::nullopt;
}

}  // namespace rl
