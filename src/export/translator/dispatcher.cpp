#include "export/translator/dispatcher.h"

#include <algorithm>

#include "export/translator/operator_facts.h"
#include "runtime/arrays.h"
#include "runtime/autocast.h"
#include "runtime/custom_operators.h"

namespace rl::translation {
namespace {

// The prelude's function for aten::add is `aten_add`, unless there is a `method_add` or a `function_add` for the form.
Value find_in_prelude(const Operator& op) {
  const std::string& name = op.name().text();
  const std::string member = unqualified_name(op);
  const std::string form = op.dialect().method ? "method_" : op.dialect().function ? "function_" : "";
  const Value own = form.empty() ? Value() : prelude_function(form + member);
  return own.is_none() ? prelude_function(name.substr(0, name.find("::")) + "_" + member) : own;
}

// The operator of TorchScript's that the prelude calls as `ops.raw.NAME`.
std::string raw_operator(const std::string& name) {
  constexpr std::string_view kPrim = "prim_";
  if (name == "range_length") return "aten::__range_length";
  return name.starts_with(kPrim) ? "prim::" + name.substr(kPrim.size()) : "aten::" + name;
}

}  // namespace

Value Dispatcher::apply(std::string_view op, Values arguments) { return apply(find_operator(op), {arguments}); }

Value Dispatcher::apply(const Operator& op, Arguments arguments) {
  const Symbol name = op.name();
  if (name == "prim::MarkDeclared" || name == "prim::MarkAttribute" || name == "prim::MarkResult") {
    // These tag an archive's containers with their declared types, which the saved code does not keep.
    context_.exactness.mark_inexact();
    return true;
  }
  if (std::optional<Value> result = apply_for_prelude(op, arguments)) return std::move(*result);
  if (std::optional<Value> result = apply_without_out(op, arguments)) return std::move(*result);
  convert_arrays(op, arguments.values);
  if (std::optional<Value> result = apply_own(op, arguments)) return std::move(*result);
  if (std::optional<Value> result = apply_to_each_option(op, arguments)) return std::move(*result);
  if (std::optional<Value> result = apply_under_autocast(op, arguments)) return std::move(*result);
  if (std::optional<Value> result = handlers_.folder.fold(op, arguments)) return std::move(*result);
  const Value function = spelling_in_prelude(op, arguments.values);
  return function.is_none() ? write(op, arguments) : call(stand_ins_.adopt(function), arguments);
}

Value Dispatcher::truth_of(const Value& value) {
  const auto* unknown = value.object_as<Residual>();
  if (unknown && unknown->type.kind == Kind::Bool) return value;
  return value.is_object() ? apply("aten::Bool", {value}) : Value(truth(value));
}

std::optional<Value> Dispatcher::apply_for_prelude(const Operator& op, Arguments arguments) {
  const std::string& name = op.name().text();
  const bool is_intrinsic = name.starts_with("static::");
  if (!is_intrinsic && !name.starts_with("raw::")) return std::nullopt;
  if (op.dialect().is_sealed()) obstruct(format("only the prelude may call {}", name));
  if (is_intrinsic) return handlers_.intrinsics.apply(unqualified_name(op), arguments.values);
  return handlers_.writer.write(raw_operator(unqualified_name(op)), arguments, Semantics::TorchScript);
}

// PyTorch's Python passes out=None along, which no schema takes.
std::optional<Value> Dispatcher::apply_without_out(const Operator& op, Arguments arguments) {
  for (size_t k = 0; k < arguments.keywords.size(); ++k) {
    const auto place = static_cast<ptrdiff_t>(arguments.positional_count() + k);
    if (arguments.keywords[k] != "out" || !arguments.values[place].is_none()) continue;
    Values others(arguments.values.begin(), arguments.values.end());
    std::vector<Symbol> keywords(arguments.keywords.begin(), arguments.keywords.end());
    others.erase(others.begin() + place);
    keywords.erase(keywords.begin() + static_cast<ptrdiff_t>(k));
    return apply(op, {others, keywords});
  }
  return std::nullopt;
}

// Replaces NumPy's arrays by constant tensors, where the operator takes an array for a tensor.
void Dispatcher::convert_arrays(const Operator& op, std::span<Value> values) {
  const auto is_tensor = [](const Value& value) { return value.object_as<Residual>() && has_tensor_type(value); };
  const auto is_an_array = [](const Value& value) {
    return value.object_as<ObjectStandIn>() && is_array(original_of(value));
  };
  if (!op.works_on_tensors() || values.empty() || !(is_tensor(values[0]) || is_an_array(values[0]))) return;
  for (size_t place = 0; place < values.size(); ++place) {
    if (!is_an_array(values[place]) || !takes_array(op, place, std::ranges::any_of(values, is_tensor))) continue;
    const std::optional<Value> data = original_of(values[place]).as_object().find_attribute(Symbol(kArrayData));
    if (!data) continue;
    values[place] = stand_ins_.adopt(*data);
    // Whether the original takes the array depends on the dtype of the other tensor, which is not known here.
    if (!takes_any_array(op)) context_.exactness.mark_inexact();
  }
}

std::optional<Value> Dispatcher::apply_own(const Operator& op, Arguments arguments) {
  // Code from a file may call these operators with anything.
  if (arguments.values.size() < fewest_arguments(op)) obstruct(format("{} is given too few arguments", op.name()));
  if (std::optional<Value> result = handlers_.special_forms.apply(op.name(), arguments)) return result;
  if (std::optional<Value> result = handlers_.type_tests.apply(op, arguments.values)) return result;
  return handlers_.context_managers.apply(op, arguments.values);
}

// The first argument selects the operator's meaning, so it is always split. Another is split here only if it is a
// Choice, since an overload may take a union as it is.
std::optional<Value> Dispatcher::apply_to_each_option(const Operator& op, Arguments arguments) {
  if (op.has(kHoldsArguments)) return std::nullopt;
  const std::span<Value> values = arguments.values;
  for (size_t i = 0; i < values.size(); ++i) {
    if (i == 0 ? !is_splittable(values[i]) : !values[i].object_as<Choice>()) continue;
    return branches_.split(Value(values[i]), [&](const Value& option) {
      Values changed(values.begin(), values.end());
      changed[i] = option;
      return apply(op, {changed, arguments.keywords});
    });
  }
  return std::nullopt;
}

std::optional<Value> Dispatcher::apply_under_autocast(const Operator& op, Arguments arguments) {
  const std::optional<Autocast> mode = context_.autocast;
  if (!mode || !mode->is_enabled || context_.point.in_prelude() ||
      std::ranges::count(arguments.keywords, Symbol("out")) > 0) {
    return std::nullopt;
  }
  const Autocasting rule = AutocastRules::of(op.name().text()).on_cpu;
  // TorchScript promotes by itself.
  if (rule == Autocasting::None || (rule == Autocasting::Widest && op.name() != "aten::index_copy")) {
    return std::nullopt;
  }
  const auto may_cast = [](const Value& value) {
    return script_type_of(value).kind == Kind::Str && (!value.is_str() || value.as_str().starts_with("re"));
  };
  if (rule == Autocasting::Padding && std::ranges::none_of(arguments.values, may_cast)) return std::nullopt;
  if (rule != Autocasting::Lower && rule != Autocasting::Full) {
    obstruct(format("TorchScript cannot autocast {}", op.name()));
  }
  Values values(arguments.values.begin(), arguments.values.end());
  for (Value& value : values) {
    if (!mentions(script_type_of(value), Kind::Tensor)) continue;
    value =
        stand_ins_.call_prelude("autocast_operand", {value, rule == Autocasting::Lower ? mode->dtype : DType::Float32});
  }
  const Value function = spelling_in_prelude(op, values);
  const Arguments changed{values, arguments.keywords};
  return function.is_none() ? write(op, changed) : call(stand_ins_.adopt(function), changed);
}

// None if the operator is TorchScript's as it is.
Value Dispatcher::spelling_in_prelude(const Operator& op, std::span<const Value> values) {
  const std::string& name = op.name().text();
  std::vector<std::string_view> schemas = op.schemas();
  // These overloads serve only source that torch.jit wrote. Once we have written it, it loads with Python's meaning.
  const auto is_for_torchs_source = [](std::string_view schema) { return schema.starts_with("script10::"); };
  if (std::erase_if(schemas, is_for_torchs_source) > 0 && std::ranges::none_of(values, has_tensor_type)) {
    context_.exactness.mark_inexact();
  }
  const bool has_script_meaning =
      std::ranges::any_of(schemas, [](std::string_view schema) { return schema.starts_with("script"); });
  if (has_script_meaning && !schemas[0].starts_with("script::") && !values.empty()) {
    const Kind first = script_type_of(values[0]).kind;
    if (name != "aten::div" || first < Kind::Bool || first > Kind::Scalar) {
      obstruct(format("{} meant something else in that archive's version", name));
    }
  }
  const bool keeps_meaning =
      op.dialect().archive_version > 0 && name != "aten::append" && (has_script_meaning || name == "aten::tensordot");
  return keeps_meaning ? Value() : find_in_prelude(op);
}

Value Dispatcher::write(const Operator& op, Arguments arguments) {
  constexpr std::string_view kScriptForm = "script_";
  const std::string& name = op.name().text();
  const std::string member = unqualified_name(op);
  const std::span<Value> values = arguments.values;
  if (is_custom(op)) {
    if (context_.model.is_flat) obstruct(format("it calls the custom operator {}", name));
    if (context_.model.signatures(name).empty()) obstruct(why_absent(op));
    // Its schema gives its types in Python too.
    return handlers_.writer.write(name, arguments, Semantics::TorchScript);
  }
  const bool needs_host =
      !op.exists() && !is_in_own_package(op) && !op.dialect().is_sealed() && !context_.point.in_prelude();
  if (needs_host && !context_.leave_out_host_call()) obstruct(format("the operator {} is not supported", name), true);
  // torch.jit may remove a write to the items of a new list as dead code.
  if (op.exists() && name.starts_with("aten::_foreach_")) obstruct(format("TorchScript may skip {}", name));
  if (name.starts_with("prim::") && member.starts_with(kScriptForm)) {
    return handlers_.writer.write("prim::" + member.substr(kScriptForm.size()), arguments, Semantics::TorchScript);
  }
  if (name.starts_with("math::")) {
    Values all{stand_ins_.adopt(find_operator("raw::" + member).as_callable())};
    all.insert(all.end(), values.begin(), values.end());
    return stand_ins_.call_prelude("call_math", std::move(all));
  }
  const bool is_python = op.dialect().archive_version == 0;
  if (is_python && op.has(kBytewiseInScript)) {
    for (const Value& value : values) {
      if (script_type_of(value).kind == Kind::Str) stand_ins_.call_prelude("require_ascii", {value});
    }
  }
  if (!values.empty() && takes_only_tensors(op)) context_.exactness.note_tensor_use(values[0]);
  return handlers_.writer.write(name.starts_with("attribute::") ? "prim::" + member : name, arguments,
                                is_python ? Semantics::Python : Semantics::TorchScript);
}

}  // namespace rl::translation
