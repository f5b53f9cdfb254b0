#include "export/translator/type_tests.h"

#include "runtime/operator.h"
#include "runtime/protocol.h"
#include "runtime/typed_number.h"

namespace rl::translation {
namespace {

Type union_of(std::vector<Type> options) {
  return options.size() == 1 ? options[0] : Type(Kind::Union, std::move(options));
}

// The second argument of isinstance, with each union as the tuple of its options.
Value without_unions(const Value& type) {
  const auto* object = type.object_as<ObjectStandIn>();
  const Value plain = object ? builtin_of(object->original) : type;
  if (!plain.is_tuple()) return type;
  std::vector<Value> options;
  for (const Value& option : plain.items()) options.push_back(without_unions(option));
  return Value::tuple(std::move(options));
}

bool is_only_none(const std::vector<Type>& options) { return options.size() == 1 && options[0].kind == Kind::None; }

}  // namespace

std::optional<Value> TypeTests::apply(const Operator& op, std::span<Value> values) {
  if (values.empty()) return std::nullopt;
  const Symbol name = op.name();
  const auto* unknown = values[0].object_as<Residual>();
  const bool has_one_type = unknown && unknown->type.kind != Kind::Union;
  if (name == "aten::__is__" || name == "aten::__isnot__") return test_identity(name == "aten::__is__", values);
  if (name == "aten::__not__" && unknown && !unknown->tested.is_none()) return negate(*unknown);
  if (name == "prim::isinstance" && !values[0].object_as<Choice>()) {
    return test_instance(values[0], without_unions(values[1]));
  }
  if (has_one_type && (name == "prim::getattr" || name == "prim::hasattr")) {
    return attribute_of_residual(name == "prim::hasattr", values);
  }
  if (name != "prim::type") return std::nullopt;
  if (values[0].object_as<ObjectStandIn>()) return values[0].as_object().type();
  if (has_one_type && op.dialect().archive_version == 0) {
    context_.exactness.note_type_test(*unknown);
  } else if (is_opaque(values[0])) {
    return std::nullopt;
  }
  return stand_ins_.adopt(call(op.as_callable(), Values{sample_of(values[0])}));
}

// Whether a residual's type is one for which the predicate holds.
Value TypeTests::test_type(const Value& value, const std::function<bool(const Type&)>& holds) {
  const Residual& unknown = *value.object_as<Residual>();
  context_.exactness.note_type_test(unknown);
  std::vector<Type> sides[2];  // the options for which it fails and holds
  for (const Type& option : options_of(unknown.type)) {
    const bool is_mixed = option.kind == Kind::Scalar && holds(Kind::Int) != holds(Kind::Float);
    for (const Type& part : is_mixed ? std::vector<Type>{Kind::Int, Kind::Float} : std::vector{option}) {
      sides[holds(part)].push_back(part);
    }
  }
  if (sides[false].empty() || sides[true].empty()) return sides[false].empty();
  typed::Expr code = context_.builder.with_types(typed::Expr::Kind::IsAnyOf, sides[true], {unknown.code});
  if (is_only_none(sides[true]) || is_only_none(sides[false])) {
    code =
        typed::call(is_only_none(sides[true]) ? "aten::__is__" : "aten::__isnot__", {unknown.code, typed::literal({})});
  }
  Value test = context_.builder.emit(std::move(code), Kind::Bool);
  Residual& result = *test.object_as<Residual>();
  result.tested = value;
  for (const bool side : {false, true}) result.narrowed[side] = union_of(sides[side]);
  return test;
}

Value TypeTests::negate(const Residual& test) {
  Value result = context_.builder.emit(typed::call("aten::__not__", {test.code}), Kind::Bool);
  Residual& opposite = *result.object_as<Residual>();
  opposite.tested = test.tested;
  for (const bool side : {false, true}) opposite.narrowed[side] = test.narrowed[!side];
  return result;
}

std::optional<Value> TypeTests::test_identity(bool wanted, std::span<Value> values) {
  if (!is_opaque(values[0]) && !is_opaque(values[1])) return std::nullopt;
  if (values[0].object_as<Choice>() || values[1].object_as<Choice>()) return std::nullopt;
  const bool first_is_residual = values[0].object_as<Residual>() != nullptr;
  const Value& subject = values[first_is_residual ? 0 : 1];
  const Value& other = values[first_is_residual ? 1 : 0];
  if (!subject.object_as<Residual>() || subject.is(other)) return subject.is(other) == wanted;
  if (other.is_none()) return test_type(subject, [&](const Type& type) { return (type.kind == Kind::None) == wanted; });
  const Value same = stand_ins_.call_prelude("is_same", {subject, other});
  return wanted ? same : stand_ins_.call_operator("aten::__not__", {same});
}

Value TypeTests::test_instance(const Value& value, const Value& type) {
  if (const auto* stream = value.object_as<Stream>()) {
    return stream->is_reusable && is_instance(Value::range(0, 0, 1), type);
  }
  // TorchScript has only plain numbers, so the prelude must take one such as numpy.float32 for a float.
  if (context_.point.in_prelude() && !number_type(value).empty()) return is_instance(value.as_scalar(), type);
  const auto* unknown = value.object_as<Residual>();
  if (!unknown) return is_instance(value, type);
  if (mentions(unknown->type, Kind::Sequence) &&
      is_instance(torch_size({}), type) != is_instance(Value::tuple(), type)) {
    obstruct("TorchScript cannot tell a torch.Size from a tuple");
  }
  return test_type(value, [&](const Type& option) {
    // The real tensor knows its class, such as nn.Parameter.
    const bool has_original = option.kind == Kind::Tensor && unknown->original.is_tensor();
    return is_instance(has_original ? unknown->original : sample_of(option), type);
  });
}

Value TypeTests::attribute_of_residual(bool only_asks, std::span<Value> values) {
  if (!values[1].is_str()) throw NeedsValue();
  const Value sample = sample_of(values[0]);
  const std::string& name = values[1].as_str();
  const Operator& property = find_operator("attribute::" + name);
  const Operator& method = find_operator("aten::" + name, {.method = true});
  const bool is_property = property.takes_receiver(sample);
  if (!is_property && !method.takes_receiver(sample)) {
    obstruct(format("a {} has no attribute {} in TorchScript", type_name(sample), name));
  }
  const bool has_default = values.size() > 2;
  if (only_asks || has_default) {
    context_.exactness.note_type_test(*values[0].object_as<Residual>());
  } else {
    context_.exactness.note_tensor_use(values[0]);
  }
  if (only_asks) return true;
  if (is_property) return stand_ins_.call(property.as_callable(), {values[0]});
  return make_ref<BoundMethod>(values[0], stand_ins_.adopt_function(method.as_callable()));
}

}  // namespace rl::translation
