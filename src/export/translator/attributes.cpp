#include "export/translator/attributes.h"

#include "vm/instance.h"
#include "vm/reach.h"

namespace rl::translation {

std::string keeps_state(Symbol name) { return format("it keeps state in `{}` from one call to the next", name); }

std::optional<Value> Attributes::read(ObjectStandIn& object, Symbol name) {
  if (const auto field = object.fields.find(name); field != object.fields.end()) {
    if (!locals_.is_surely_set(field->second) && find_attribute(object.original.as_object().type(), name)) {
      obstruct(format("the attribute {} may be the object's or its class's here", name));
    }
    return locals_.load(object, name);
  }
  object.read_before.insert(name);
  if (name == "__dict__") obstruct("TorchScript has no __dict__");
  Part* part = context_.model.part_of(object.original);
  if (part && part->attributes.contains(name)) return read_from_part(*part, name);
  Object& real = object.original.as_object();
  if (const Ref<Callable> getter = real.find_getter(name)) return stand_ins_.call(getter, {Ref<Object>(&object)});
  const std::optional<Value> member = real.find_attribute(name);
  if (!member) return std::nullopt;
  Value result = stand_ins_.adopt(*member);
  if (object.allocation_key == 0 && !part && is_container(*member)) escapes_.note_holder(result, object.original);
  return result;
}

Value Attributes::read_from_part(Part& part, Symbol name) {
  Part::Attribute& attribute = part.attributes[name];
  attribute.is_read = true;
  if (!attribute.is_fixed && any_part(attribute.value, has_flavor)) context_.exactness.mark_inexact();
  const AllocationSite site{.owner = &part, .attribute = name};
  if (attribute.is_fixed || attribute.child) {
    attribute.is_folded = true;
    return stand_ins_.adopt(attribute.value, site);
  }
  Value result = context_.builder.emit(context_.paths.read(part, name), attribute.type);
  if (auto* unknown = result.object_as<Residual>()) {
    unknown->allocation_sites = {site};
    if (attribute.type.kind == Kind::Tensor) unknown->original = attribute.value;
  }
  return result;
}

void Attributes::write(ObjectStandIn& object, Symbol name, const Value& value) {
  Object& real = object.original.as_object();
  const bool is_local = object.allocation_key != 0;
  if (context_.model.is_flat && !is_local && !real.find_setter(name)) return write_for_this_call(object, name, value);
  if (!context_.model.is_module(object.original) && own_setattr(real)) {
    if (real.find_getter(name)) obstruct(format("TorchScript cannot set {} past a __setattr__", name));
  } else if (const Ref<Callable> setter = real.find_setter(name)) {
    stand_ins_.call(setter, {Ref<Object>(&object), value});
    return;
  }
  if (!is_local) return write_to_part(object.original, name, value);
  const Value type = real.type();
  if (slots_of(type) && !find_attribute(type, name)) obstruct(format("the object has no slot {}", name));
  locals_.store(object, name, value);
}

void Attributes::write_to_part(const Value& object, Symbol name, const Value& value) {
  Model& model = context_.model;
  if (model.add_stateful(object)) throw Retry{.everything = true};
  Part* part = model.part_of(object);
  const typed::Expr* path = part ? context_.paths.find(*part) : nullptr;
  if (!path || !part->attributes.contains(name) || !is_identifier(name.text())) {
    obstruct(format("TorchScript can assign only to the attributes that a module has, and {} is none", name));
  }
  Part::Attribute& attribute = part->attributes[name];
  attribute.is_assigned = true;
  if (attribute.is_aliased) obstruct("it has another reference to an attribute that it assigns");
  const Type type = widen(attribute.type, script_type_of(value));
  model.types.declare(type);
  if (attribute.is_fixed || type != attribute.type) {
    attribute.is_fixed = false;
    attribute.type = type;
    throw Retry{.everything = true};
  }
  context_.builder.block().assign(typed::attribute(*path, name), lifter_.lift(value, type, {.escapes = true}));
}

// A flat call keeps no state. That is right if each call stores to the attribute before it reads it.
void Attributes::write_for_this_call(ObjectStandIn& object, Symbol name, const Value& value) {
  const std::optional<Outline> outline = object.original.as_object().outline();
  if (!outline || !outline->is_module || !context_.builder.is_unconditional()) obstruct(keeps_state(name));
  if (object.read_before.contains(name) && !object.fields.contains(name)) {
    const std::optional<Value> before = read(object, name);
    if (!before) obstruct(keeps_state(name));
    overwrites_.push_back({Ref<ObjectStandIn>(&object), name, *before, CallFrame::user_site()});
  }
  object.fields[name] = {value, context_.builder.region()};
}

}  // namespace rl::translation
