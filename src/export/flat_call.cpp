#include "export/flat_call.h"

#include <algorithm>

#include "export/translator/translator.h"
#include "export/walk_guard.h"
#include "runtime/operator.h"
#include "runtime/script_versions.h"
#include "vm/instance.h"

namespace rl {
namespace {

using translation::Translator;
using typed::Expr;

// Our own schemas leave the types of these results open.
constexpr std::string_view kContainerSchemas[] = {
    "aten::__getitem__(t[] list, int index) -> t",
    "aten::__getitem__(Dict(tKey, t) self, tKey key) -> t",
    "aten::_set_item(t[](a!) list, int index, t item) -> NoneType",
    "aten::_set_item(Dict(tKey, t)(a!) self, tKey key, t item) -> NoneType",
    "aten::add(t[] a, t[] b) -> t[]",
    "aten::append(t[](a!) self, t item) -> NoneType",
    "aten::copy(t[] self) -> t[]",
    "aten::extend(t[](a!) self, t[] other) -> NoneType",
    "aten::insert(t[](a!) self, int index, t item) -> NoneType",
    "aten::keys(Dict(tKey, t) self) -> tKey[]",
    "aten::list(t[] list) -> t[]",
    "aten::mul(t[] list, int count) -> t[]",
    "aten::pop(t[](a!) self, int index=-1) -> t",
    "aten::reverse(t[](a!) self) -> NoneType",
    "aten::slice(t[] list, int? start=None, int? end=None, int step=1) -> t[]",
    "aten::values(Dict(tKey, t) self) -> t[]",
    "prim::abs(int a) -> int",
    "prim::abs(float a) -> float",
    "prim::abs(Tensor a) -> Tensor",
    "prim::max(int a, int b) -> int",
    "prim::max(float a, float b) -> float",
    "prim::min(int a, int b) -> int",
    "prim::min(float a, float b) -> float",
};

// PyTorch's schemas are not used, so that the result is the same whether or not it is installed.
std::vector<std::string> schemas_of(const std::string& op) {
  std::vector<std::string> schemas;
  for (const std::string_view schema : kContainerSchemas) {
    if (schema.starts_with(op + "(")) schemas.emplace_back(schema);
  }
  for (const std::string_view schema : find_operator(op, {.archive_version = kOwnScriptVersion}).schemas()) {
    schemas.emplace_back(schema);
  }
  // An in-place form is derived, and so has no schema of its own.
  if (const std::string plain = out_of_place_name(op); !plain.empty()) {
    std::ranges::move(schemas_of(plain), std::back_inserter(schemas));
  }
  return schemas;
}

// The example with a variable in place of each tensor. `count` numbers the variables.
Value declare_input(Translator& translator, const Value& example, int& count) {
  const WalkGuard guard(example);
  if (example.is_tensor()) {
    return translator.context.builder.residual(typed::variable(format("input{}", count++)), Type::Kind::Tensor);
  }
  if (example.is_dict()) {
    const Value copy = Value::dict();
    for (const auto& [key, item] : example.as_dict().entries()) {
      copy.as_dict().set(key, declare_input(translator, item, count));
    }
    return translator.lifter.allocate(copy);
  }
  if (!example.is_sequence()) return translator.adopt(example);
  std::vector<Value> items;
  for (const Value& item : example.items()) items.push_back(declare_input(translator, item, count));
  if (example.is_list()) return translator.lifter.allocate(Value::list(std::move(items)));
  return Value::tuple(std::move(items), Ref<Object>(translator.adopt(example.as_tuple().type).object_as<Object>()));
}

// A result needs no static type, so its containers may mix types. Lists become tuples.
Expr lift_result(translation::Lifter& lifter, const Value& result) {
  const WalkGuard guard(result);
  std::vector<Expr> operands;
  if (result.is_dict()) {
    for (const auto& [key, item] : result.as_dict().entries()) {
      operands.push_back(lifter.lift(key));
      operands.push_back(lift_result(lifter, item));
    }
    return {Expr::Kind::Dict, std::move(operands)};
  }
  if (!result.is_sequence()) return lifter.lift(result);
  for (const Value& item : result.items()) operands.push_back(lift_result(lifter, item));
  return {Expr::Kind::Tuple, std::move(operands)};
}

typed::Block try_to_flatten(Model& model, const Value& program, const std::vector<Value>& examples) {
  const Ref<Site> site = make_ref<Site>(make_ref<Source>("<call>", "", 1, /*library=*/true), Span());
  CallFrame frame;
  frame.site = site.get();
  typed::Block body;
  Translator translator(model, model.root(), {frame.site}, body);
  translation::Lifter& lifter = translator.lifter;
  int count = 0;
  std::vector<Value> arguments;
  for (const Value& example : examples) arguments.push_back(declare_input(translator, example, count));
  try {
    Expr result = lift_result(lifter, call(translator.adopt(program), std::move(arguments)));
    for (const auto& [object, name, before, stored_at] : translator.attributes.overwrites()) {
      frame.site = stored_at.get();
      translator.context.builder.block().evaluate(
          typed::call("prim::RefuseChange", {lifter.lift(translation::keeps_state(name)), lift_result(lifter, before),
                                             lift_result(lifter, object->fields[name].value)}));
    }
    translator.write_return(std::move(result));
  } catch (const translation::DeadEnd&) {  // NOLINT(bugprone-empty-catch): every path has written why it ends
  } catch (const NeedsValue&) {
    obstruct("it needs a value before the program runs");
  }
  return body;
}

FlatCall refusal(const Obstacle& obstacle) {
  FlatCall flat{{}, {obstacle.reason}};
  const Expr call = typed::call("prim::Refuse", {{.kind = Expr::Kind::Constant, .value = 0}});
  flat.body.add({typed::Stmt::Kind::Evaluate, {}, {call}}).site = obstacle.site;
  return flat;
}

}  // namespace

FlatCall flatten_call(const Value& program, const std::vector<Value>& arguments) {
  // The root is empty, so no module is a part of the model, and all their attributes are constants.
  const auto nothing = make_ref<Class>("Nothing");
  nothing->declared = {nothing->name(), true, {}, {}};
  const SchemaSource schemas = schemas_of;
  Model model(make_ref<Instance>(nothing), schemas, /*fixes_settings=*/true);
  model.is_flat = true;
  while (true) {
    try {
      typed::Block body = try_to_flatten(model, program, arguments);
      typed::check_nesting(body, 0);
      return {std::move(body), std::move(model.constants)};
    } catch (const Retry&) {
      model.forget_methods();
    } catch (const Obstacle& obstacle) {
      return refusal(obstacle);
    }
  }
}

}  // namespace rl
