#include "export/translator/special_forms.h"

namespace rl::translation {

std::optional<Value> SpecialForms::apply(Symbol name, Arguments arguments) {
  const std::span<Value> values = arguments.values;
  if (name == "prim::MakeCell") return locals_.make({});
  if (values.empty()) return std::nullopt;
  if (name == "prim::RaiseException") {
    const std::string kind = values.size() > 1 && values[1].is_str() ? values[1].as_str() : "";
    branches_.raise(kind.substr(kind.rfind('.') + 1), values[0]);
  }
  if (name == "prim::CallUnpacked" && is_opaque(values[1])) {
    return stand_ins_.call_prelude("call_with_sizes", {values.begin(), values.end()});
  }
  if (name == "prim::generator" && truth(values[1])) obstruct("TorchScript has no generator that cleans up");
  if (name == "prim::CheckBound" && values[0].object_as<Residual>()) {
    check_bound(values[0], values[1]);
    return Value();
  }
  if (name == "prim::fork") {
    // Forked work runs at once, as it does in our interpreter.
    const Value result = branches_.call(values[0], {values.subspan(1), arguments.keywords});
    return Value::tuple({result}, builder_.tuple_class("Future", {Symbol(kFutureField)}));
  }
  if ((name == "prim::wait" || name == "aten::wait") && is_future(script_type_of(values[0]))) {
    return values[0].items()[0];
  }
  auto* object = values[0].object_as<ObjectStandIn>();
  return object ? apply_to_object(name, *object, values) : std::nullopt;
}

std::optional<Value> SpecialForms::apply_to_object(Symbol name, ObjectStandIn& object, std::span<Value> values) {
  if (name == "prim::LoadCell") return locals_.load(object, Symbol("value"));
  if (name == "prim::StoreCell") {
    locals_.store(object, Symbol("value"), values[1]);
    return Value();
  }
  const bool asks_for_attribute = name == "prim::hasattr" || (name == "prim::getattr" && values.size() == 3);
  if (asks_for_attribute && values[1].is_str()) {
    const auto field = object.fields.find(Symbol(values[1].as_str()));
    if (field != object.fields.end() && !locals_.is_surely_set(field->second)) {
      obstruct(format("TorchScript cannot tell whether the object has {} here", field->first));
    }
  }
  return std::nullopt;
}

void SpecialForms::check_bound(const Value& value, const Value& variable_name) {
  if (!value.object_as<Residual>()->may_be_unbound) return;
  Value bound = branches_.split(value, [&](const Value& option) {
    if (!option.is_none()) return option;
    // This is only foreseen, since the variable may really hold None.
    branches_.raise_foreseen(
        {"UnboundLocalError", format("the variable '{}' has no value here", variable_name.as_str())});
  });
  builder_.refine(value, std::move(bound));
}

}  // namespace rl::translation
