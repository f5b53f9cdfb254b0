#include "export/translator/local_objects.h"

#include <algorithm>

#include "vm/instance.h"

namespace rl::translation {

// Breaks cycles, such as a closure that is held by a cell that it captures.
LocalObjects::~LocalObjects() {
  for (const Ref<ObjectStandIn>& object : objects_) object->fields.clear();
}

Ref<ObjectStandIn> LocalObjects::make(Value original) {
  const auto* reader = original.object_as<OwnReader>();
  if (reader && (reader->reads_own_way() || !original.as_object().as_builtin().is_none())) {
    obstruct(format("TorchScript has no class like {}", type_name(original)));
  }
  Builder& builder = context_.builder;
  Ref<ObjectStandIn> object = objects_.emplace_back(make_ref<ObjectStandIn>(handler_, std::move(original)));
  object->allocation_key = context_.point.next_allocation_key();
  object->allocation_region = builder.region();
  const auto learned = context_.model.variables.find(object->allocation_key);
  if (learned == context_.model.variables.end()) return object;
  for (const auto& [name, type] : learned->second) {
    const auto variable = make_ref<Residual>(builder.new_variable(), widen(type, Kind::None));
    variable->may_be_unbound = variable->type != type;
    builder.block().assign(variable->code, lifter_.lift({}, variable->type, {.escapes = true}));
    object->fields[Symbol(name)] = {variable, builder.region(), true};
  }
  return object;
}

bool LocalObjects::is_surely_set(const ObjectStandIn::Field& field) const {
  const auto dominates = [&](int region) { return context_.builder.dominates(region); };
  return !field.is_variable || std::ranges::any_of(field.assigned_in, dominates);
}

Value LocalObjects::load(ObjectStandIn& object, Symbol name) {
  const ObjectStandIn::Field& field = object.fields[name];
  if (field.is_variable) {
    const Residual& variable = *field.value.object_as<Residual>();
    // It is copied, since a later store must not change the value that was loaded.
    Value copy = context_.builder.emit(variable.code, variable.type);
    if (!variable.may_be_unbound) return copy;
    return branches_.split(copy, [&](const Value& option) {
      if (option.is_none()) branches_.raise("UnboundLocalError", "a variable has no value here");
      return option;
    });
  }
  if (is_unbound(field.value)) obstruct("a variable may have no value here");
  if (context_.builder.dominates(field.region)) return field.value;
  context_.model.variables[object.allocation_key][name.text()] = script_type_of(field.value);
  throw Retry();
}

void LocalObjects::store(ObjectStandIn& object, Symbol name, const Value& value) {
  Builder& builder = context_.builder;
  ObjectStandIn::Field& field = object.fields[name];
  const bool is_first = is_unbound(field.value);
  const bool is_cell = object.original.is_none();
  // A new attribute belongs to the object's region: earlier code in the same loop may have found it missing.
  const int region = !is_first ? field.region : is_cell ? builder.region() : object.allocation_region;
  if (!field.is_variable && builder.is_current(region)) {
    field = {value, builder.region()};
    return;
  }
  Type& learned = context_.model.variables[object.allocation_key][name.text()];
  const Type type = widen(field.is_variable || is_first ? learned : script_type_of(field.value), script_type_of(value));
  field.assigned_in.push_back(builder.region());
  context_.model.types.declare(type);
  if (type != std::exchange(learned, type) || !field.is_variable) throw Retry();
  const Residual& variable = *field.value.object_as<Residual>();
  builder.block().assign(variable.code, lifter_.lift(value, variable.type, {.escapes = true}));
}

}  // namespace rl::translation
