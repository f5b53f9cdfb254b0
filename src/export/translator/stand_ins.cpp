#include "export/translator/stand_ins.h"

#include "export/walk_guard.h"
#include "runtime/complex.h"
#include "runtime/complex_number.h"
#include "runtime/operator.h"
#include "runtime/packed_weights.h"
#include "runtime/typed_number.h"
#include "vm/reach.h"

namespace rl::translation {

Value StandIns::adopt(const Value& value, const AllocationSite& site) {
  if (numpy_dtype(value)) context_.exactness.mark_inexact();
  if (!value.identity() || value.is_str() || (value.is_immutable() && !value.is_tuple())) return value;
  if (is_opaque(value) || value.object_as<FunctionStandIn>() || !original_of(value).is(value)) return value;
  if (const auto known = adopted_.find(value.identity()); known != adopted_.end()) return known->second.result;
  const WalkGuard guard(value);
  const auto holder = context_.model.holder_of(value);
  if (holder && !holder->first->attributes[holder->second].is_fixed) {
    return remember(value, alias_of_attribute(value, *holder->first, holder->second));
  }
  if (value.is_tensor()) return remember(value, adopt_tensor(value));
  if (is_packed(value)) return remember(value, make_ref<Residual>(context_.model.constant(value), Type::of(value)));
  if (value.is_tuple()) return adopt_tuple(value, site);
  if (is_container(value)) {
    return adopt_container(value, holder ? AllocationSite{.owner = holder->first, .attribute = holder->second} : site);
  }
  return value.is_object() && !is_complex_number(value) ? adopt_object(value, site) : value;
}

Ref<Callable> StandIns::adopt_function(const Ref<Callable>& function) {
  return Ref<Callable>(adopt(function).object_as<Callable>());
}

Value StandIns::make_closure(const Function& function, Values captures) {
  const auto closure = make_ref<FunctionStandIn>(handler_, Value());
  closure->nested = &function;
  closure->captures = std::move(captures);
  return closure;
}

Value StandIns::call(const Value& function, Values arguments) {
  return rl::call(adopt(function), std::move(arguments));
}

Value StandIns::call_prelude(std::string_view name, Values arguments) {
  return call(prelude_function(name), std::move(arguments));
}

Value StandIns::call_operator(std::string_view name, Values arguments) {
  return call(find_operator(name).as_callable(), std::move(arguments));
}

Value StandIns::remember(const Value& original, const Value& result) {
  return adopted_.try_emplace(original.identity(), Adopted{original, result}).first->second.result;
}

Values StandIns::adopt_all(std::span<const Value> values, const AllocationSite& site) {
  Values adopted;
  for (const Value& value : values) adopted.push_back(adopt(value, site));
  return adopted;
}

Value StandIns::adopt_tensor(const Value& tensor) {
  const Tensor real = tensor.as_stored_tensor();
  // TorchScript's constants cannot require gradients.
  const Value detached = real.requires_grad()
                             ? from_pairs(Tensor(real.impl()->storage, real.sizes(), real.impl()->map), domain_of(real))
                             : tensor;
  const auto constant = make_ref<Residual>(context_.model.constant(detached), Kind::Tensor);
  constant->original = tensor;
  return constant;
}

Value StandIns::adopt_tuple(const Value& tuple, const AllocationSite& site) {
  const auto needs_adoption = [](const Value& part) {
    return has_class(part) || (!part.is_tuple() && !part.is_immutable());
  };
  if (!any_part(tuple, needs_adoption)) return tuple;
  const Value type = adopt(tuple.as_tuple().type);
  return Value::tuple(adopt_all(tuple.items(), site), Ref<Object>(type.object_as<Object>()));
}

Value StandIns::adopt_container(const Value& container, const AllocationSite& site) {
  context_.model.meets_host |= container.is_dict() && describes_process(container.as_dict());
  // It is remembered while still empty, since it may contain itself.
  Value copy = remember(container, container.is_list() ? Value::list() : empty_like(container));
  if (container.is_list()) {
    for (const Value& item : container.items()) copy.as_list().edit().push_back(adopt(item, site));
  } else {
    for (const auto& [key, item] : container.as_dict().entries()) copy.as_dict().set(adopt(key), adopt(item, site));
    copy.as_dict().factory = adopt(container.as_dict().factory);
  }
  escapes_.track_existing(copy, site);
  return copy;
}

Value StandIns::adopt_object(const Value& object, const AllocationSite& site) {
  if (auto* named = object.object_as<TupleType>()) {
    const auto type = make_ref<TupleStandIn>(handler_, Ref<TupleType>(named), adopt_all(named->default_values(), site));
    context_.builder.register_tuple_class(type);
    return remember(object, type);
  }
  if (const auto* bound = object.object_as<BoundMethod>()) {
    return make_ref<BoundMethod>(adopt(bound->receiver), adopt_function(bound->method));
  }
  if (object.object_as<Callable>()) return remember(object, make_ref<FunctionStandIn>(handler_, object));
  if (object.object_as<Iterator>()) obstruct("TorchScript cannot keep an iterator");
  return remember(object, make_ref<ObjectStandIn>(handler_, object));
}

// The program has reached an attribute's value by another way, such as a global. The saved code reads the attribute.
Value StandIns::alias_of_attribute(const Value& value, Part& part, Symbol name) {
  typed::Expr code = context_.paths.read(part, name);
  Part::Attribute& attribute = part.attributes[name];
  const Type type = option_like(attribute.type, script_type_of(attribute.value)).value_or(attribute.type);
  if (type != attribute.type) code = context_.builder.cast(type, std::move(code));
  const auto alias = make_ref<Residual>(std::move(code), type);
  alias->allocation_sites = {{.owner = &part, .attribute = name}};
  alias->alias_of = &attribute;
  if (value.is_tensor()) alias->original = value;
  return alias;
}

}  // namespace rl::translation
