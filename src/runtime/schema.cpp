#include "runtime/schema.h"

#include <cctype>
#include <cstdlib>

#include "runtime/complex_number.h"
#include "runtime/packed_weights.h"

namespace rl {
namespace {

using Kind = Type::Kind;

Type packed_type(PackedWeights::Kind kind) { return {Kind::Class, {}, std::string(class_name(kind))}; }

class SchemaReader {
 public:
  explicit SchemaReader(Schema& schema)
      : schema_(schema), rest_(schema.text.substr(std::min(schema.text.find('('), schema.text.size()))) {}

  void read() {
    require(take("("));
    for (bool keyword_only = false; !take(")"); take(",")) {
      if (take("*")) {
        keyword_only = true;
      } else if (take("...")) {
        schema_.variadic = keyword_only = true;
      } else {
        Schema::Argument& argument = schema_.arguments.emplace_back();
        argument.type = type(argument);
        argument.name = Symbol(word());
        argument.keyword_only = keyword_only;
        schema_.positional_count += !keyword_only;
        argument.has_default = take("=");
        if (argument.has_default) argument.fallback = literal();
      }
    }
    require(take("->"));
    Schema::Argument unused;
    // PyTorch writes "..." for results that it does not describe.
    if (!take("...")) schema_.result = type(unused);
  }

 private:
  void skip_spaces() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
  }

  bool take(std::string_view token) {
    skip_spaces();
    // The first letter rules out nearly all.
    if (!rest_.starts_with(token[0]) || !rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void require(bool holds) const {
    if (!holds) fail_as(kUnsupported, "malformed operator schema '{}' at '{}'", schema_.text, rest_);
  }

  std::string word(std::string_view also = "_") {
    skip_spaces();
    std::string letters;
    while (!rest_.empty() &&
           (std::isalnum(static_cast<unsigned char>(rest_[0])) || also.find(rest_[0]) != std::string_view::npos)) {
      letters += rest_[0];
      rest_.remove_prefix(1);
    }
    return letters;
  }

  // A class of PyTorch's has dots in its name.
  std::string type_name() {
    std::string name = word();
    while (!rest_.starts_with("...") && take(".")) name += "." + word();
    return name;
  }

  // Takes the text up to `end`, and `end`. A backslash hides the character after it.
  std::string_view text_before(char end) {
    size_t length = 0;
    while (length < rest_.size() && rest_[length] != end) length += rest_[length] == '\\' ? 2 : 1;
    require(length < rest_.size());
    return std::exchange(rest_, rest_.substr(length + 1)).substr(0, length);
  }

  Type type(Schema::Argument& argument) {
    Type result = take("(")       ? bracketed(Kind::Tuple, argument)
                  : take("Dict(") ? bracketed(Kind::Dict, argument)
                                  : named_type(type_name());
    while (true) {
      if (rest_.starts_with('(')) {
        // The set of aliases, as in Tensor(a!), or what a generic class holds, as in Future(t).
        argument.is_written |= brackets().find('!') != std::string_view::npos;
      } else if (take("?")) {
        result = Type::optional(std::move(result));
      } else if (take("[")) {
        if (const std::string count = word(); !count.empty()) argument.repeats = std::stoi(count);
        require(take("]"));
        result = Type(Kind::List, {std::move(result)});
      } else {
        return result;
      }
    }
  }

  std::string_view brackets() {
    size_t length = 1;
    for (int depth = 1; depth > 0; ++length) {
      require(length < rest_.size());
      depth += (rest_[length] == '(') - (rest_[length] == ')');
    }
    return std::exchange(rest_, rest_.substr(length)).substr(0, length);
  }

  Type bracketed(Kind kind, Schema::Argument& argument) {
    Type result(kind);
    for (; !take(")"); take(",")) {
      result.items.push_back(type(argument));
      if (take("...")) result.kind = Kind::Sequence;
      if (const std::string field = word(); !field.empty()) result.fields.emplace_back(field);
    }
    if (result.fields.size() != result.items.size()) result.fields.clear();
    return result;
  }

  std::optional<Value> literal() {
    if (take("[")) {
      std::vector<Value> items;
      for (; !take("]"); take(",")) items.push_back(literal().value_or(Value()));
      return Value::tuple(std::move(items));
    }
    for (const char* quote : {"\"", "'"}) {
      if (!take(quote)) continue;
      const std::string text(text_before(*quote));
      return text == "\\n" ? "\n" : text;
    }
    const std::string token = word("+-._");
    require(!token.empty());
    if (token == "None") return Value();
    if (token == "True" || token == "False") return token == "True";
    if (token.find_first_not_of("+-0123456789") == std::string::npos) return std::stoll(token);
    if (token.ends_with("inf") || token == "nan" || token.find_first_not_of("+-.e0123456789") == std::string::npos) {
      return parse_real(token);
    }
    schema_.is_runnable = false;
    return std::nullopt;
  }

  Type named_type(const std::string& name) {
    require(!name.empty());
    static const std::pair<std::string_view, Type> types[] = {
        {"Tensor", Kind::Tensor},
        {"Scalar", Kind::Scalar},
        {"Operand", {Kind::Union, {Kind::Tensor, Kind::Scalar}}},
        {"int", Kind::Int},
        {"SymInt", Kind::Int},
        {"Layout", Kind::Int},
        {"MemoryFormat", Kind::Int},
        {"SymBool", Kind::Bool},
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
        {"PackedLinear", packed_type(PackedWeights::Kind::Linear)},
        {"PackedConv2d", packed_type(PackedWeights::Kind::Conv2d)},
        {"PackedConv3d", packed_type(PackedWeights::Kind::Conv3d)},
        {"PackedEmbedding", packed_type(PackedWeights::Kind::Embedding)},
        {"PackedCell", packed_type(PackedWeights::Kind::Cell)},
    };
    const auto* known = std::ranges::find(types, name, &std::pair<std::string_view, Type>::first);
    if (known != std::end(types)) return known->second;
    schema_.is_runnable = false;
    return {Kind::Class, {}, name};
  }

  Schema& schema_;
  std::string_view rest_;
};

}  // namespace

std::string schema_name(std::string_view text) {
  const std::string_view name = text.substr(0, text.find('('));
  return std::string(name.find(':') == std::string_view::npos ? "aten::" : "").append(name);
}

Schema::Schema(std::string_view text) : text(text) {
  SchemaReader(*this).read();
  if (result.fields.empty()) return;
  const std::string name = schema_name(text);
  result_fields = make_ref<TupleType>(name.substr(name.rfind(':') + 1), std::exchange(result.fields, {}));
}

bool accepts(const Type& type, const Value& value, bool lenient) {
  const auto is_one_number = [&] { return lenient && value.is_plain_tensor() && value.as_tensor().numel() == 1; };
  switch (type.kind) {
    case Kind::Any: return true;
    case Kind::Tensor: return value.is_tensor();
    case Kind::None: return value.is_none();
    case Kind::Bool: return value.is_bool() || (lenient && value.is_int());
    case Kind::Int: return value.is_integral() || (is_one_number() && !is_floating(value.as_tensor().dtype()));
    case Kind::Float:
    case Kind::Scalar: return value.is_number() || is_one_number();
    case Kind::DType: return value.kind() == Value::Kind::DType || value.is_int();
    case Kind::Device: return value.kind() == Value::Kind::Device || value.is_str() || (lenient && value.is_int());
    case Kind::Dict: return value.is_dict();
    case Kind::Class:
      if (const auto* packed = value.object_as<PackedWeights>()) return type.name == class_name(packed->kind);
      if (type.name == "list" || type.name == "tuple") return type.name == "list" ? value.is_list() : value.is_tuple();
      return is_complex_number(value) && !packed_kind(type.name);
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
