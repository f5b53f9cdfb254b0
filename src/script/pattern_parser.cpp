#include "script/pattern_parser.h"

#include <algorithm>

#include "script/syntax_builder.h"

namespace rl {
namespace {

using Kind = Expr::Kind;

// Their one positional pattern is matched against the subject itself.
constexpr std::string_view kWholeTypes[] = {"bool", "dict", "float", "frozenset", "int", "list", "set", "str", "tuple"};

Expr all_of(const SyntaxBuilder& make, std::vector<Expr> conditions) {
  Expr result = std::move(conditions.back());
  for (size_t i = conditions.size() - 1; i-- > 0;) result = make.node(Kind::And, {conditions[i], std::move(result)});
  return result;
}

}  // namespace

Expr PatternParser::case_pattern(const Expr& subject) {
  const std::optional<int64_t> count = count_items();
  return count ? sequence(subject, *count) : pattern(subject);
}

Expr PatternParser::pattern(const Expr& subject) {
  Nesting nesting(*this, kBracketCost);
  const SyntaxBuilder make{peek().span};
  Expr result = closed_pattern(subject);
  for (; take("|"); nesting.deepen(3)) result = make.node(Kind::Or, {result, closed_pattern(subject)});
  return take("as") ? all_of(make, {result, capture(subject)}) : result;
}

Expr PatternParser::capture(const Expr& value) {
  const SyntaxBuilder make{peek().span};
  const Symbol name = identifier();
  return make.node(Kind::Tuple, {name == "_" ? make.literal({}) : make.node(Kind::Walrus, {value}, name)});
}

Expr PatternParser::closed_pattern(const Expr& subject) {
  const SyntaxBuilder make{peek().span};
  if (at("(") || at("[")) {
    const bool round = text_of(advance()) == "(";
    const std::optional<int64_t> count = count_items();
    Expr result = count || !round ? sequence(subject, count.value_or(1)) : pattern(subject);
    expect(round ? Word(")") : Word("]"));
    return result;
  }
  if (take("{")) return mapping(subject);
  if (at("None") || at("True") || at("False")) return make.compare(subject, "is", unary());
  if (peek().kind == Token::Kind::Name && !at(".", 1) && !at("(", 1)) return capture(subject);
  const Expr value = dotted_value();
  return take("(") ? instance(subject, value) : make.compare(subject, "==", value);
}

Expr PatternParser::dotted_value() {
  if (peek().kind != Token::Kind::Name || at("None") || at("True") || at("False")) {
    const SyntaxBuilder make{peek().span};
    Expr value = unary();
    if (!at("+") && !at("-")) return value;
    const Symbol sign(text_of(advance()));  // of a complex number's imaginary part
    return make.node(Kind::Binary, {std::move(value), unary()}, sign);
  }
  Nesting nesting(*this, 0);
  const SyntaxBuilder make{peek().span};
  Expr value = make.name(identifier());
  for (; take("."); nesting.deepen(1)) value = make.node(Kind::Attribute, {value}, identifier());
  return value;
}

std::optional<int64_t> PatternParser::count_items() const {
  int64_t count = 0;
  bool expects_item = true;
  bool is_plain = true;
  int depth = 0;
  for (size_t ahead = 0; peek(ahead).kind < Token::Kind::Newline; ++ahead) {
    const bool closes = at(")", ahead) || at("]", ahead) || at("}", ahead);
    if (depth == 0 && (closes || at(":", ahead) || at("if", ahead))) break;
    count += expects_item;
    expects_item = depth == 0 && at(",", ahead);
    is_plain &= !expects_item && !(depth == 0 && at("*", ahead));
    depth += (at("(", ahead) || at("[", ahead) || at("{", ahead)) - closes;
  }
  return is_plain && count == 1 ? std::nullopt : std::optional(count);
}

Expr PatternParser::sequence(const Expr& subject, int64_t count) {
  Nesting nesting(*this, 0);
  const SyntaxBuilder make{peek().span};
  std::vector<Expr> conditions{make.call("prim::IsSequence", {subject}), {}};
  bool starred = false;
  for (int64_t i = 0; i < count; ++i, take(",")) {
    nesting.deepen(3);
    if (!starred && take("*")) {
      starred = true;
      const Expr rest =
          make.node(Kind::Slice, {make.literal(i), i + 1 < count ? make.literal(i + 1 - count) : Expr(), {}});
      conditions.push_back(capture(make.call("aten::list", {make.node(Kind::Subscript, {subject, rest})})));
    } else {
      conditions.push_back(pattern(make.node(Kind::Subscript, {subject, make.literal(starred ? i - count : i)})));
    }
  }
  conditions[1] = make.compare(make.call("aten::len", {subject}), starred ? ">=" : "==", make.literal(count - starred));
  return all_of(make, std::move(conditions));
}

Expr PatternParser::mapping(const Expr& subject) {
  Nesting nesting(*this, 0);
  const SyntaxBuilder make{peek().span};
  std::vector<Expr> conditions{make.call("prim::IsMapping", {subject})};
  Expr keys = make.node(Kind::Tuple, {});
  for (; !take("}"); at("}") ? void() : expect(",")) {
    nesting.deepen(6);
    if (take("**")) {
      conditions.push_back(capture(make.call("prim::WithoutKeys", {subject, keys})));
      continue;
    }
    const Expr key = keys.parts.emplace_back(dotted_value());
    expect(":");
    conditions.push_back(make.compare(key, "in", subject));
    conditions.push_back(pattern(make.node(Kind::Subscript, {subject, key})));
  }
  return all_of(make, std::move(conditions));
}

Expr PatternParser::instance(const Expr& subject, const Expr& type) {
  Nesting nesting(*this, 0);
  const SyntaxBuilder make{type.span};
  std::vector<Expr> conditions{make.call("prim::isinstance", {subject, type})};
  const Expr positional = make.node(Kind::Attribute, {type}, Symbol("__match_args__"));
  for (int64_t i = 0; !take(")"); ++i, at(")") ? void() : expect(",")) {
    nesting.deepen(6);
    Expr name = make.node(Kind::Subscript, {positional, make.literal(i)});
    if (at("=", 1)) {
      name = make.literal(identifier().text());
      advance();
    } else if (std::ranges::count(kWholeTypes, dotted_name(type)) > 0) {
      conditions.push_back(pattern(subject));
      continue;
    }
    conditions.push_back(make.call("prim::hasattr", {subject, name}));
    conditions.push_back(pattern(make.call("prim::getattr", {subject, name})));
  }
  return all_of(make, std::move(conditions));
}

}  // namespace rl
