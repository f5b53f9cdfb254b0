// Calls of TorchScript's own operators, with their arguments converted to one of its overloads.
#include <algorithm>

#include "export/translator.h"
#include "runtime/complex_number.h"

namespace rl {
namespace {

using Kind = Type::Kind;

// Lists whose items are known one by one can be converted item by item.
Type argument_type(const Value& value) {
  if (!value.is_list()) return script_type_of(value);
  Type type(Kind::Tuple);
  for (const Value& item : value.items()) type.items.push_back(script_type_of(item));
  return type;
}

// A wider type needs no cast in an argument, and one would hide the value's type from the choice of overload.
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

Type result_type(const std::string& op, const Match& match, const CallTypes& call, bool gives_tuples) {
  Type type = match.result;
  if (!is_expressible(type) || type.kind == Kind::Any) {
    obstruct(format("TorchScript has no type for the result of {}", op));
  }
  if (!type.fields.empty() && type.name.empty()) type.name = op.substr(op.find("::") + 2);
  if (!gives_tuples) return type;
  const auto has_tensor = [](const Type& given) { return mentions(given, Kind::Tensor); };
  if (type.kind == Kind::List && std::ranges::any_of(call.types, has_tensor) && call.types[0].kind != Kind::Dict) {
    type.kind = Kind::Sequence;
  }
  return op == "prim::dtype" ? Kind::DType : type;
}

// Only to tensor operators is a complex number a Scalar like the others.
bool takes_complex_numbers(const std::string& op, std::span<const Value> values) {
  const auto is_tensor = [](const Value& value) { return script_type_of(value).kind == Kind::Tensor; };
  return op == "aten::full" || (op.starts_with("aten::") && !values[0].is_sequence() && !values[0].is_dict() &&
                                std::ranges::any_of(values, is_tensor));
}

Value as_scalar_argument(const Value& value) {
  const auto* number = value.object_as<ComplexNumber>();
  if (!number) return value;
  const std::optional<std::string> re = literal_of(number->re);
  const std::optional<std::string> im = literal_of(number->im);
  if (!re || !im) obstruct("TorchScript cannot spell this complex number");
  return make_ref<Residual>(format("torch.Complex({}, {})", *re, *im), Kind::Scalar);
}

std::string spelling_of(const std::string& op) {
  constexpr std::string_view kBuiltins[][2] = {
      {"aten::Int", "int"}, {"aten::Float", "float"}, {"aten::Bool", "bool"}, {"prim::Print", "print"}};
  for (const auto& [name, builtin] : kBuiltins) {
    if (op == name) return std::string(builtin);
  }
  const size_t colons = op.find("::");
  return (op.starts_with("aten::") ? "torch." : format("ops.{}.", op.substr(0, colons))) + op.substr(colons + 2);
}

}  // namespace

Value Translator::write_call(const std::string& op, Arguments arguments, bool gives_tuples) {
  const std::span<Value> values = arguments.values;
  if (std::ranges::any_of(values, is_complex_number) && takes_complex_numbers(op, values)) {
    Values spelled;
    std::ranges::transform(values, std::back_inserter(spelled), as_scalar_argument);
    return write_call(op, {spelled, arguments.keywords}, gives_tuples);
  }
  const std::span<const Signature> overloads = model_.signatures(op);
  CallTypes call{{}, arguments.keywords};
  for (const Value& value : values) call.types.push_back(argument_type(value));
  const std::optional<Match> match = match_overload(overloads, call);
  if (!match) return write_unmatched_call(op, arguments, gives_tuples);

  const bool joins_text = op == "aten::add" || op == "aten::format" || op == "aten::warn" || op == "prim::Print";
  const bool was_message = std::exchange(is_message_, joins_text);
  // What is stored in a container may be changed later.
  const bool stores = std::ranges::any_of(match->arguments, &Match::Passed::is_written) &&
                      (!match->result.items.empty() || call.types[0].kind != Kind::Tensor);
  std::vector<std::string> codes;
  for (const Match::Passed& passed : match->arguments) {
    Values sources;
    for (const size_t source : passed.sources) sources.push_back(values[source]);
    const std::string code =
        write_argument(passed.makes_list ? Value::tuple(sources) : sources[0], passed, match->result, stores);
    codes.push_back(passed.keyword ? format("{}={}", passed.keyword, code) : code);
  }
  is_message_ = was_message;

  // TorchScript's strings are bytes.
  if (!call.types.empty() && call.types[0].kind == Kind::Str && gives_tuples && !joins_text) method_.is_exact = false;
  Value result = emit(format("{}({})", spelling_of(op), join(codes)), result_type(op, *match, call, gives_tuples));
  if (auto* unknown = result.object_as<Residual>()) {
    unknown->is_rough = std::ranges::any_of(values, is_rough);
    if (gives_tuples && (op == "aten::keys" || op == "aten::values" || op == "aten::items")) {
      unknown->viewed = values[0];
      unknown->writes_before = written_.size();
    }
  }
  return result;
}

std::string Translator::write_argument(const Value& value, const Match::Passed& passed, const Type& result,
                                       bool is_stored) {
  const auto* unknown = value.object_as<Residual>();
  const Type given = script_type_of(value);
  if (passed.is_written) {
    if (value.is_list() || value.is_dict()) make_real(value);
    if (unknown && unknown->code.starts_with("CONSTANTS") && !model_.is_flat) {
      obstruct("it writes to a tensor that no module holds");
    }
    if (given.kind == Kind::List || given.kind == Kind::Dict) written_.push_back(value);
  }
  const bool keeps_type = is_stored && !passed.is_written && passed.type.kind != Kind::Any;
  const Type type = keeps_type ? passed.type : passed_type(given, passed.type);
  // The result may be one of the containers inside it.
  const bool is_opened = !is_stored && (mentions(result, Kind::List) || mentions(result, Kind::Dict));
  if (is_opened && ((value.is_sequence() && type.kind == Kind::List) || (value.is_dict() && type.kind == Kind::Dict))) {
    return convert_container(value, type, true);
  }
  if (unknown && is_listed(given) && type.kind == Kind::List && model_.spell(given) != model_.spell(type)) {
    return converted_copy(*unknown, type);
  }
  return convert(value, type, is_stored);
}

std::string Translator::converted_copy(const Residual& list, const Type& type) {
  std::string copy = code_of(emit(format("annotate({}, [])", model_.spell(type)), type));
  const std::string index = fresh_name();
  const Value item = residual(format("{}[{}]", list.code, index), settled(list.type.items[0]));
  const std::string converted = convert(item, type.items[0], false);
  here_.listing->open(format("for {} in range(torch.len({})):", index, list.code))
      .add(format("torch.append({}, {})", copy, converted));
  return copy;
}

Value Translator::write_unmatched_call(const std::string& op, Arguments arguments, bool gives_tuples) {
  Values values(arguments.values.begin(), arguments.values.end());
  const auto again = [&] { return write_call(op, {values, arguments.keywords}, gives_tuples); };
  // TorchScript's factories lack this argument.
  const auto flag = std::ranges::find(arguments.keywords, Symbol("requires_grad"));
  if (flag != arguments.keywords.end()) {
    const Value wanted = std::exchange(values[arguments.positional_count() + (flag - arguments.keywords.begin())], {});
    if (!wanted.is_none()) return wanted.is(false) ? again() : apply("aten::requires_grad_", {again(), wanted});
  }
  for (Value& value : values) {
    if (is_splittable(value)) {
      return split(Value(value), [&](const Value& option) {
        const Value whole = std::exchange(value, option);
        const std::unique_ptr<Value, std::function<void(Value*)>> restore(&value, [&](Value* slot) { *slot = whole; });
        return again();
      });
    }
    const auto part =
        value.is_sequence() ? std::ranges::find_if(value.items(), is_splittable) : Values::const_iterator();
    if (!value.is_sequence() || part == value.items().end()) continue;
    return split(Value(*part), [&, index = part - value.items().begin()](const Value& option) {
      Values items = value.items();
      items[index] = option;
      Values changed = values;
      changed[&value - values.data()] = Value::tuple(std::move(items));
      return write_call(op, {changed, arguments.keywords}, gives_tuples);
    });
  }
  std::vector<std::string> types;
  CallTypes call{{}, arguments.keywords};
  for (const Value& value : values) {
    types.push_back(to_annotation(script_type_of(value)));
    call.types.push_back(argument_type(value));
  }
  // With a None that our own operator refuses too, the program raises here.
  std::vector<Signature> own;
  for (const std::string_view schema : find_operator(op).schemas()) own.emplace_back(schema);
  const auto is_none = [](const Value& value) {
    return any_part(value, [](const Value& part) { return part.is_none(); });
  };
  if (!own.empty() && std::ranges::any_of(values, is_none) && !match_overload(own, call) &&
      resolve_region(here_.region) != 0) {
    raise(kTypeError, format("{} does not take arguments of types ({})", op, join(types)));
  }
  obstruct(format("TorchScript has no {} for ({})", op, join(types)));
}

}  // namespace rl
