#include "export/translator/call_writer.h"

#include <algorithm>

#include "runtime/complex_number.h"
#include "runtime/operator.h"

namespace rl::translation {
namespace {

using typed::Expr;

// A virtual list is matched as a tuple, since its items can be converted one by one.
Type argument_type(const Value& value) {
  if (!value.is_list()) return script_type_of(value);
  Type type(Kind::Tuple);
  for (const Value& item : value.items()) type.items.push_back(script_type_of(item));
  return type;
}

// The type to lift an argument as. It is not cast to a wider one, since that would change the choice of overload.
Type passed_type(const Type& given, const Type& wanted) {
  const auto is_number = [](const Type& type) { return type.kind == Kind::Int || type.kind == Kind::Float; };
  if (wanted.kind == Kind::Any || (wanted.kind == Kind::Scalar && is_number(given))) return given;
  if (wanted.kind == Kind::Scalar && given.kind == Kind::Bool) return Kind::Int;
  if (wanted.kind != Kind::Union) return wanted;
  if (given.kind == Kind::Union || given.kind == Kind::None) return given;
  return passed_type(given, option_like(wanted, given).value_or(wanted.items[0]));
}

bool is_rough(const Value& value) {
  const auto* unknown = value.object_as<Residual>();
  return unknown && unknown->is_rough;
}

Type result_type(const std::string& op, const Match& match, const CallTypes& call, Semantics semantics) {
  Type type = match.result;
  if (!is_expressible(type) || type.kind == Kind::Any) {
    obstruct(format("TorchScript has no type for the result of {}", op));
  }
  if (!type.fields.empty() && type.name.empty()) type.name = op.substr(op.find("::") + 2);
  if (semantics == Semantics::TorchScript) return type;
  // Where TorchScript gives a list or an int, as for x.size() and x.dtype, Python gives a tuple or a dtype.
  const auto has_tensor = [](const Type& given) { return mentions(given, Kind::Tensor); };
  if (type.kind == Kind::List && std::ranges::any_of(call.types, has_tensor) && call.types[0].kind != Kind::Dict) {
    type.kind = Kind::Sequence;
  }
  return op == "prim::dtype" ? Kind::DType : type;
}

// Only tensor operators take a complex number as a Scalar.
bool takes_complex_numbers(const std::string& op, std::span<const Value> values) {
  return op == "aten::full" || (op.starts_with("aten::") && !values[0].is_sequence() && !values[0].is_dict() &&
                                std::ranges::any_of(values, has_tensor_type));
}

Value as_scalar_argument(const Value& value) {
  const auto* number = value.object_as<ComplexNumber>();
  if (!number) return value;
  if (!literal_of(number->re) || !literal_of(number->im)) obstruct("TorchScript cannot spell this complex number");
  return make_ref<Residual>(typed::call("aten::Complex", {typed::literal(number->re), typed::literal(number->im)}),
                            Kind::Scalar);
}

CallTypes types_of(Arguments arguments) {
  CallTypes call{{}, arguments.keywords};
  for (const Value& value : arguments.values) call.types.push_back(argument_type(value));
  return call;
}

}  // namespace

Value CallWriter::write(const std::string& op, Arguments arguments, Semantics semantics) {
  const std::span<Value> values = arguments.values;
  if (std::ranges::any_of(values, is_complex_number) && takes_complex_numbers(op, values)) {
    Values scalars;
    std::ranges::transform(values, std::back_inserter(scalars), as_scalar_argument);
    return write(op, {scalars, arguments.keywords}, semantics);
  }
  const std::span<const Signature> overloads = context_.model.signatures(op);
  const CallTypes call = types_of(arguments);
  const std::optional<Match> match = match_overload(overloads, call);
  if (!match) return write_unmatched(op, arguments, semantics);

  const bool joins_text = op == "aten::add" || op == "aten::format" || op == "aten::warn" || op == "prim::Print";
  // An operator that writes to a container, such as append, may store its other arguments there.
  const bool stores = std::ranges::any_of(match->arguments, &Match::Passed::is_written) &&
                      (!match->result.items.empty() || call.types[0].kind != Kind::Tensor);
  std::vector<Expr> operands;
  for (const Match::Passed& passed : match->arguments) {
    Values sources;
    for (const size_t source : passed.sources) sources.push_back(values[source]);
    const Value value = passed.makes_list ? Value::tuple(sources) : sources[0];
    operands.push_back(
        lift_argument(value, passed, match->result, {.escapes = stores, .takes_rough_text = joins_text}));
    operands.back().keyword = passed.keyword;
  }

  const bool is_python = semantics == Semantics::Python;
  // TorchScript's strings are bytes, and Python's are characters.
  if (is_python && !joins_text && !call.types.empty() && call.types[0].kind == Kind::Str) {
    context_.exactness.mark_inexact();
  }
  Value result = context_.builder.emit(typed::call(op, std::move(operands)), result_type(op, *match, call, semantics));
  if (auto* unknown = result.object_as<Residual>()) {
    unknown->is_rough = std::ranges::any_of(values, is_rough);
    if (is_python && (op == "aten::keys" || op == "aten::values" || op == "aten::items")) {
      unknown->viewed = values[0];
      unknown->writes_before = escapes_.write_count();
    }
  }
  return result;
}

Expr CallWriter::lift_argument(const Value& value, const Match::Passed& passed, const Type& result, Use use) {
  const auto* unknown = value.object_as<Residual>();
  const Type given = script_type_of(value);
  if (passed.is_written) {
    if (value.is_list() || value.is_dict()) escapes_.materialize(value);
    if (unknown && unknown->code.kind == Expr::Kind::Constant && !context_.model.is_flat) {
      obstruct("it writes to a tensor that no module holds");
    }
    if (given.kind == Kind::List || given.kind == Kind::Dict) escapes_.note_write(value);
  }
  const bool is_stored_item = use.escapes && !passed.is_written && passed.type.kind != Kind::Any;
  const Type type = is_stored_item ? passed.type : passed_type(given, passed.type);
  // The result may be one of the containers inside the argument, so those escape even if the argument does not.
  const bool exposes_items = !use.escapes && (mentions(result, Kind::List) || mentions(result, Kind::Dict));
  if (exposes_items &&
      ((value.is_sequence() && type.kind == Kind::List) || (value.is_dict() && type.kind == Kind::Dict))) {
    return lifter_.lift_items(value, type, {.escapes = true, .takes_rough_text = use.takes_rough_text});
  }
  if (unknown && is_listed(given) && type.kind == Kind::List && !context_.model.types.are_same(type, given)) {
    return convert_list(*unknown, type);
  }
  return lifter_.lift(value, type, use);
}

// Writes a loop that copies a list into one of another item type, and gives the copy.
Expr CallWriter::convert_list(const Residual& list, const Type& type) {
  Builder& builder = context_.builder;
  Expr copy = lifter_.lift(builder.emit_empty_list(type));
  const Expr index = builder.new_variable();
  const Value item = builder.residual({Expr::Kind::ListItem, {list.code, index}}, settled(list.type.items[0]));
  auto body = std::make_unique<typed::Block>();
  body->evaluate(typed::call("aten::append", {copy, lifter_.lift(item, type.items[0])}));
  builder.block().add({typed::Stmt::Kind::For, {index}, {typed::call("aten::len", {list.code})}, std::move(body)});
  return copy;
}

Value CallWriter::write_unmatched(const std::string& op, Arguments arguments, Semantics semantics) {
  Values values(arguments.values.begin(), arguments.values.end());
  // TorchScript's factories lack this argument. As None it is left out of the match.
  const auto flag = std::ranges::find(arguments.keywords, Symbol("requires_grad"));
  if (flag != arguments.keywords.end()) {
    const Value wanted = std::exchange(values[arguments.positional_count() + (flag - arguments.keywords.begin())], {});
    if (!wanted.is_none()) {
      const Value tensor = write(op, {values, arguments.keywords}, semantics);
      return wanted.is(false) ? tensor : stand_ins_.call_operator("aten::requires_grad_", {tensor, wanted});
    }
  }
  // An argument of several types, or a sequence with such an item, may match once it is split.
  for (size_t i = 0; i < values.size(); ++i) {
    const auto write_with = [&](const Value& replacement) {
      Values changed = values;
      changed[i] = replacement;
      return write(op, {changed, arguments.keywords}, semantics);
    };
    if (is_splittable(values[i])) return branches_.split(values[i], write_with);
    if (!values[i].is_sequence()) continue;
    Values items = values[i].items();
    const auto item = std::ranges::find_if(items, is_splittable);
    if (item == items.end()) continue;
    return branches_.split(Value(*item), [&](const Value& option) {
      *item = option;
      return write_with(Value::tuple(items));
    });
  }
  reject(op, {values, arguments.keywords});
}

void CallWriter::reject(const std::string& op, Arguments arguments) {
  std::vector<std::string> types;
  for (const Value& value : arguments.values) types.push_back(to_annotation(script_type_of(value)));
  std::vector<Signature> own;
  for (const std::string_view schema : find_operator(op).schemas()) own.emplace_back(schema);
  const auto has_none = [](const Value& value) {
    return any_part(value, [](const Value& part) { return part.is_none(); });
  };
  // In a branch, this is usually the None case of a split. If our own operator refuses it too, the original raises
  // here.
  if (!own.empty() && std::ranges::any_of(arguments.values, has_none) && !match_overload(own, types_of(arguments)) &&
      !context_.builder.is_unconditional()) {
    branches_.raise(kTypeError, format("{} does not take arguments of types ({})", op, join(types)));
  }
  obstruct(format("TorchScript has no {} for ({})", op, join(types)));
}

}  // namespace rl::translation
