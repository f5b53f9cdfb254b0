#include "runtime/protocol.h"
#include "runtime/type_test.h"
#include "script/generators.h"
#include "script/lowering.h"

namespace rl {
namespace {

using Kind = Expr::Kind;

struct OperatorSymbol {
  std::string_view symbol;
  std::string_view op;
  std::string_view in_place = {};
};

constexpr OperatorSymbol kBinarySymbols[] = {
    {"+", "aten::add", "aten::add_"},
    {"-", "aten::sub", "aten::sub_"},
    {"*", "aten::mul", "aten::mul_"},
    {"/", "aten::div", "aten::div_"},
    {"//", "aten::floordiv", "aten::floordiv_"},
    {"%", "aten::remainder", "aten::remainder_"},
    {"**", "aten::pow", "aten::pow_"},
    {"@", "aten::matmul"},
    {"&", "aten::__and__", "aten::__iand__"},
    {"|", "aten::__or__", "aten::__ior__"},
    {"^", "aten::__xor__", "aten::__ixor__"},
    {"<<", "aten::__lshift__", "aten::__ilshift__"},
    {">>", "aten::__rshift__", "aten::__irshift__"},
    {"==", "aten::eq"},
    {"!=", "aten::ne"},
    {"<", "aten::lt"},
    {"<=", "aten::le"},
    {">", "aten::gt"},
    {">=", "aten::ge"},
    {"is", "aten::__is__"},
    {"is not", "aten::__isnot__"},
};

constexpr OperatorSymbol kUnarySymbols[] = {
    {"-", "aten::neg"},
    {"+", "aten::positive"},
    {"~", "aten::__invert__"},
    {"not", "aten::__not__"},
};

bool is_starred(const Expr& expr) { return expr.kind == Kind::Starred || expr.kind == Kind::DoubleStarred; }

bool is_named_argument(const Expr& expr) { return expr.kind == Kind::Keyword || expr.kind == Kind::DoubleStarred; }

bool is_generic_type(const Expr& expr) {
  return expr.kind == Kind::Subscript && type_from_annotation(expr).kind != Type::Kind::Any;
}

}  // namespace

Var Lowering::lower(const Expr& expr) {
  guard_stack();
  const std::vector<Expr>& parts = expr.parts;
  const Span span = expr.span;
  if (const std::optional<Meaning> meaning = resolve(expr)) return value_of(*meaning, expr);
  switch (expr.kind) {
    case Kind::Name:
      return is_hosts_variable(expr.name) ? get_attribute(constant(globals_.variables(), span), expr)
                                          : read(expr.name, span);
    case Kind::Literal: return constant(expr.value, span);
    case Kind::Attribute: return get_attribute(lower(parts[0]), expr);
    case Kind::Subscript: return apply("aten::__getitem__", {lower(parts[0]), lower(parts[1])}, span);
    case Kind::Slice:
      return apply("prim::slice",
                   {lower_or_none(parts[0], span), lower_or_none(parts[1], span), lower_or_none(parts[2], span)}, span);
    case Kind::Call: return call(expr);
    case Kind::Unary:
      if (expr.name == "not") return negate(lower(parts[0]), span);
      return apply(std::ranges::find(kUnarySymbols, expr.name.text(), &OperatorSymbol::symbol)->op, {lower(parts[0])},
                   span);
    case Kind::Binary: {
      const Var left = lower(parts[0]);
      return operate(expr.name.text(), left, lower(parts[1]), span);
    }
    case Kind::Compare: return compare(lower(parts[0]), std::span(parts).subspan(1));
    case Kind::And:
    case Kind::Or: return short_circuit(expr);
    case Kind::Conditional:
      return branch(
          lower(parts[0]), parts[0].span, [&] { return Vars{lower(parts[1])}; },
          [&] { return Vars{lower(parts[2])}; })[0];
    case Kind::Tuple: return sequence(parts, "prim::TupleConstruct", span);
    case Kind::List: return sequence(parts, "prim::ListConstruct", span);
    case Kind::Set: return apply("prim::set", {sequence(parts, "prim::TupleConstruct", span)}, span);
    case Kind::Dict: return dictionary(parts, span);
    case Kind::Comprehension: return comprehension(expr);
    case Kind::Lambda: return closure(*expr.function);
    case Kind::Walrus: {
      const Var value = lower(parts[0]);
      write(expr.name, value, span);
      return value;
    }
    case Kind::Joined: return sequence(parts, "prim::JoinStrings", span);
    case Kind::Field:
      return apply("prim::FormatValue", {lower(parts[0]), constant(expr.name.text(), span), lower(parts[1])}, span);
    case Kind::Yield:
      return unsupported("a yield must be a statement or the value of an assignment, and not be in a finally block",
                         span);
    case Kind::Unsupported: return unsupported(format("{} is not supported", expr.name), span);
    default: fail_at(syntax_->source, span, "syntax error: this cannot stand here");
  }
}

Var Lowering::lower_or_none(const Expr& expr, Span span) { return expr ? lower(expr) : constant({}, span); }

// The meaning of a global name, or of a member of a package.
std::optional<Meaning> Lowering::resolve(const Expr& expr) {
  guard_stack();
  if (expr.kind == Kind::Builtin) return Meaning::of(find_operator(expr.name.text(), dialect_));
  for (const Lowering* owner = this; owner && expr.kind == Kind::Name && owner->scoped(expr.name) == expr.name;
       owner = owner->enclosing_) {
    if (const auto imported = owner->imports_.find(expr.name); imported != owner->imports_.end()) {
      binds_names_ = true;
      return imported->second;
    }
    if (owner->scope_.locals.contains(expr.name)) break;
  }
  if (expr.kind == Kind::Name && is_hosts_variable(expr.name)) return std::nullopt;
  if (expr.kind == Kind::Name) {
    if (is_local(expr.name)) return std::nullopt;
    Meaning meaning = globals_.resolve(expr.name);
    binds_names_ |= meaning.kind != Meaning::Kind::Variable || meaning.members;
    return meaning;
  }
  if (expr.kind != Kind::Attribute) return std::nullopt;
  const std::optional<Meaning> owner = resolve(expr.parts[0]);
  if (!owner || !owner->members) return std::nullopt;
  Meaning member = owner->members->resolve(expr.name);
  if (member.kind == Meaning::Kind::Undefined && owner->kind != Meaning::Kind::Package) return std::nullopt;
  return member;
}

Var Lowering::value_of(const Meaning& meaning, const Expr& expr) {
  switch (meaning.kind) {
    case Meaning::Kind::Constant: return constant(meaning.value, expr.span);
    case Meaning::Kind::Operator: return constant(meaning.op->as_callable(), expr.span);
    case Meaning::Kind::Package:
      return unsupported(format("{} cannot be used as a value", dotted_name(expr)), expr.span);
    case Meaning::Kind::Variable: {
      Instruction& instruction = emit(Op::GetGlobal, expr.span);
      instruction.name = meaning.name;
      instruction.constant = meaning.value;
      return instruction.outputs[0];
    }
    default: {
      const std::string message = format("undefined value {}", dotted_name(expr));
      if (expr.kind == Kind::Name) fail_at(syntax_->source, expr.span, message);
      return unsupported(message, expr.span);
    }
  }
}

Symbol Lowering::attribute_name(const Expr& attribute) {
  const std::string& name = attribute.name.text();
  if (!name.starts_with("__") || name.ends_with("__")) return attribute.name;
  const std::string owner = globals_.enclosing_class();
  const size_t first_letter = owner.find_first_not_of('_');
  return first_letter == std::string::npos ? attribute.name : Symbol("_" + owner.substr(first_letter) + name);
}

Var Lowering::get_attribute(Var object, const Expr& attribute) {
  Instruction& instruction = emit(Op::GetAttr, attribute.span, {object});
  instruction.name = attribute_name(attribute);
  instruction.target = &find_operator("attribute::" + instruction.name.text());
  return instruction.outputs[0];
}

Var Lowering::operate(std::string_view symbol, Var left, Var right, Span span, bool in_place) {
  if (symbol == "in") return apply("aten::__contains__", {right, left}, span);
  if (symbol == "not in") return negate(operate("in", left, right, span), span);
  const auto* entry = std::ranges::find(kBinarySymbols, symbol, &OperatorSymbol::symbol);
  if (entry == std::end(kBinarySymbols)) fail_at(syntax_->source, span, "syntax error: unknown operator");
  return apply(in_place && !entry->in_place.empty() ? entry->in_place : entry->op, {left, right}, span);
}

Var Lowering::negate(Var value, Span span) {
  const std::optional<bool> known = known_truth(value);
  return known ? constant(!*known, span) : apply("aten::__not__", {value}, span);
}

Var Lowering::compare(Var left, std::span<const Expr> links) {
  const Var right = lower(links[0].parts[0]);
  const Var result = operate(links[0].name.text(), left, right, links[0].span);
  if (links.size() == 1) return result;
  return branch(
      result, links[0].span, [&] { return Vars{compare(right, links.subspan(1))}; }, [&] { return Vars{result}; })[0];
}

Var Lowering::short_circuit(const Expr& expr) {
  const bool goes_on_if = expr.kind == Kind::And;
  const Var left = lower(expr.parts[0]);
  const std::optional<bool> known = expr.parts[0].kind == Kind::Name ? std::nullopt : known_truth(left);
  if (known) return *known == goes_on_if ? lower(expr.parts[1]) : left;
  const Part go_on = [&] { return Vars{lower(expr.parts[1])}; };
  const Part stop = [&] { return Vars{left}; };
  return branch(left, expr.parts[0].span, goes_on_if ? go_on : stop, goes_on_if ? stop : go_on)[0];
}

Var Lowering::sequence(std::span<const Expr> items, std::string_view constructor, Span span) {
  if (std::ranges::none_of(items, is_starred)) {
    Vars values;
    for (const Expr& item : items) values.push_back(lower(item));
    return apply(constructor, std::move(values), span);
  }
  const Var list = apply("prim::ListConstruct", {}, span);
  for (const Expr& item : items) {
    apply(is_starred(item) ? "aten::extend" : "aten::append", {list, lower(is_starred(item) ? item.parts[0] : item)},
          item.span);
  }
  return constructor == "prim::ListConstruct" ? list : apply("prim::tuple", {list}, span);
}

// Takes the entries of a dict, or the named arguments of a call.
Var Lowering::dictionary(std::span<const Expr> entries, Span span) {
  const auto key_and_value = [&](const Expr& entry) {
    return Vars{entry.kind == Kind::Keyword ? constant(entry.name.text(), entry.span) : lower(entry.parts[0]),
                lower(entry.parts.back())};
  };
  Vars leading;
  for (; !entries.empty() && !is_starred(entries[0]); entries = entries.subspan(1)) {
    for (const Var part : key_and_value(entries[0])) leading.push_back(part);
  }
  const Var dict = apply("prim::DictConstruct", std::move(leading), span);
  for (const Expr& entry : entries) {
    const Var more =
        is_starred(entry) ? lower(entry.parts[0]) : apply("prim::DictConstruct", key_and_value(entry), entry.span);
    apply("aten::update", {dict, more}, entry.span);
  }
  return dict;
}

Var Lowering::comprehension(const Expr& expr, Symbol consumer) {
  // The first iterable is evaluated outside the comprehension's scope.
  const Var iterable = lower(expr.parts[1].parts[1]);
  Names targets;
  for (const Expr& clause : std::span(expr.parts).subspan(1)) add_target_names(clause.parts[0], targets);
  const size_t outer_count = renamed_.size();
  for (const Symbol& name : targets.in_order()) {
    renamed_.emplace_back(name, Symbol(format("{}.{}", name, ++hidden_names_)));
    if (scope_.shared.contains(name)) declare_cell(scoped(name));
  }
  const Var result = apply(expr.name == "dict" ? "prim::DictConstruct" : "prim::ListConstruct", {}, expr.span);
  clauses(expr, 1, iterable, result, consumer);
  renamed_.resize(outer_count);
  if (expr.name == "generator") return apply("prim::iter", {result}, expr.span);
  return expr.name == "set" ? apply("prim::set", {result}, expr.span) : result;
}

void Lowering::clauses(const Expr& expr, size_t index, Var iterable, Var result, Symbol consumer) {
  const Expr& clause = expr.parts[index];
  const Expr& element = expr.parts[0];
  const Span span = element.span;
  Names assigned;
  add_bound_names(expr, assigned);
  loop(Op::For, clause.span, iterable, assigned, {}, [&](Var item) {
    assign(clause.parts[0], item);
    for (const Expr& condition : std::span(clause.parts).subspan(2)) {
      leave_unless(lower(condition), Op::Continue, condition.span);
    }
    if (index + 1 < expr.parts.size()) {
      clauses(expr, index + 1, lower(expr.parts[index + 1].parts[1]), result, consumer);
    } else if (element.kind == Kind::Pair) {
      apply("aten::_set_item", {result, lower(element.parts[0]), lower(element.parts[1])}, span);
    } else {
      // For any(), all() and next(), keep only the first element that decides the result, and leave every loop.
      const Var value = lower(element);
      if (consumer && consumer != "prim::next") {
        leave_unless(consumer == "prim::any" ? value : negate(value, span), Op::Continue, span);
      }
      apply("aten::append", {result, value}, span);
    }
    if (consumer) leave_unless(negate(result, span), Op::Break, span);
  });
}

Var Lowering::closure(const FunctionSyntax& syntax) {
  Lowering nested(syntax, globals_, dialect_, this);
  auto function = std::make_shared<const Function>(nested.run());
  Vars inputs = nested.captured_;
  for (const ParameterSyntax& parameter : syntax.parameters) {
    if (parameter.default_value) inputs.push_back(lower(parameter.default_value));
  }
  Instruction& instruction = emit(Op::Closure, syntax.span, std::move(inputs));
  instruction.function = std::move(function);
  return instruction.outputs[0];
}

// Lowers calls that need special treatment: their arguments are types, or their result is known at compile time.
std::optional<Var> Lowering::special_form(const Operator& op, const Expr& expr) {
  const Symbol name = op.name();
  const std::span<const Expr> arguments = std::span(expr.parts).subspan(1);
  const Span span = expr.span;
  if (name == "prim::is_scripting") return constant(true, span);
  if (name == "prim::is_tracing" || name == "prim::has_torch_function") return constant(false, span);
  if (name == "prim::uninitialized") return constant({}, span);
  if (name == "prim::super" && arguments.empty() && !syntax_->parameters.empty()) {
    const Var owner = lower({.kind = Kind::Name, .span = span, .name = Symbol("__class__")});
    const bool is_step =
        syntax_->parameters[0].name == kSentParameter && enclosing_ && !enclosing_->syntax_->parameters.empty();
    return apply("prim::super", {owner, read((is_step ? enclosing_ : this)->syntax_->parameters[0].name, span)}, span);
  }
  if ((name == "prim::any" || name == "prim::all" || name == "prim::next") && !arguments.empty() &&
      arguments[0].kind == Kind::Comprehension && arguments[0].name == "generator") {
    Vars inputs{comprehension(arguments[0], name)};
    for (const Expr& argument : arguments.subspan(1)) inputs.push_back(lower(argument));
    return apply(name.text(), std::move(inputs), span);
  }
  if (arguments.size() != 2) return std::nullopt;
  if (name == "prim::unchecked_cast") return lower(arguments[1]);
  if (dialect_.archive_version > 0 && (name == "prim::min" || name == "prim::max")) {
    return apply(name == "prim::min" ? "prim::script_min" : "prim::script_max",
                 {lower(arguments[0]), lower(arguments[1])}, span);
  }
  if (name == "prim::annotate") {
    const Var value = lower(arguments[1]);
    // Archives spell the conversion of a tensor to a number in this way.
    switch (dialect_.archive_version > 0 ? type_from_annotation(arguments[0]).kind : Type::Kind::Any) {
      case Type::Kind::Int: return apply("aten::Int", {value}, span);
      case Type::Kind::Float: return apply("aten::Float", {value}, span);
      case Type::Kind::Scalar: return apply("prim::ToScalar", {value}, span);
      default: return state_type(value, arguments[0]);
    }
  }
  if (name != "prim::isinstance") return std::nullopt;
  const Var value = lower(arguments[0]);
  return apply("prim::isinstance", {value, class_test(arguments[1])}, span);
}

Var Lowering::state_type(Var value, const Expr& annotation) {
  Instruction* last = block_->instructions.empty() ? nullptr : &block_->instructions.back();
  if (!annotation || !last || last->outputs != Vars{value}) return value;
  const bool makes_container =
      dialect_.archive_version > 0 && last->op == Op::Operator &&
      (last->target->name() == "prim::ListConstruct" || last->target->name() == "prim::DictConstruct");
  if (makes_container || (last->op == Op::CallMethod && last->name == "tolist")) {
    last->constant = make_ref<TypeTest>(type_from_annotation(annotation));
  }
  return value;
}

// The second argument of isinstance.
Var Lowering::class_test(const Expr& type) {
  guard_stack();
  // In an archive, a bool is not an instance of int.
  const bool is_exact =
      dialect_.archive_version > 0 && type.kind == Kind::Name && (type.name == "int" || type.name == "NoneType");
  if (is_exact || is_generic_type(type)) return constant(make_ref<TypeTest>(type_from_annotation(type)), type.span);
  if (type.kind != Kind::Tuple && !(type.kind == Kind::Binary && type.name == "|")) return lower(type);
  if (std::ranges::any_of(type.parts, is_starred)) return lower(type);
  Vars options;
  for (const Expr& option : type.parts) options.push_back(class_test(option));
  return apply("prim::TupleConstruct", std::move(options), type.span);
}

Var Lowering::call(const Expr& expr) {
  const Expr& callee = expr.parts[0];
  const std::span<const Expr> arguments = std::span(expr.parts).subspan(1);
  std::optional<Meaning> meaning = resolve(callee);
  if (meaning && meaning->kind == Meaning::Kind::Variable && meaning->members) {
    Meaning constructor = meaning->members->resolve(Symbol(kConstructor));
    if (constructor.kind != Meaning::Kind::Undefined) meaning = std::move(constructor);
  }
  const auto function = [&] { return meaning ? value_of(*meaning, callee) : lower(callee); };
  const Operator* op = meaning && meaning->kind == Meaning::Kind::Operator ? meaning->op : nullptr;
  if (const std::optional<Var> result = op ? special_form(*op, expr) : std::nullopt) return *result;

  if (std::ranges::any_of(arguments, is_starred)) {
    std::vector<Expr> positional;
    std::vector<Expr> named;
    for (const Expr& argument : arguments) (is_named_argument(argument) ? named : positional).push_back(argument);
    return apply("prim::CallUnpacked",
                 {function(), sequence(positional, "prim::ListConstruct", expr.span), dictionary(named, expr.span)},
                 expr.span);
  }

  const bool on_receiver = !meaning && callee.kind == Kind::Attribute;
  Vars inputs;
  std::vector<Symbol> keywords;
  if (!op) inputs.push_back(on_receiver ? lower(callee.parts[0]) : function());
  for (const Expr& argument : arguments) {
    if (argument.kind == Kind::Keyword) keywords.push_back(argument.name);
    inputs.push_back(lower(argument.kind == Kind::Keyword ? argument.parts[0] : argument));
  }
  Instruction& instruction = emit(op            ? Op::Operator
                                  : on_receiver ? Op::CallMethod
                                                : Op::CallFunction,
                                  expr.span, std::move(inputs));
  instruction.keywords = std::move(keywords);
  instruction.target = op;
  if (on_receiver) {
    instruction.name = attribute_name(callee);
    instruction.target = &find_operator("aten::" + instruction.name.text(), {true, dialect_.archive_version});
  }
  return instruction.outputs[0];
}

}  // namespace rl
