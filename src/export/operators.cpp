// An operator is run now if its arguments allow that. Otherwise the prelude spells it in TorchScript's operators, or
// it is one of those already.
#include <algorithm>

#include "export/translator.h"
#include "runtime/arrays.h"

namespace rl {
namespace {

using Kind = Type::Kind;

// These only hold or pass on their arguments, whatever those are.
constexpr std::string_view kCarriers[] = {
    "prim::TupleConstruct",
    "prim::ListConstruct",
    "prim::DictConstruct",
    "prim::slice",
    "prim::unchecked_unwrap_optional",
    "aten::_unwrap_optional",
};
// These act on the world, or ask about it.
constexpr std::string_view kEffects[] = {
    "prim::print",
    "aten::warn",
    "aten::is_grad_enabled",
    "aten::manual_seed",
    "aten::get_default_dtype",
    "aten::is_autocast_enabled",
    "aten::is_inference_mode_enabled",
    "prim::can_recompute",
    "prim::apply_on_host",
};
// These look at their items one by one, as the prelude does where they may be unknown.
constexpr std::string_view kWalkers[] = {"prim::sum", "prim::sum_3_12", "prim::sum_3_14", "prim::any",
                                         "prim::all", "prim::min",      "prim::max",      "prim::sorted"};
// In torch.jit these count bytes, or know only ASCII's letters.
constexpr std::string_view kByteMethods[] = {
    "upper",   "lower",   "capitalize", "title",     "swapcase",  "isupper", "islower",     "istitle",
    "isalpha", "isalnum", "isdigit",    "isdecimal", "isnumeric", "isspace", "isprintable", "isidentifier",
    "find",    "rfind",   "index",      "rindex",    "center",    "ljust",   "rjust",       "zfill",
};
// Our operators that TorchScript lacks, or that need nothing of the host.
constexpr std::string_view kOwnPackages[] = {"prim::", "attribute::", "math::"};

template <class Table>
bool has(const Table& table, std::string_view name) {
  return std::ranges::count(table, name) > 0;
}

bool is_real_tensor(const Value& value) { return value.is_tensor(); }

bool makes_only_tensors(const Operator& op) {
  return std::ranges::all_of(op.schemas(), [](std::string_view schema) {
    return schema.substr(schema.rfind("->")).find("Tensor") != std::string_view::npos;
  });
}

bool takes_only_tensors(const Operator& op) {
  return std::ranges::all_of(
      op.schemas(), [](std::string_view schema) { return schema.substr(schema.find('(')).starts_with("(Tensor "); });
}

// The prelude's name for an operator.
Value spelled_out(const Operator& op) {
  const std::string& name = op.name().text();
  const size_t colons = name.find("::");
  const std::string member = name.substr(colons + 2);
  const std::string form = op.dialect().method ? "method_" : op.dialect().function ? "function_" : "";
  const Value own = form.empty() ? Value() : prelude_function(form + member);
  return own.is_none() ? prelude_function(name.substr(0, colons) + "_" + member) : own;
}

}  // namespace

Value Translator::apply(std::string_view op, Values arguments) { return apply(find_operator(op), {arguments}); }

Value Translator::apply(const Operator& op, Arguments arguments) {
  const std::string& name = op.name().text();
  const std::span<Value> values = arguments.values;
  if (op.dialect().is_sealed() && (name.starts_with("static::") || name.starts_with("raw::"))) {
    obstruct(format("only the prelude may call {}", name));
  }
  if (name == "prim::MarkDeclared" || name == "prim::MarkAttribute" || name == "prim::MarkResult") {
    // What we write does not keep the types that an archive's containers carry.
    method_.is_exact = false;
    return true;
  }
  if (name.starts_with("static::")) return apply_intrinsic(std::string_view(name).substr(8), values);
  if (name.starts_with("raw::")) {
    if (name == "raw::range_length") return write_call("aten::__range_length", arguments, false);
    const bool is_prim = name.starts_with("raw::prim_");
    return write_call((is_prim ? "prim::" : "aten::") + name.substr(is_prim ? 10 : 5), arguments, false);
  }
  // PyTorch's Python passes out=None along, which no schema takes.
  for (size_t k = 0; k < arguments.keywords.size(); ++k) {
    const auto place = static_cast<ptrdiff_t>(arguments.positional_count() + k);
    if (arguments.keywords[k] != "out" || !values[place].is_none()) continue;
    Values others(values.begin(), values.end());
    std::vector<Symbol> keywords(arguments.keywords.begin(), arguments.keywords.end());
    others.erase(others.begin() + place);
    keywords.erase(keywords.begin() + static_cast<ptrdiff_t>(k));
    return apply(op, {others, keywords});
  }
  convert_arrays(op, values);
  if (std::optional<Value> result = apply_own(op, arguments)) return std::move(*result);
  if (std::optional<Value> result = apply_to_each_option(op, arguments)) return std::move(*result);
  if (std::optional<Value> result = evaluate_now(op, arguments)) return std::move(*result);
  const Value function = spelling_in_prelude(op, values);
  return function.is_none() ? write_operator(op, arguments) : call(adopt(function), arguments);
}

// The dtype of the tensor that an array meets is not known here, so the saved program has the last word.
void Translator::convert_arrays(const Operator& op, std::span<Value> values) {
  const auto is_tensor = [&](const Value& value) {
    return value.object_as<Residual>() && script_type_of(value).kind == Kind::Tensor;
  };
  const auto is_an_array = [](const Value& value) {
    return value.object_as<ObjectStandIn>() && is_array(original_of(value));
  };
  if (!op.works_on_tensors() || values.empty() || !(is_tensor(values[0]) || is_an_array(values[0]))) return;
  for (size_t place = 0; place < values.size(); ++place) {
    if (!is_an_array(values[place]) || !takes_array(op, place, std::ranges::any_of(values, is_tensor))) continue;
    const std::optional<Value> data = original_of(values[place]).as_object().find_attribute(Symbol(kArrayData));
    if (!data) continue;
    values[place] = adopt(*data);
    if (!takes_any_array(op)) method_.is_exact = false;
  }
}

std::optional<Value> Translator::apply_to_each_option(const Operator& op, Arguments arguments) {
  const std::span<Value> values = arguments.values;
  for (size_t i = 0; i < values.size() && !has(kCarriers, op.name().text()); ++i) {
    if (i == 0 ? !is_splittable(values[i]) : !values[i].object_as<Choice>()) continue;
    return split(Value(values[i]), [&](const Value& option) {
      Values changed(values.begin(), values.end());
      changed[i] = option;
      return apply(op, {changed, arguments.keywords});
    });
  }
  return std::nullopt;
}

// None if the operator is TorchScript's as it is.
Value Translator::spelling_in_prelude(const Operator& op, std::span<const Value> values) {
  const std::string& name = op.name().text();
  std::vector<std::string_view> schemas = op.schemas();
  // Loading what we write gives it Python's meaning, which that of torch.jit's archives is not.
  const auto is_torchs = [](std::string_view schema) { return schema.starts_with("script10::"); };
  const auto is_tensor = [](const Value& value) { return script_type_of(value).kind == Kind::Tensor; };
  if (std::erase_if(schemas, is_torchs) > 0 && std::ranges::none_of(values, is_tensor)) method_.is_exact = false;
  const bool is_scripts =
      std::ranges::any_of(schemas, [](std::string_view schema) { return schema.starts_with("script"); });
  if (is_scripts && !schemas[0].starts_with("script::") && !values.empty()) {
    const Kind first = script_type_of(values[0]).kind;
    if (name != "aten::div" || first < Kind::Bool || first > Kind::Scalar) {
      obstruct(format("{} meant something else in that archive's version", name));
    }
  }
  const bool keeps_meaning =
      op.dialect().archive_version > 0 && name != "aten::append" && (is_scripts || name == "aten::tensordot");
  return keeps_meaning ? Value() : spelled_out(op);
}

Value Translator::write_operator(const Operator& op, Arguments arguments) {
  const std::string& name = op.name().text();
  const std::span<Value> values = arguments.values;
  const bool is_own =
      std::ranges::any_of(kOwnPackages, [&](std::string_view package) { return name.starts_with(package); });
  if (!op.exists() && !is_own && !op.dialect().is_sealed() && !in_prelude() && !may_leave_out()) {
    obstruct(format("the operator {} is not supported", name), true);
  }
  // torch.jit may take a write to the items of a new list for dead code.
  if (op.exists() && name.starts_with("aten::_foreach_")) obstruct(format("TorchScript may skip {}", name));
  const std::string member = name.substr(name.find("::") + 2);
  if (name.starts_with("prim::script_")) return write_call("prim::" + member.substr(7), arguments, false);
  if (name.starts_with("math::")) {
    Values all{adopt(find_operator("raw::" + member).as_callable())};
    all.insert(all.end(), values.begin(), values.end());
    return call_prelude("call_math", std::move(all));
  }
  if (has(kByteMethods, member) && op.dialect().archive_version == 0) {
    for (const Value& value : values) {
      if (script_type_of(value).kind == Kind::Str) call_prelude("require_ascii", {value});
    }
  }
  if (!values.empty() && takes_only_tensors(op)) note_tensor_use(values[0]);
  return write_call(name.starts_with("attribute::") ? "prim::" + member : name, arguments,
                    op.dialect().archive_version == 0);
}

// What an operator has just made or found may lead to code, which must be translated rather than run.
Value Translator::take_result(const Value& result, std::span<const Value> values) {
  if (const auto* bound = result.object_as<BoundMethod>(); bound && !Value(bound->method).object_as<BoundMethod>()) {
    const Value method = adopt(bound->method);
    if (method.is(bound->method)) return result;
    return make_ref<BoundMethod>(bound->receiver, Ref<Callable>(method.object_as<Callable>()));
  }
  if (!values.empty() && values[0].member() && result.is_object() && !result.object_as<Iterator>()) {
    return adopt(result);
  }
  if (result.object_as<Iterator>() && !allocation_sites_.contains(result.identity())) {
    for (const Value& value : values) feeders_.emplace(result.identity(), value);
  }
  return born(result);
}

std::optional<Value> Translator::evaluate_now(const Operator& op, Arguments arguments) {
  const std::string& name = op.name().text();
  const std::span<Value> values = arguments.values;
  if (!op.exists() || has(kEffects, name)) return std::nullopt;
  const bool has_object =
      std::ranges::any_of(values, [](const Value& value) { return value.object_as<ObjectStandIn>(); });
  if (!has(kCarriers, name) && !has_object) {
    const bool on_container = !values.empty() && !is_opaque(values[0]) && values[0].identity();
    if (makes_only_tensors(op) || (!on_container && std::ranges::any_of(values, is_opaque))) return std::nullopt;
  }
  const bool is_known = std::ranges::none_of(values, [](const Value& value) { return any_part(value, is_opaque); });
  for (const Value& value : has(kCarriers, name) ? std::span<Value>() : values) use_iterator(value);
  Values copies(values.begin(), values.end());
  const int names = names_;
  const auto give_up = [&]() -> std::optional<Value> {
    // It cannot be done again, once it has run a part of the program.
    const bool moved_on = std::ranges::any_of(values, [](const Value& value) { return value.object_as<Iterator>(); });
    if (names != names_ || moved_on) obstruct(format("TorchScript cannot do {} on these values", name));
    if (!values.empty()) note_change(values[0]);
    return std::nullopt;
  };
  if (has(kWalkers, name) && (!is_known || std::ranges::any_of(values, &Value::is_object))) return std::nullopt;
  try {
    const Value result = op.call({copies, arguments.keywords});
    if (any_part(result, is_real_tensor)) return give_up();
    if (!values.empty()) note_change(values[0]);
    return take_result(result, values);
  } catch (const NeedsValue&) {
    return give_up();
  } catch (const Error& error) {
    // A named tuple that the saved code computes has lost its class.
    if (error.type == kAttributeError && values[0].is_tuple() && !is_known) obstruct(error.message);
    const bool is_lookup = error.type == kIndexError || error.type == kKeyError || error.type == kAttributeError;
    if (is_known || is_lookup || error.is_external()) throw;
    return give_up();
  }
}

void Translator::note_tensor_use(const Value& value) {
  const auto* unknown = value.object_as<Residual>();
  if (unknown && unknown->parameter >= 0 && unknown->type.kind == Kind::Tensor && !in_prelude() &&
      resolve_region(here_.region) == 0) {
    method_.parameters[unknown->parameter].is_exact = true;
  }
}

}  // namespace rl
