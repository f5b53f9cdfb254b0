#include "script/expression_parser.h"

#include <charconv>
#include <unordered_set>

#include "runtime/complex_number.h"
#include "runtime/protocol.h"

namespace rl {
namespace {

using Kind = Expr::Kind;

constexpr int kMaxDepth = 1500;

struct Precedence {
  Word symbol;
  int level;
};

constexpr Precedence kPrecedences[] = {
    {"|", 1}, {"^", 2}, {"&", 3}, {"<<", 4}, {">>", 4}, {"+", 5},
    {"-", 5}, {"*", 6}, {"/", 6}, {"//", 6}, {"%", 6},  {"@", 6},
};

constexpr Word kComparisons[] = {"<", ">", "<=", ">=", "==", "!=", "in", "is"};

int precedence_of(const Token& token) {
  for (const auto& [known, precedence] : kPrecedences) {
    if (known == token.word) return precedence;
  }
  return 0;
}

// An initializer list would copy whole trees.
template <class... Parts>
std::vector<Expr> parts_of(Parts... parts) {
  std::vector<Expr> all;
  all.reserve(sizeof...(parts));
  (all.push_back(std::move(parts)), ...);
  return all;
}

Expr literal(Span span, Value value) { return {.kind = Kind::Literal, .span = span, .value = std::move(value)}; }

// The text from `begin` to the last of the tokens.
std::string without_comments(std::string_view text, uint32_t begin, std::span<const Token> tokens) {
  std::string kept;
  for (const Token& token : tokens) {
    for (bool in_comment = false; begin < token.span.end; ++begin) {
      in_comment = begin < token.span.begin && text[begin] != '\n' && (in_comment || text[begin] == '#');
      if (!in_comment) kept += text[begin];
    }
  }
  return kept;
}

}  // namespace

ExpressionParser::Nesting::Nesting(ExpressionParser& parser, int cost)
    : parser_(parser), outer_depth_(parser.depth_), outer_deepest_(std::exchange(parser.deepest_, parser.depth_)) {
  deepen(cost);
}

ExpressionParser::Nesting::~Nesting() {
  parser_.depth_ = outer_depth_;
  parser_.deepest_ = std::max(parser_.deepest_, outer_deepest_);
}

void ExpressionParser::Nesting::deepen(int cost) {
  if (cost > 0) guard_stack();
  parser_.depth_ += cost;
  parser_.deepest_ += cost;
  if (parser_.deepest_ > kMaxDepth) fail_at(parser_.source_, parser_.peek().span, "this code is nested too deeply");
}

std::string_view ExpressionParser::text_of(const Token& token) const {
  return {source_->text.data() + token.span.begin, token.span.end - token.span.begin};
}

bool ExpressionParser::take(Token::Kind kind) { return peek().kind == kind && (advance(), true); }

void ExpressionParser::expect(Word word) {
  if (!take(word)) expected(format("'{}'", word.text()));
}

void ExpressionParser::expected(std::string_view what) const {
  static constexpr const char* kUnseen[] = {"the end of the line", "an indented line", "the end of the block",
                                            "the end"};
  const int unseen = static_cast<int>(peek().kind) - static_cast<int>(Token::Kind::Newline);
  const std::string found = unseen >= 0 ? kUnseen[unseen] : format("'{}'", text_of(peek()));
  Span span = peek().span;
  if (span.begin >= source_->text.size() && !source_->text.empty()) span.begin = source_->text.size() - 1;
  fail_at(source_, span, format("syntax error: expected {} but found {}", what, found));
}

Symbol ExpressionParser::identifier() {
  if (peek().kind != Token::Kind::Name || peek().is_keyword) expected("a name");
  return Symbol(text_of(advance()));
}

Span ExpressionParser::span_from(uint32_t begin) const {
  return {begin, std::max(begin, tokens_[std::clamp<size_t>(next_, 1, tokens_.size()) - 1].span.end)};
}

bool ExpressionParser::at_expression() const {
  if (peek().kind == Token::Kind::Name) return !peek().is_keyword || at("not") || at("lambda") || at("await");
  if (peek().kind != Token::Kind::Symbol) return peek().kind < Token::Kind::Symbol;
  return at("...") || at("(") || at("[") || at("{") || at("+") || at("-") || at("~") || at("*");
}

Expr ExpressionParser::node(Kind kind, uint32_t begin, std::vector<Expr> parts, std::string_view name) const {
  return {kind, span_from(begin), std::move(parts), Symbol(name)};
}

Expr ExpressionParser::whole_expression() {
  Expr result = expressions();
  if (peek().kind != Token::Kind::End) expected("the end of the expression");
  return result;
}

Expr ExpressionParser::separated(Expr (ExpressionParser::*item)()) {
  const uint32_t begin = peek().span.begin;
  Expr result = (this->*item)();
  if (!at(",")) return result;
  std::vector<Expr> items = parts_of(std::move(result));
  while (take(",") && (at_expression() || at(":"))) {
    if (at(":") && item != &ExpressionParser::subscript) break;
    items.push_back((this->*item)());
  }
  result = node(Kind::Tuple, begin, std::move(items));
  return result;
}

Expr ExpressionParser::expressions() { return separated(&ExpressionParser::starred_expression); }

Expr ExpressionParser::targets() { return separated(&ExpressionParser::target); }

Expr ExpressionParser::starred_expression() { return at("*") ? target() : expression(); }

Expr ExpressionParser::target() {
  const uint32_t begin = peek().span.begin;
  return take("*") ? node(Kind::Starred, begin, parts_of(binary(1))) : binary(1);
}

Expr ExpressionParser::expression() {
  const Nesting nesting(*this, kBracketCost);
  const uint32_t begin = peek().span.begin;
  if (at("lambda")) return lambda();
  if (take("yield")) {
    const bool from = take("from");
    return node(Kind::Yield, begin, parts_of(from || at_expression() ? expressions() : Expr()), from ? "from" : "");
  }
  if (peek().kind == Token::Kind::Name && at(":=", 1)) {
    const Symbol name = identifier();
    advance();
    return node(Kind::Walrus, begin, parts_of(expression()), name.text());
  }
  return conditional_expression();
}

// From here to `postfix`, a function has one variable for its result, so a plain name passes through all with no move.
Expr ExpressionParser::conditional_expression() {
  const uint32_t begin = peek().span.begin;
  Expr value = disjunction();
  if (take("if")) {
    Expr condition = disjunction();
    expect("else");
    value = node(Kind::Conditional, begin, parts_of(std::move(condition), std::move(value), expression()));
  }
  return value;
}

Expr ExpressionParser::lambda() {
  const uint32_t begin = advance().span.begin;
  auto function = std::make_shared<FunctionSyntax>();
  function->source = source_;
  function->name = Symbol("<lambda>");
  function->parameters = parameters(":");
  Expr body = expression();
  function->span = span_from(begin);
  const Span span = body.span;
  function->body.push_back({Stmt::Kind::Return, span, parts_of(std::move(body))});
  return {.kind = Kind::Lambda, .span = function->span, .function = function};
}

std::vector<ParameterSyntax> ExpressionParser::parameters(Word closing) {
  std::vector<ParameterSyntax> all;
  std::unordered_set<Symbol> names;
  for (auto next_kind = Parameter::Kind::Normal; !take(closing); at(closing) ? void() : expect(",")) {
    if (take("/")) {
      for (ParameterSyntax& earlier : all) earlier.kind = Parameter::Kind::PositionalOnly;
      continue;
    }
    const Parameter::Kind kind = take("**") ? Parameter::Kind::Keywords : take("*") ? Parameter::Kind::Rest : next_kind;
    if (kind == Parameter::Kind::Rest) next_kind = Parameter::Kind::KeywordOnly;
    if (kind == Parameter::Kind::Rest && at(",")) continue;
    const Span span = peek().span;
    ParameterSyntax parameter{identifier(), kind, {}, {}};
    if (!names.insert(parameter.name).second) {
      fail_at(source_, span, format("syntax error: two parameters are called {}", parameter.name));
    }
    if (closing != ":" && take(":")) parameter.annotation = starred_expression();
    if (take("=")) parameter.default_value = expression();
    all.push_back(std::move(parameter));
  }
  return all;
}

Expr ExpressionParser::disjunction() {
  const uint32_t begin = peek().span.begin;
  Expr left = conjunction();
  if (take("or")) {
    const Nesting nesting(*this, 3);
    left = node(Kind::Or, begin, parts_of(std::move(left), disjunction()));
  }
  return left;
}

Expr ExpressionParser::conjunction() {
  const uint32_t begin = peek().span.begin;
  Expr left = negation();
  if (take("and")) {
    const Nesting nesting(*this, 3);
    left = node(Kind::And, begin, parts_of(std::move(left), conjunction()));
  }
  return left;
}

Expr ExpressionParser::negation() {
  const uint32_t begin = peek().span.begin;
  if (!take("not")) return comparison();
  const Nesting nesting(*this, 1);
  return node(Kind::Unary, begin, parts_of(negation()), "not");
}

Expr ExpressionParser::comparison() {
  const uint32_t begin = peek().span.begin;
  Nesting nesting(*this, 0);
  Expr result = binary(1);
  for (bool is_first = true;; is_first = false) {
    const bool two_words = (at("not") && at("in", 1)) || (at("is") && at("not", 1));
    if (!two_words && std::ranges::count(kComparisons, peek().word) == 0) return result;
    const std::string_view name = !two_words ? text_of(peek()) : at("is") ? "is not" : "not in";
    next_ += two_words ? 2 : 1;
    nesting.deepen(3);
    std::vector<Expr> chain = is_first ? parts_of(std::move(result)) : std::move(result.parts);
    chain.push_back(node(Kind::Unary, begin, parts_of(binary(1)), name));
    result = node(Kind::Compare, begin, std::move(chain));
  }
}

Expr ExpressionParser::binary(int least_precedence) {
  const uint32_t begin = peek().span.begin;
  Nesting nesting(*this, 0);
  Expr left = unary();
  for (int precedence = 0; (precedence = precedence_of(peek())) >= least_precedence;) {
    const std::string_view name = text_of(advance());
    nesting.deepen(1);
    left = node(Kind::Binary, begin, parts_of(std::move(left), binary(precedence + 1)), name);
  }
  return left;
}

Expr ExpressionParser::unary() {
  const uint32_t begin = peek().span.begin;
  const Nesting nesting(*this, 1);
  // The sign is parsed with its number, since the magnitude of INT64_MIN does not fit in an int64.
  if (at("-") && peek(1).kind == Token::Kind::Number && !at("**", 2) && !at(".", 2)) {
    advance();
    return number(true);
  }
  if (at("-") || at("+") || at("~")) {
    const std::string_view name = text_of(advance());
    return node(Kind::Unary, begin, parts_of(unary()), name);
  }
  if (take("await")) return node(Kind::Unsupported, begin, parts_of(unary()), "await");
  return power();
}

Expr ExpressionParser::power() {
  const uint32_t begin = peek().span.begin;
  Expr value = postfix();
  if (take("**")) value = node(Kind::Binary, begin, parts_of(std::move(value), unary()), "**");
  return value;
}

Expr ExpressionParser::postfix() {
  const uint32_t begin = peek().span.begin;
  Nesting nesting(*this, 0);
  Expr value = atom();
  for (;; nesting.deepen(1)) {
    if (take(".")) {
      if (peek().kind != Token::Kind::Name) expected("a name");
      const std::string_view name = text_of(advance());
      value = node(Kind::Attribute, begin, parts_of(std::move(value)), name);
    } else if (take("(")) {
      std::vector<Expr> parts = call_arguments();
      parts.insert(parts.begin(), std::move(value));
      value = node(Kind::Call, begin, std::move(parts));
    } else if (take("[")) {
      Expr index = separated(&ExpressionParser::subscript);
      if (index.kind == Kind::Starred) index = node(Kind::Tuple, begin, parts_of(std::move(index)));
      expect("]");
      value = node(Kind::Subscript, begin, parts_of(std::move(value), std::move(index)));
    } else {
      return value;
    }
  }
}

Expr ExpressionParser::subscript() {
  const uint32_t begin = peek().span.begin;
  if (take("*")) return node(Kind::Starred, begin, parts_of(expression()));
  Expr start = at(":") ? Expr() : expression();
  if (!take(":")) return start;
  Expr stop = at_expression() ? expression() : Expr();
  Expr step = take(":") && at_expression() ? expression() : Expr();
  return node(Kind::Slice, begin, parts_of(std::move(start), std::move(stop), std::move(step)));
}

std::vector<Expr> ExpressionParser::call_arguments() {
  std::vector<Expr> arguments;
  for (bool after_keyword = false; !take(")"); at(")") ? void() : expect(",")) {
    const uint32_t begin = peek().span.begin;
    if (at("*") || at("**")) {
      const Kind kind = text_of(advance()) == "*" ? Kind::Starred : Kind::DoubleStarred;
      arguments.push_back(node(kind, begin, parts_of(expression())));
    } else if (peek().kind == Token::Kind::Name && at("=", 1)) {
      const std::string_view name = text_of(advance());
      advance();
      arguments.push_back(node(Kind::Keyword, begin, parts_of(expression()), name));
      after_keyword = true;
    } else {
      if (after_keyword) expected("a keyword argument");
      Expr value = expression();
      arguments.push_back(at_clause() ? comprehension(std::move(value), "generator", begin) : std::move(value));
    }
  }
  return arguments;
}

Expr ExpressionParser::atom() {
  const Span span = peek().span;
  if (peek().kind == Token::Kind::Number) return number(false);
  if (peek().kind == Token::Kind::String) return strings();
  if (at("(")) return display(")");
  if (at("[")) return display("]");
  if (at("{")) return display("}");
  if (take("None")) return literal(span, {});
  if (take("True")) return literal(span, true);
  if (take("False")) return literal(span, false);
  if (take("...")) return literal(span, Value::ellipsis());
  if (peek().kind != Token::Kind::Name || peek().is_keyword) expected("an expression");
  return {.kind = Kind::Name, .span = span, .name = identifier()};
}

Expr ExpressionParser::display_item() {
  const uint32_t begin = peek().span.begin;
  if (take("**")) return node(Kind::DoubleStarred, begin, parts_of(binary(1)));
  Expr item = starred_expression();
  return take(":") ? node(Kind::Pair, begin, parts_of(std::move(item), expression())) : std::move(item);
}

Expr ExpressionParser::display(Word closing) {
  const uint32_t begin = advance().span.begin;
  const auto is_entry = [](const Expr& item) { return item.kind == Kind::Pair || item.kind == Kind::DoubleStarred; };
  std::vector<Expr> items;
  bool comma = false;
  while (!at(closing) && (items.empty() || comma)) {
    items.push_back(closing == "}" ? display_item() : starred_expression());
    if (is_entry(items.back()) != is_entry(items[0])) {
      fail_at(source_, items.back().span, "syntax error: a dict needs key: value");
    }
    if (items.size() == 1 && at_clause()) {
      const char* kind = closing == ")" ? "generator" : closing == "]" ? "list" : is_entry(items[0]) ? "dict" : "set";
      Expr result = comprehension(std::move(items[0]), kind, begin);
      expect(closing);
      return result;
    }
    comma = take(",");
  }
  expect(closing);
  if (closing == ")" && items.size() == 1 && !comma) return std::move(items[0]);
  const Kind braces = items.empty() || is_entry(items[0]) ? Kind::Dict : Kind::Set;
  return node(closing == ")" ? Kind::Tuple : closing == "]" ? Kind::List : braces, begin, std::move(items));
}

Expr ExpressionParser::comprehension(Expr element, std::string_view kind, uint32_t begin) {
  Nesting nesting(*this, 0);
  std::vector<Expr> parts = parts_of(std::move(element));
  bool is_async = false;
  while (at_clause()) {
    is_async |= take("async");
    const uint32_t clause_begin = advance().span.begin;
    std::vector<Expr> clause = parts_of(targets());
    expect("in");
    do {
      nesting.deepen(kBracketCost);
      clause.push_back(disjunction());
    } while (take("if"));
    parts.push_back(node(Kind::Clause, clause_begin, std::move(clause)));
  }
  if (is_async) return node(Kind::Unsupported, begin, {}, "'async for'");
  return node(Kind::Comprehension, begin, std::move(parts), kind);
}

Expr ExpressionParser::number(bool negative) {
  const Span span = peek().span;
  std::string digits;
  for (const char letter : text_of(advance())) {
    if (letter != '_') digits += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  const bool is_imaginary = digits.ends_with('j');
  if (is_imaginary) digits.pop_back();
  const char* const end = digits.data() + digits.size();
  const int base = digits.starts_with("0x") ? 16 : digits.starts_with("0o") ? 8 : digits.starts_with("0b") ? 2 : 10;
  uint64_t whole = 0;
  const std::from_chars_result read = std::from_chars(digits.data() + (base == 10 ? 0 : 2), end, whole, base);
  if (!is_imaginary && read.ptr == end && read.ec != std::errc::invalid_argument) {
    if (read.ec != std::errc() || whole > uint64_t{INT64_MAX} + negative) {
      return node(Kind::Unsupported, span.begin, {}, "an int of more than 64 bits");
    }
    return literal(span, static_cast<int64_t>(negative ? -whole : whole));
  }
  double real = 0;
  if (std::from_chars(digits.data(), end, real).ptr != end) fail_at(source_, span, "syntax error: this is no number");
  real = parse_real(digits);
  if (is_imaginary) return literal(span, negative ? complex_number(-0.0, -real) : complex_number(0, real));
  return literal(span, negative ? -real : real);
}

Expr ExpressionParser::strings() {
  const uint32_t begin = peek().span.begin;
  std::vector<Expr> parts;
  std::string_view unsupported;
  while (peek().kind == Token::Kind::String) {
    const Token& token = advance();
    const std::string_view text = text_of(token);
    const std::string_view prefix = text.substr(0, text.find_first_of("'\""));
    const auto has = [&](const char* letters) { return prefix.find_first_of(letters) != std::string_view::npos; };
    const uint32_t quotes = text.size() >= prefix.size() + 6 && text[prefix.size() + 1] == text[prefix.size()] ? 3 : 1;
    const Span inside{static_cast<uint32_t>(token.span.begin + prefix.size() + quotes), token.span.end - quotes};
    if (has("bBtT")) unsupported = has("bB") ? "a bytes literal" : "a template string";
    if (has("fF")) {
      formatted_parts(inside, has("rR"), false, parts);
    } else {
      parts.push_back(literal(inside, has("rRbBtT") ? source_->text.substr(inside.begin, inside.end - inside.begin)
                                                    : decode_escapes(source_, inside)));
    }
  }
  if (!unsupported.empty()) return node(Kind::Unsupported, begin, {}, unsupported);
  std::string joined;
  for (const Expr& part : parts) {
    if (part.kind != Kind::Literal) return node(Kind::Joined, begin, std::move(parts));
    joined += part.value.as_str();
  }
  return literal(span_from(begin), std::move(joined));
}

// Reads text and fields up to the span's end, or in a field's specification, up to its closing brace.
uint32_t ExpressionParser::formatted_parts(Span span, bool raw, bool in_field, std::vector<Expr>& parts) {
  const Nesting nesting(*this, kBracketCost);
  const std::string& text = source_->text;
  uint32_t at = span.begin;
  while (at < span.end) {
    const auto brace = static_cast<uint32_t>(std::min<size_t>(text.find_first_of("{}", at), span.end));
    const bool doubled = !in_field && brace + 1 < span.end && text[brace + 1] == text[brace];
    const Span plain{at, brace + doubled};
    if (plain.end > at) {
      parts.push_back(literal(plain, raw ? text.substr(at, plain.end - at) : decode_escapes(source_, plain)));
    }
    if (brace == span.end || (in_field && text[brace] == '}')) return brace;
    if (!doubled && text[brace] == '}') {
      fail_at(source_, {brace, brace + 1}, "syntax error: a single '}' in an f-string");
    }
    at = doubled ? brace + 2 : field({brace + 1, span.end}, raw, parts);
  }
  return at;
}

// Reads from just inside a field's brace to just past its end.
uint32_t ExpressionParser::field(Span span, bool raw, std::vector<Expr>& parts) {
  const std::string& text = source_->text;
  std::vector<Token> tokens = tokenize_field(source_, span);
  uint32_t at = tokens.back().span.begin;
  const Span code{span.begin, at};
  const bool echoes = tokens.size() > 2 && text_of(tokens[tokens.size() - 2]) == "=";
  if (echoes) {
    parts.push_back(literal(code, without_comments(text, span.begin, tokens)));
    tokens.erase(tokens.end() - 2);
  }
  ExpressionParser inner(source_, std::move(tokens), depth_);
  Expr value = inner.whole_expression();
  deepest_ = std::max(deepest_, inner.deepest_);
  std::string_view conversion = echoes && text[at] == '}' ? "r" : "";
  if (at < span.end && text[at] == '!') {
    const std::vector<Token> rest = tokenize_field(source_, {at + 1, span.end});
    conversion = text_of(rest[0]);
    if (rest.size() != 2 || (conversion != "r" && conversion != "s" && conversion != "a")) {
      fail_at(source_, {at, at + 1}, "syntax error: a conversion in an f-string must be r, s or a");
    }
    at = rest.back().span.begin;
  }
  Expr specification{Kind::Joined, code};
  if (at < span.end && text[at] == ':') at = formatted_parts({at + 1, span.end}, raw, true, specification.parts);
  if (at >= span.end || text[at] != '}') fail_at(source_, span, "syntax error: this field of an f-string has no '}'");
  parts.push_back({Kind::Field, code, parts_of(std::move(value), std::move(specification)), Symbol(conversion)});
  return at + 1;
}

Expr parse_expression(const Ref<const Source>& source) {
  const Span all{0, static_cast<uint32_t>(source->text.size())};
  return ExpressionParser(source, tokenize_expression(source, all)).whole_expression();
}

}  // namespace rl
