#include "runtime/schema.h"

#include <cctype>
#include <cstdlib>

#include "runtime/complex_number.h"

namespace rl {
namespace {

using Kind = Type::Kind;

class SchemaReader {
 public:
  explicit SchemaReader(std::string_view text) : whole_(text), rest_(text.substr(text.find('('))) {}

  bool take(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void require(bool holds) const {
    if (!holds) fail_as(kUnsupported, "malformed operator schema '{}' at '{}'", whole_, rest_);
  }

  std::string word(std::string_view also = "_") {
    take("");
    std::string letters;
    while (!rest_.empty() && (std::isalnum(rest_[0]) || also.find(rest_[0]) != std::string_view::npos)) {
      letters += rest_[0];
      rest_.remove_prefix(1);
    }
    return letters;
  }

  Type type(int& repeats) {
    Type result = named_type(word());
    while (true) {
      if (take("?")) {
        result = Type::optional(std::move(result));
      } else if (take("[")) {
        if (const std::string count = word(); !count.empty()) repeats = std::stoi(count);
        require(take("]"));
        result = Type(Kind::List, {std::move(result)});
      } else {
        return result;
      }
    }
  }

  Value literal() {
    if (take("[")) {
      std::vector<Value> items;
      for (; !take("]"); take(",")) items.push_back(literal());
      return Value::tuple(std::move(items));
    }
    for (const char* quote : {"\"", "'"}) {
      if (!take(quote)) continue;
      std::string text(rest_.substr(0, rest_.find(quote)));
      rest_.remove_prefix(text.size() + 1);
      return text == "\\n" ? "\n" : text;
    }
    const std::string token = word("+-.");
    require(!token.empty());
    if (token == "None") return {};
    if (token == "True" || token == "False") return token == "True";
    if (token.find_first_of(".en") == std::string::npos) return std::stoll(token);
    return parse_real(token);
  }

 private:
  Type named_type(const std::string& name) const {
    static const std::pair<std::string_view, Type> types[] = {
        {"Tensor", Kind::Tensor},
        {"Scalar", Kind::Scalar},
        {"Operand", {Kind::Union, {Kind::Tensor, Kind::Scalar}}},
        {"int", Kind::Int},
        {"float", Kind::Float},
        {"bool", Kind::Bool},
        {"str", Kind::Str},
        {"ScalarType", Kind::DType},
        {"Device", Kind::Device},
        {"slice", Kind::Slice},
        {"range", Kind::Range},
        {"list", {Kind::Class, {}, "list"}},
        {"tuple", {Kind::Class, {}, "tuple"}},
        {"complex", {Kind::Class, {}, "complex"}},
        {"dict", {Kind::Dict, {Kind::Any, Kind::Any}}},
        {"set", Kind::Set},
        {"Any", Kind::Any},
        {"NoneType", Kind::None},
    };
    const auto* known = std::ranges::find(types, name, &std::pair<std::string_view, Type>::first);
    require(known != std::end(types));
    return known->second;
  }

  std::string_view whole_;
  std::string_view rest_;
};

}  // namespace

std::string schema_name(std::string_view text) {
  const std::string name(text.substr(0, text.find('(')));
  return name.find("::") == std::string::npos ? "aten::" + name : name;
}

Schema::Schema(std::string_view text) : text(text) {
  SchemaReader reader(text);
  reader.take("(");
  for (bool keyword_only = false; !reader.take(")"); reader.take(",")) {
    if (reader.take("*")) {
      keyword_only = true;
    } else if (reader.take("...")) {
      variadic = true;
    } else {
      Argument& argument = arguments.emplace_back();
      argument.type = reader.type(argument.repeats);
      argument.name = Symbol(reader.word());
      argument.keyword_only = keyword_only || variadic;
      positional_count += !argument.keyword_only;
      if (reader.take("=")) argument.fallback = reader.literal();
    }
  }
  reader.require(reader.take("->"));
  int repeats = 0;
  if (!reader.take("(")) {
    result = reader.type(repeats);
    return;
  }
  result = Kind::Tuple;
  std::vector<Symbol> fields;
  for (; !reader.take(")"); reader.take(",")) {
    result.items.push_back(reader.type(repeats));
    if (reader.take("...")) result.kind = Kind::Sequence;
    if (const std::string field = reader.word(); !field.empty()) fields.emplace_back(field);
  }
  const std::string name = schema_name(text);
  if (!fields.empty()) result_fields = make_ref<TupleType>(name.substr(name.rfind(':') + 1), std::move(fields));
}

bool accepts(const Type& type, const Value& value, bool lenient) {
  const auto is_one_number = [&] {
    return lenient && value.is_tensor() && !value.is_complex_tensor() && value.as_tensor().numel() == 1;
  };
  switch (type.kind) {
    case Kind::Any: return true;
    case Kind::Tensor: return value.is_tensor();
    case Kind::None: return value.is_none();
    case Kind::Bool: return value.is_bool() || (lenient && value.is_int());
    case Kind::Int: return value.is_integral() || (is_one_number() && !is_floating(value.as_tensor().dtype()));
    case Kind::Float:
    case Kind::Scalar: return value.is_number() || is_one_number();
    case Kind::DType: return value.kind() == Value::Kind::DType || value.is_int();
    case Kind::Device: return value.kind() == Value::Kind::Device || value.is_str();
    case Kind::Dict: return value.is_dict();
    case Kind::Class:
      return type.name == "list" ? value.is_list() : type.name == "tuple" ? value.is_tuple() : is_complex_number(value);
    case Kind::List:
      if (type.items[0].kind == Kind::Any) return value.is_sequence();
      return value.is_sequence() && std::ranges::all_of(value.items(), [&](const Value& item) {
               return accepts(type.items[0], item, lenient);
             });
    case Kind::Union:
      return std::ranges::any_of(type.items, [&](const Type& option) { return accepts(option, value, lenient); });
    default: return type.contains(value);
  }
}

}  // namespace rl
