#include "export/flat_call.h"

#include <algorithm>

#include "export/translator.h"
#include "export/walk_guard.h"
#include "runtime/script_versions.h"
#include "vm/instance.h"

namespace rl {
namespace {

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

// PyTorch's are left out, so that the result is the same with and without it.
std::vector<std::string> schemas_of(const std::string& op) {
  std::vector<std::string> schemas;
  for (const std::string_view schema : kContainerSchemas) {
    if (schema.starts_with(op + "(")) schemas.emplace_back(schema);
  }
  for (const std::string_view schema : find_operator(op, {.archive_version = kOwnScriptVersion}).schemas()) {
    schemas.emplace_back(schema);
  }
  // An in-place form is derived, and so has no schema of its own.
  const bool is_special = op.ends_with("__");
  if (is_special ? op.starts_with("aten::__i") : op.ends_with('_')) {
    const std::string plain = is_special ? "aten::__" + op.substr(9) : op.substr(0, op.size() - 1);
    std::ranges::move(schemas_of(plain), std::back_inserter(schemas));
  }
  return schemas;
}

std::string keeps_state(Symbol name) { return format("it keeps state in `{}` from one call to the next", name); }

}  // namespace

Value Translator::declare_input(const Value& example, int& count) {
  const WalkGuard guard(example);
  if (example.is_tensor()) return residual(format("input{}", count++), Type::Kind::Tensor);
  if (example.is_dict()) {
    const Value copy = Value::dict();
    for (const auto& [key, item] : example.as_dict().entries()) copy.as_dict().set(key, declare_input(item, count));
    return born(copy);
  }
  if (!example.is_sequence()) return adopt(example);
  Values items;
  for (const Value& item : example.items()) items.push_back(declare_input(item, count));
  if (example.is_list()) return born(Value::list(std::move(items)));
  return Value::tuple(std::move(items), Ref<Object>(adopt(example.as_tuple().type).object_as<Object>()));
}

// A result needs no type, so its containers may hold anything.
std::string Translator::spell_result(const Value& result) {
  const WalkGuard guard(result);
  std::string items;
  if (result.is_dict()) {
    for (const auto& [key, item] : result.as_dict().entries()) {
      items += format("{}: {}, ", code_of(key), spell_result(item));
    }
    return "{" + items + "}";
  }
  if (!result.is_sequence()) return code_of(result);
  for (const Value& item : result.items()) items += spell_result(item) + ", ";
  return "(" + items + ")";
}

// A store that the call has not read before changes the result of no later call, so it need not outlive this one.
void Translator::store_for_this_call(ObjectStandIn& object, Symbol name, const Value& value) {
  const std::optional<Outline> outline = object.original.as_object().outline();
  if (!outline || !outline->is_module || resolve_region(here_.region) != 0) obstruct(keeps_state(name));
  if (object.read_before.contains(name) && !object.fields.contains(name)) {
    const std::optional<Value> before = read_attribute(object, name);
    if (!before) obstruct(keeps_state(name));
    replacements_.push_back({Ref<ObjectStandIn>(&object), name, *before, CallFrame::user_site()});
  }
  object.fields[name] = {value, here_.region};
}

void Translator::write_refusal(const std::string& reason) {
  here_.listing->add(format("ops.prim.Refuse({})", code_of(reason)));
}

void Translator::translate_call(const Value& program, const Values& examples, Listing& body) {
  const Ref<Source> source = make_ref<Source>("<call>", "", 1, true);
  const Ref<Site> site = make_ref<Site>(source, Span());
  CallFrame place;
  place.site = site_ = site.get();
  here_.listing = &body;
  int count = 0;
  Values arguments;
  for (const Value& example : examples) arguments.push_back(declare_input(example, count));
  try {
    const std::string result = spell_result(call(adopt(program), std::move(arguments)));
    for (const auto& [object, name, before, stored_at] : replacements_) {
      place.site = stored_at.get();
      here_.listing->add(format("ops.prim.RefuseChange({}, {}, {})", code_of(keeps_state(name)), spell_result(before),
                                spell_result(object->fields[name].value)));
    }
    here_.listing->add("return " + result);
    check_copies();
  } catch (const DeadEnd&) {  // NOLINT(bugprone-empty-catch): every path says why it ends
  } catch (const NeedsValue&) {
    obstruct("it needs a value before the program runs");
  }
}

FlatCall flatten_call(const Value& program, const std::vector<Value>& arguments) {
  // With no parts, every module is a plain object whose attributes are constants.
  const auto nothing = make_ref<Class>("Nothing");
  nothing->declared = {nothing->name(), true, {}, {}};
  const SchemaSource schemas = schemas_of;
  Model model(make_ref<Instance>(nothing), schemas, /*fixes_settings=*/true);
  model.is_flat = true;
  while (true) {
    try {
      Listing body;
      Translator(model, model.root()).translate_call(program, arguments, body);
      FlatCall flat;
      flat.text = body.text(0, &flat.sites);
      flat.constants = std::move(model.constants);
      return flat;
    } catch (const Retry&) {
      model.forget_methods();
    } catch (const Obstacle& obstacle) {
      return {"ops.prim.Refuse(CONSTANTS.c0)\n", {obstacle.site}, {obstacle.reason}};
    }
  }
}

}  // namespace rl
