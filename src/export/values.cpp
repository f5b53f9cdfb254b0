// How values get into the saved code. A container or an object that the program makes stays on our side until it is
// changed in a branch, or escapes into a variable. Then the method is tried again, and it is made at run time.
#include <algorithm>

#include "base/hash.h"
#include "export/translator.h"
#include "export/walk_guard.h"
#include "runtime/complex.h"
#include "runtime/complex_number.h"
#include "runtime/typed_number.h"
#include "vm/reach.h"

namespace rl {
namespace {

using Kind = Type::Kind;

std::string member_of(const std::string& owner, Symbol name) {
  if (is_identifier(name.text())) return format("{}.{}", owner, name);
  return format("getattr({}, {})", owner, literal_of(name.text()).value_or("None"));
}

bool is_container(const Value& value) { return value.is_list() || value.is_dict() || value.is_set(); }

// TorchScript has only the plain tuple, dict and number.
bool has_flavor(const Value& value) { return flavor_of(value) != Flavor::Plain || !number_type(value).empty(); }

std::string key_of(std::string name, const std::vector<Symbol>& fields) {
  name.erase(0, name.rfind('.') + 1);
  for (const Symbol& field : fields) name += " " + field.text();
  return name;
}

Mutable& changes_of(const Value& container) {
  if (container.is_list()) return container.as_list();
  return container.as_dict();
}

constexpr int kDeepestType = 16;

int depth_of(const Type& type) {
  int depth = 0;
  for (const Type& item : type.items) depth = std::max(depth, depth_of(item));
  return depth + 1;
}

}  // namespace

size_t Translator::next_allocation_key() { return mix_hash(context_, allocations_here_++) | 1; }

Value Translator::adopt(const Value& value, const AllocationSite& allocation_site) {
  if (numpy_dtype(value)) method_.is_exact = false;
  if (!value.identity() || value.is_str() || (value.is_immutable() && !value.is_tuple())) return value;
  if (is_opaque(value) || value.object_as<FunctionStandIn>() || !original_of(value).is(value)) return value;
  if (const auto known = adopted_.find(value.identity()); known != adopted_.end()) return known->second.second;
  const WalkGuard guard(value);
  const auto remember = [&](const Value& copy) {
    return adopted_.try_emplace(value.identity(), value, copy).first->second.second;
  };
  const auto adopt_all = [&](std::span<const Value> values) {
    Values items;
    for (const Value& item : values) items.push_back(adopt(item, allocation_site));
    return items;
  };
  const auto holder = model_.holder_of(value);
  if (holder && !holder->first->attributes[holder->second].is_fixed) {
    const Ref<Residual> alias = alias_of_attribute(*holder->first, holder->second);
    if (value.is_tensor()) alias->original = value;
    return remember(alias);
  }
  if (value.is_tensor()) {
    const Tensor real = value.as_any_tensor();
    // TorchScript's constants cannot require gradients.
    const Value fixed = real.requires_grad()
                            ? from_pairs(Tensor(real.impl()->storage, real.sizes(), real.impl()->map), domain_of(real))
                            : value;
    const auto tensor = make_ref<Residual>(model_.constant(fixed), Kind::Tensor);
    tensor->original = value;
    return remember(tensor);
  }
  if (value.is_tuple()) {
    if (!any_part(value,
                  [](const Value& part) { return has_class(part) || (!part.is_tuple() && !part.is_immutable()); })) {
      return value;
    }
    const Value type = adopt(value.as_tuple().type);
    return Value::tuple(adopt_all(value.items()), Ref<Object>(type.object_as<Object>()));
  }
  if (is_container(value)) {
    return adopt_container(
        value, holder ? AllocationSite{.owner = holder->first, .attribute = holder->second} : allocation_site);
  }
  if (!value.is_object() || is_complex_number(value)) return value;
  if (auto* named = value.object_as<TupleType>()) {
    const auto type = make_ref<TupleStandIn>(*this, Ref<TupleType>(named), adopt_all(named->default_values()));
    tuple_types_[key_of(named->name(), named->fields)] = type;
    return remember(type);
  }
  if (const auto* bound = value.object_as<BoundMethod>()) {
    return make_ref<BoundMethod>(adopt(bound->receiver), Ref<Callable>(adopt(bound->method).object_as<Callable>()));
  }
  if (value.object_as<Callable>()) return remember(make_ref<FunctionStandIn>(*this, value));
  if (value.object_as<Iterator>()) obstruct("TorchScript cannot keep an iterator");
  return remember(make_ref<ObjectStandIn>(*this, value));
}

Value Translator::adopt_container(const Value& value, const AllocationSite& allocation_site) {
  model_.meets_host |= value.is_dict() && describes_process(value.as_dict());
  Value copy = value.is_list() ? Value::list() : empty_like(value);
  adopted_.try_emplace(value.identity(), value, copy);
  if (value.is_list()) {
    for (const Value& item : value.items()) copy.as_list().edit().push_back(adopt(item, allocation_site));
  } else {
    for (const auto& [key, item] : value.as_dict().entries())
      copy.as_dict().set(adopt(key), adopt(item, allocation_site));
    copy.as_dict().factory = adopt(value.as_dict().factory);
  }
  changes_of(copy).modified = false;
  allocation_sites_[copy.identity()] = {copy, allocation_site};
  return copy;
}

// For a value that the program has by another way than the attribute that holds it.
Ref<Residual> Translator::alias_of_attribute(Part& part, Symbol name) {
  const std::optional<std::string> path = path_to(part);
  if (!path) obstruct("it reads an attribute of a module that is not its own");
  Part::Attribute& attribute = part.attributes[name];
  const Type type = option_like(attribute.type, script_type_of(attribute.value)).value_or(attribute.type);
  const std::string code = member_of(*path, name);
  auto alias = make_ref<Residual>(
      type == attribute.type ? code : format("unchecked_cast({}, {})", model_.spell(type), code), type);
  alias->allocation_sites = {{.owner = &part, .attribute = name}};
  alias->alias_of = &attribute;
  return alias;
}

void Translator::check_use(const Residual& value) {
  if (value.is_rough && !is_message_) obstruct("TorchScript would format this text otherwise");
  if (value.alias_of) {
    value.alias_of->is_aliased = true;
    if (value.alias_of->is_assigned) obstruct("it has another reference to an attribute that it assigns");
  }
  const auto* dict = value.viewed.object_as<Residual>();
  if (!dict) return;
  for (const Value& written : std::span(written_).subspan(value.writes_before)) {
    const auto* other = written.object_as<Residual>();
    if (other && other->type == dict->type && (other == dict || !other->is_fresh || !dict->is_fresh) &&
        !(other->is_fresh && dict->parameter >= 0)) {
      obstruct("TorchScript's keys, values and items do not follow their dict");
    }
  }
}

// A tuple and a list that meet in one variable both become lists.
void Translator::note_conversion(const Type& from, const Type& to) {
  if (to.kind == Kind::List && (from.kind == Kind::Tuple || from.kind == Kind::Sequence)) method_.is_exact = false;
}

// A copy stands for a container only as long as nothing that might be that copy is changed.
void Translator::check_copies() {
  for (const Value& written : written_) {
    const auto* target = written.object_as<Residual>();
    if (!target || target->is_fresh) continue;
    for (const Value& copied : copied_) {
      if (widen(target->type, script_type_of(copied)) == target->type) make_real(copied);
    }
  }
}

bool Translator::is_module(const Value& object) const {
  const Part* part = model_.part_of(object);
  return part && part->outline.is_module;
}

std::optional<std::string> Translator::path_to(const Part& part) {
  if (paths_.empty()) {
    std::vector<const Part*> reached{&self_};
    paths_[&self_] = "self";
    for (size_t i = 0; i < reached.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows
      for (const Outline::Member& member : reached[i]->outline.members) {
        const auto attribute = reached[i]->attributes.find(member.name);
        const Part* child = attribute == reached[i]->attributes.end() ? nullptr : attribute->second.child;
        if (child && paths_.try_emplace(child, member_of(paths_[reached[i]], member.name)).second) {
          reached.push_back(child);
        }
      }
    }
  }
  const auto path = paths_.find(&part);
  return path == paths_.end() ? std::nullopt : std::optional(path->second);
}

std::optional<Value> Translator::read_attribute(ObjectStandIn& object, Symbol name) {
  if (const auto field = object.fields.find(name); field != object.fields.end()) {
    if (!is_surely_set(field->second) && find_attribute(object.original.as_object().type(), name)) {
      obstruct(format("the attribute {} may be the object's or its class's here", name));
    }
    return load_field(object, name);
  }
  object.read_before.insert(name);
  Part* part = model_.part_of(object.original);
  if (name == "__dict__") obstruct("TorchScript has no __dict__");
  if (const auto entry = part ? part->attributes.find(name) : decltype(part->attributes)::iterator();
      part && entry != part->attributes.end()) {
    Part::Attribute& attribute = entry->second;
    attribute.is_read = true;
    if (!attribute.is_fixed && any_part(attribute.value, has_flavor)) method_.is_exact = false;
    const AllocationSite allocation_site{.owner = part, .attribute = name};
    if (attribute.is_fixed || attribute.child) {
      attribute.is_folded = true;
      return adopt(attribute.value, allocation_site);
    }
    const std::optional<std::string> path = path_to(*part);
    if (!path) obstruct("it reads an attribute of a module that is not its own");
    Value result = emit(member_of(*path, name), attribute.type);
    if (auto* unknown = result.object_as<Residual>()) {
      unknown->allocation_sites = {allocation_site};
      if (attribute.type.kind == Kind::Tensor) unknown->original = attribute.value;
    }
    return result;
  }
  Object& real = object.original.as_object();
  if (const Ref<Callable> getter = real.find_getter(name)) return call(adopt(getter), Values{Ref<Object>(&object)});
  const std::optional<Value> member = real.find_attribute(name);
  if (member && object.allocation_key == 0 && !part && is_container(*member)) {
    Value copy = adopt(*member);
    holders_.emplace_back(copy, object.original);
    return copy;
  }
  return member ? std::optional(adopt(*member)) : std::nullopt;
}

void Translator::write_attribute(ObjectStandIn& object, Symbol name, const Value& value) {
  Object& real = object.original.as_object();
  if (model_.is_flat && object.allocation_key == 0 && !real.find_setter(name)) {
    return store_for_this_call(object, name, value);
  }
  if (!is_module(object.original) && own_setattr(real)) {
    if (real.find_getter(name)) obstruct(format("TorchScript cannot set {} past a __setattr__", name));
  } else if (const Ref<Callable> setter = real.find_setter(name)) {
    call(adopt(setter), Values{Ref<Object>(&object), value});
    return;
  }
  if (object.allocation_key != 0) {
    const Value type = real.type();
    if (slots_of(type) && !find_attribute(type, name)) obstruct(format("the object has no slot {}", name));
    return store_field(object, name, value);
  }
  if (model_.add_stateful(object.original)) throw Retry{true};
  Part* part = model_.part_of(object.original);
  const std::optional<std::string> path = part ? path_to(*part) : std::nullopt;
  if (!path || !part->attributes.contains(name) || !is_identifier(name.text())) {
    obstruct(format("TorchScript can assign only to the attributes that a module has, and {} is none", name));
  }
  Part::Attribute& attribute = part->attributes[name];
  attribute.is_assigned = true;
  if (attribute.is_aliased) obstruct("it has another reference to an attribute that it assigns");
  const Type type = widen(attribute.type, script_type_of(value));
  model_.spell(type);
  if (attribute.is_fixed || type != attribute.type) {
    attribute.is_fixed = false;
    attribute.type = type;
    throw Retry{true};
  }
  const std::string code = convert(value, type, true);
  here_.listing->add(format("{} = {}", member_of(*path, name), code));
}

Ref<ObjectStandIn> Translator::make_object(Value original) {
  const Ref<ObjectStandIn> object = made_.emplace_back(make_ref<ObjectStandIn>(*this, std::move(original)));
  object->allocation_key = next_allocation_key();
  object->allocation_region = here_.region;
  const auto variables = model_.variables.find(object->allocation_key);
  if (variables == model_.variables.end()) return object;
  for (const auto& [name, type] : variables->second) {
    const auto variable = make_ref<Residual>(fresh_name(), widen(type, Kind::None));
    variable->may_be_unbound = variable->type != type;
    here_.listing->add(format("{} = {}", variable->code, convert({}, variable->type, true)));
    object->fields[Symbol(name)] = {variable, here_.region, true};
  }
  return object;
}

bool Translator::is_surely_set(const ObjectStandIn::Field& field) const {
  return !field.is_variable || std::ranges::any_of(field.assigned_in, [&](int region) { return encloses(region); });
}

Value Translator::load_field(ObjectStandIn& object, Symbol name) {
  const ObjectStandIn::Field& field = object.fields[name];
  if (field.is_variable) {
    const Residual& variable = *field.value.object_as<Residual>();
    Value copy = emit(variable.code, variable.type);
    if (!variable.may_be_unbound) return copy;
    return split(copy, [&](const Value& option) {
      if (option.is_none()) raise("UnboundLocalError", "a variable has no value here");
      return option;
    });
  }
  if (field.value.kind() == Value::Kind::Unbound) obstruct("a variable may have no value here");
  if (encloses(field.region)) return field.value;
  model_.variables[object.allocation_key][name.text()] = script_type_of(field.value);
  throw Retry();
}

void Translator::store_field(ObjectStandIn& object, Symbol name, const Value& value) {
  ObjectStandIn::Field& field = object.fields[name];
  const bool is_first = field.value.kind() == Value::Kind::Unbound;
  const bool is_cell = object.original.is_none();
  // The code before this, which found no such attribute, may be in the same loop.
  const int region = !is_first ? field.region : is_cell ? here_.region : object.allocation_region;
  if (!field.is_variable && resolve_region(region) == resolve_region(here_.region)) {
    field = {value, here_.region};
    return;
  }
  Type& learned = model_.variables[object.allocation_key][name.text()];
  const Type type = widen(field.is_variable || is_first ? learned : script_type_of(field.value), script_type_of(value));
  field.assigned_in.push_back(here_.region);
  model_.spell(type);
  if (type != std::exchange(learned, type) || !field.is_variable) throw Retry();
  const Residual& variable = *field.value.object_as<Residual>();
  const std::string code = convert(value, variable.type, true);
  here_.listing->add(format("{} = {}", variable.code, code));
}

// Takes note of a value that an operator has just made.
Value Translator::born(const Value& value) {
  if ((!is_container(value) && !value.object_as<Iterator>()) || allocation_sites_.contains(value.identity()))
    return value;
  const AllocationSite allocation_site{next_allocation_key(), here_.region};
  allocation_sites_[value.identity()] = {value, allocation_site};
  if (value.is_object()) return value;
  changes_of(value).modified = false;
  const auto learned = model_.containers.find(allocation_site.key);
  if (learned == model_.containers.end()) return value;
  learned->second = widen(learned->second, script_type_of(value));
  const Value real = emit(convert_container(value, learned->second, true), learned->second);
  if (auto* made = real.object_as<Residual>()) {
    made->allocation_sites = {allocation_site};
    made->is_fresh = true;
  }
  return real;
}

void Translator::note_change(const Value& container) {
  if (!is_container(container) || !std::exchange(changes_of(container).modified, false)) return;
  const auto entry = allocation_sites_.find(container.identity());
  const AllocationSite allocation_site = entry == allocation_sites_.end() ? AllocationSite() : entry->second.second;
  if (allocation_site.key == 0 || resolve_region(allocation_site.region) != resolve_region(here_.region))
    make_real(container);
}

void Translator::make_real(const Value& container) {
  const auto entry = allocation_sites_.find(container.identity());
  const AllocationSite allocation_site = entry == allocation_sites_.end() ? AllocationSite() : entry->second.second;
  model_.spell(script_type_of(container));
  if (allocation_site.key != 0) {
    if (!model_.containers.try_emplace(allocation_site.key, script_type_of(container)).second)
      obstruct("a container is shared");
    throw Retry();
  }
  if (allocation_site.owner && is_expressible(allocation_site.owner->attributes[allocation_site.attribute].type)) {
    allocation_site.owner->attributes[allocation_site.attribute].is_fixed = false;
    throw Retry{true};
  }
  for (const auto& [held, holder] : holders_) {
    if (held.is(container) && model_.add_stateful(holder)) throw Retry{true};
  }
  obstruct("it changes a container that is no attribute of a module");
}

// The containers that were born there must be of the wider type.
void Translator::learn(const std::vector<AllocationSite>& allocation_sites, const Type& type) {
  std::optional<Retry> retry;
  for (const AllocationSite& allocation_site : allocation_sites) {
    Type& known = allocation_site.owner ? allocation_site.owner->attributes[allocation_site.attribute].type
                                        : model_.containers[allocation_site.key];
    for (const Type& option : options_of(known)) {
      const std::optional<Type> wanted = option.items.empty() ? std::nullopt : option_like(type, option);
      if (!wanted || widen(known, *wanted) == known) continue;
      known = widen(known, *wanted);
      // A container that holds its own kind would grow by a level at each try.
      if (depth_of(known) > kDeepestType) obstruct("TorchScript has no type for a container that holds its own kind");
      retry = Retry{allocation_site.owner || (retry && retry->everything)};
    }
  }
  if (retry) throw Retry(*retry);
}

Value Translator::emit(const std::string& code, const Type& type) {
  if (type.kind == Kind::None) return here_.listing->add(code), Value();
  std::string name = fresh_name();
  here_.listing->add(format("{} = {}", name, code));
  return residual(std::move(name), type);
}

// The items of a tuple are always known one by one.
Value Translator::residual(std::string code, const Type& type) {
  if (type.kind == Kind::None) return {};
  if (type.kind != Kind::Tuple) return make_ref<Residual>(std::move(code), type);
  Values items;
  for (const Type& item : type.items) items.push_back(residual(format("({})[{}]", code, items.size()), item));
  if (type.fields.empty()) return Value::tuple(std::move(items));
  Ref<TupleType>& named = tuple_types_[key_of(type.name, type.fields)];
  if (!named) named = make_ref<TupleType>(type.name, type.fields);
  return Value::tuple(std::move(items), named);
}

std::string Translator::convert(const Value& value, const Type& type, bool escapes) {
  const RecursionGuard guard;
  if (escapes && !value.is_dict()) note_conversion(value.is_tuple() ? Kind::Tuple : script_type_of(value), type);
  const auto* unknown = value.object_as<Residual>();
  const bool is_view = DictView::of(value) || (escapes && unknown && !unknown->viewed.is_none());
  if (value.member() || is_view || has_flavor(value)) method_.is_exact = false;
  if (unknown) return convert_residual(*unknown, settled(type));
  if (type.kind == Kind::Any) return convert(value, settled(script_type_of(value)), escapes);
  if (type.kind == Kind::Union) {
    if (value.is_none()) return format("annotate({}, None)", model_.spell(type));
    const Type option = option_like(type, script_type_of(value)).value_or(type.items[0]);
    return format("unchecked_cast({}, {})", model_.spell(type), convert(value, option, escapes));
  }
  if (value.is_sequence() || value.is_dict()) {
    // What was there before the call, and is not changed, may be copied.
    const auto allocation_site = allocation_sites_.find(value.identity());
    if (escapes && allocation_site != allocation_sites_.end()) {
      if (allocation_site->second.second.key != 0) make_real(value);
      copied_.push_back(value);
    }
    return convert_container(value, type, escapes);
  }
  Value plain = value;
  if (value.is_integral() && type.kind != Kind::Bool) {
    plain = type.kind == Kind::Float ? Value(value.as_float()) : Value(value.as_int());
  }
  if (value.is_int() && type.kind == Kind::Bool) plain = value.as_bool();
  if (value.is_str() && type.kind == Kind::Device) plain = value.as_device();
  model_.spell(script_type_of(plain));
  const std::optional<std::string> literal = literal_of(plain);
  const std::string code = literal ? *literal : model_.constant(plain);
  return type.kind == Kind::Scalar ? format("unchecked_cast(number, {})", code) : code;
}

std::string Translator::convert_residual(const Residual& value, const Type& type) {
  check_use(value);
  const std::string spelled = model_.spell(type);
  if (model_.spell(value.type) == spelled) return value.code;
  const auto is_kept = [&](const Type& option) {
    const std::optional<Type> wanted = option_like(type, option);
    return wanted && (wanted->kind == Kind::Scalar || model_.spell(*wanted) == model_.spell(option));
  };
  const bool is_wider = type.kind == Kind::Union || type.kind == Kind::Scalar;
  if (is_wider && std::ranges::all_of(options_of(value.type), is_kept)) {
    return format("unchecked_cast({}, {})", spelled, value.code);
  }
  const Kind from = value.type.kind;
  if (type.kind == Kind::Union && from != Kind::Union && value.type.items.empty()) {
    return format("unchecked_cast({}, {})", spelled, convert_residual(value, type.items[0]));
  }
  if (from == Kind::Tensor || (from >= Kind::Bool && from <= Kind::Scalar)) {
    if (type.kind == Kind::Scalar) return format(from == Kind::Tensor ? "torch.item({})" : "int({})", value.code);
    if (type.kind >= Kind::Bool && type.kind <= Kind::Float) return format("{}({})", spelled, value.code);
  }
  if (from == Kind::Str && type.kind == Kind::Device) return format("torch.device({})", value.code);
  learn(value.allocation_sites, type);
  obstruct(format("TorchScript cannot use a {} as a {}", model_.spell(value.type), spelled));
}

std::string Translator::convert_container(const Value& value, const Type& given, bool escapes) {
  if (has_flavor(value) || DictView::of(value)) method_.is_exact = false;
  const Type type = settled(given);
  std::vector<std::string> items;
  if (value.is_dict()) {
    if (!value.as_dict().factory.is_none()) obstruct("TorchScript has no defaultdict");
    for (const auto& [key, item] : value.as_dict().entries()) {
      items.push_back(convert(key, type.items[0], escapes) + ": " + convert(item, type.items[1], escapes));
    }
    return format("annotate({}, {{{}}})", model_.spell(type), join(items));
  }
  if (!value.is_sequence() || type.items.empty() != (type.kind == Kind::Tuple && value.items().empty())) {
    obstruct(format("TorchScript cannot use a {} as a {}", type_name(value), to_annotation(type)));
  }
  for (const Value& item : value.items()) {
    items.push_back(convert(item, type.items[type.kind == Kind::Tuple ? items.size() : 0], escapes));
  }
  if (type.kind == Kind::Tuple) {
    return type.fields.empty() ? format("({}{})", join(items), items.size() == 1 ? "," : "")
                               : format("{}({})", model_.spell(type), join(items));
  }
  const bool is_plain = !items.empty() && type.items[0].items.empty() && type.items[0].kind != Kind::Scalar;
  return is_plain ? format("[{}]", join(items)) : format("annotate({}, [{}])", model_.spell(type), join(items));
}

}  // namespace rl
