#include "export/script_types.h"

#include <algorithm>
#include <cmath>

#include "runtime/packed_weights.h"
#include "runtime/protocol.h"

namespace rl {
namespace {

using Kind = Type::Kind;

constexpr std::string_view kKeywords[] = {
    "False",    "None",   "True",  "and",  "as",     "assert",   "async",    "await", "break", "class",
    "continue", "def",    "del",   "elif", "else",   "except",   "finally",  "for",   "from",  "global",
    "if",       "import", "in",    "is",   "lambda", "nonlocal", "not",      "or",    "pass",  "raise",
    "return",   "try",    "while", "with", "yield",  "NoneType", "Ellipsis",
};

bool is_packed(const Type& type) { return type.kind == Kind::Class && packed_kind(type.name); }

bool is_row(const Type& type) { return is_listed(type) || type.kind == Kind::Tuple; }

// Whether one type can hold both without being a union.
bool are_alike(const Type& a, const Type& b) {
  const auto either = [&](Kind first, Kind second) {
    return (a.kind == first && b.kind == second) || (a.kind == second && b.kind == first);
  };
  if (is_packed(a) || is_packed(b)) return a == b;
  return a.kind == b.kind || (is_row(a) && is_row(b)) || either(Kind::Scalar, Kind::Int) ||
         either(Kind::Scalar, Kind::Float) || either(Kind::Int, Kind::Float);
}

Type widen_alike(const Type& a, const Type& b) {
  if (a.kind != b.kind && !is_row(a)) return Kind::Scalar;
  if (a.kind == b.kind && a.items.size() == b.items.size()) {
    Type result = a.fields == b.fields ? a : Type(a.kind, a.items);
    for (size_t i = 0; i < a.items.size(); ++i) result.items[i] = widen(a.items[i], b.items[i]);
    return result;
  }
  Type item;
  for (const Type* row : {&a, &b}) {
    for (const Type& part : row->items) item = widen(item, part);
  }
  return {a.kind == Kind::List || b.kind == Kind::List ? Kind::List : Kind::Sequence, {item}};
}

std::optional<std::string> quoted(const std::string& text) {
  std::string source = "\"";
  for (const char letter : text) {
    if (letter == '\n' || letter == '"' || letter == '\\') {
      source += {'\\', letter == '\n' ? 'n' : letter};
    } else if (letter >= ' ' && letter <= '~') {
      source += letter;
    } else {
      return std::nullopt;
    }
  }
  return source + '"';
}

}  // namespace

void obstruct(std::string reason, bool is_host_call) {
  throw Obstacle{std::move(reason), CallFrame::user_site(), is_host_call};
}

void refuse_foreign_tensor() {
  fail_as(kUnsupported, "only dense tensors on the CPU can be saved: move the module there first");
}

std::vector<Type> options_of(const Type& type) { return type.kind == Kind::Union ? type.items : std::vector{type}; }

std::optional<Type> option_like(const Type& type, const Type& example) {
  for (Type& option : options_of(type)) {
    if (are_alike(option, example)) return std::move(option);
  }
  return std::nullopt;
}

Type widen(const Type& a, const Type& b) {
  if (a.kind == Kind::Any || a == b) return b;
  if (b.kind == Kind::Any) return a;
  std::vector<Type> options = options_of(a);
  for (Type option : options_of(b)) {
    const auto is_alike = [&](const Type& known) { return are_alike(known, option); };
    const auto first = std::ranges::find_if(options, is_alike);
    if (first == options.end()) {
      options.push_back(std::move(option));
      continue;
    }
    *first = widen_alike(*first, option);
    options.erase(std::remove_if(first + 1, options.end(), is_alike), options.end());
  }
  std::ranges::stable_partition(options, [](const Type& option) { return option.kind != Kind::None; });
  return options.size() == 1 ? options[0] : Type(Kind::Union, options);
}

Type settled(Type type) {
  if (type.kind == Kind::Any) return Kind::Tensor;
  if (type.kind == Kind::Dict && type.items[0].kind == Kind::Any) type.items[0] = Kind::Str;
  for (Type& item : type.items) item = settled(std::move(item));
  return type;
}

bool is_listed(const Type& type) { return type.kind == Kind::List || type.kind == Kind::Sequence; }

bool mentions(const Type& type, Kind kind) {
  return type.kind == kind || std::ranges::any_of(type.items, [&](const Type& item) { return mentions(item, kind); });
}

bool is_expressible(const Type& type) {
  constexpr Kind kKeys[] = {Kind::Any, Kind::Str, Kind::Int, Kind::Float, Kind::Bool, Kind::Tensor};
  constexpr Kind kForeign[] = {Kind::Slice, Kind::Range, Kind::Set, Kind::Class};
  if (is_packed(type) || (type.kind == Kind::Class && type.name == "Generator")) return true;
  if (type.kind == Kind::Dict && std::ranges::count(kKeys, type.items[0].kind) == 0) return false;
  const auto is_named_well = [](Symbol field) { return is_identifier(field.text()); };
  return std::ranges::count(kForeign, type.kind) == 0 && std::ranges::all_of(type.items, is_expressible) &&
         std::ranges::all_of(type.fields, is_named_well);
}

bool is_ignored_function(std::string_view host_reason) {
  return host_reason.find(" is marked to be ignored") != std::string_view::npos;
}

bool is_identifier(std::string_view name) {
  const auto is_letter = [](char c) { return c == '_' || ((c | 32) >= 'a' && (c | 32) <= 'z'); };
  return !name.empty() && is_letter(name[0]) && std::ranges::count(kKeywords, name) == 0 &&
         std::ranges::all_of(name, [&](char c) { return is_letter(c) || (c >= '0' && c <= '9'); });
}

std::optional<std::string> literal_of(const Value& value) {
  if (value.member() && value.is_number()) return literal_of(value.as_scalar());
  switch (value.kind()) {
    case Value::Kind::None:
    case Value::Kind::Bool: return repr(value);
    case Value::Kind::Int: return value.as_int() == INT64_MIN ? std::nullopt : std::optional(repr(value));
    // TorchScript's parser refuses the subnormal numbers.
    case Value::Kind::Float:
      return std::fpclassify(value.as_float()) == FP_SUBNORMAL ? std::nullopt : std::optional(repr(value));
    case Value::Kind::DType: return repr(static_cast<int64_t>(value.as_any_dtype()));
    case Value::Kind::Device: return format("torch.device(\"{}\")", value.as_device());
    case Value::Kind::Str: return quoted(value.as_str());
    default: return std::nullopt;
  }
}

}  // namespace rl
