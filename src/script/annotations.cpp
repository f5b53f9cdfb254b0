#include "runtime/protocol.h"
#include "script/syntax.h"

namespace rl {
namespace {

using Kind = Type::Kind;

constexpr std::pair<std::string_view, Kind> kNamedTypes[] = {
    {"Tensor", Kind::Tensor}, {"int", Kind::Int},       {"float", Kind::Float},   {"bool", Kind::Bool},
    {"str", Kind::Str},       {"NoneType", Kind::None}, {"number", Kind::Scalar}, {"Device", Kind::Device},
    {"device", Kind::Device}, {"dtype", Kind::DType},   {"Any", Kind::Any},       {"object", Kind::Any},
};

std::string last_name(const Expr& expr) {
  return expr.kind == Expr::Kind::Name || expr.kind == Expr::Kind::Attribute ? expr.name.text() : "";
}

Type union_of(const std::vector<Type>& options) {
  Type result(Kind::Union);
  for (const Type& option : options) {
    for (const Type& part : option.kind == Kind::Union ? option.items : std::vector{option}) {
      if (part.kind == Kind::Any) return part;
      if (std::ranges::find(result.items, part) == result.items.end()) result.items.push_back(part);
    }
  }
  std::ranges::stable_partition(result.items, [](const Type& part) { return part.kind != Kind::None; });
  return result.items.size() == 1 ? result.items[0] : result;
}

Type named_tuple(const Expr& name, const Expr& fields) {
  Type type(Kind::Tuple, {}, name.value.as_str());
  for (const Expr& field : fields.parts) {
    if (field.kind != Expr::Kind::Pair || !field.parts[0].value.is_str()) return Kind::Any;
    type.fields.emplace_back(field.parts[0].value.as_str());
    type.items.push_back(type_from_annotation(field.parts[1]));
  }
  return type;
}

Type generic_type(const std::string& name, std::span<const Expr> arguments) {
  if (name == "NamedTuple" && arguments.size() == 2 && arguments[0].value.is_str()) {
    return named_tuple(arguments[0], arguments[1]);
  }
  std::vector<Type> items;
  for (const Expr& argument : arguments) items.push_back(type_from_annotation(argument));
  if (name == "Tuple" || name == "tuple") {
    const bool open = arguments.size() == 2 && arguments[1].value.kind() == Value::Kind::Ellipsis;
    return open ? Type(Kind::Sequence, {items[0]}) : Type(Kind::Tuple, items);
  }
  if (name == "Union") return union_of(items);
  if (items.size() == 2 && (name == "Dict" || name == "dict")) return {Kind::Dict, items};
  if (items.size() != 1) return Kind::Any;
  if (name == "Optional") return union_of({items[0], Kind::None});
  if (name == "List" || name == "list") return {Kind::List, items};
  return name == "Final" ? items[0] : Kind::Any;
}

}  // namespace

std::string dotted_name(const Expr& expr) {
  guard_stack();
  if (expr.kind == Expr::Kind::Name) return expr.name.text();
  if (expr.kind != Expr::Kind::Attribute) return "";
  const std::string owner = dotted_name(expr.parts[0]);
  return owner.empty() ? "" : owner + "." + expr.name.text();
}

Type type_from_annotation(const Expr& annotation) {
  guard_stack();
  if (annotation.kind == Expr::Kind::Literal) return annotation.value.is_none() ? Kind::None : Kind::Any;
  if (annotation.kind == Expr::Kind::Binary && annotation.name == "|") {
    return union_of({type_from_annotation(annotation.parts[0]), type_from_annotation(annotation.parts[1])});
  }
  if (annotation.kind == Expr::Kind::Subscript) {
    const Expr& inside = annotation.parts[1];
    return generic_type(last_name(annotation.parts[0]),
                        inside.kind == Expr::Kind::Tuple ? std::span(inside.parts) : std::span(&inside, 1));
  }
  const std::string name = dotted_name(annotation);
  if (name.empty()) return Kind::Any;
  if (name == "list" || name == "List") return {Kind::List, {Kind::Any}};
  if (name == "tuple" || name == "Tuple") return {Kind::Sequence, {Kind::Any}};
  if (name == "dict" || name == "Dict") return {Kind::Dict, {Kind::Any, Kind::Any}};
  const bool is_qualified = name.starts_with("torch.") || name.starts_with("typing.");
  const std::string_view bare = std::string_view(name).substr(is_qualified ? name.find('.') + 1 : 0);
  for (const auto& [known, kind] : kNamedTypes) {
    if (bare == known) return kind;
  }
  return {Kind::Class, {}, name};
}

Type parse_type(std::string_view text) {
  return type_from_annotation(parse_expression(make_ref<Source>("<type>", text)));
}

}  // namespace rl
