// The flow of values through attributes and classes, and the escape analysis: what users can reach from outside.
#include <algorithm>

#include "runtime/arrays.h"
#include "runtime/exceptions.h"
#include "runtime/operator.h"
#include "runtime/protocol.h"
#include "runtime/refusal.h"
#include "vm/copier.h"
#include "vm/flow.h"

namespace rl {
namespace {

using Role = Outline::Role;

// Added to the budget for each module, so that a model with many layers does not exhaust it.
constexpr int64_t kStepsPerModule = 2000;
// The special methods that users can call on a loaded module.
constexpr std::string_view kModuleSpecials[] = {"__call__", "__len__", "__iter__", "__getitem__", "__contains__"};
constexpr std::string_view kMappingMethods[] = {"get", "items", "keys", "values"};
constexpr std::string_view kEnumData[] = {"name", "value", "_name_", "_value_"};

bool is_special(Symbol name) { return name.text().starts_with("__") && name.text().ends_with("__"); }

bool is_class(const Value& value) { return value.object_as<Callable>() && value.as_object().has_instance({}); }

bool is_error_class(const Value& type) {
  return std::ranges::any_of(lineage_of(type), [](const Value& base) { return base.object_as<ExceptionType>(); });
}

// The setter that object.__setattr__ would run for the name, bypassing the object's own __setattr__.
Ref<Callable> plain_setter(Object& object, Symbol name, const Ref<Callable>& getter, bool is_module) {
  const Value type = object.type();
  Ref<Callable> setter = object.find_setter(name);
  // If a host class defines __setattr__, find_setter returns that for every name, so look for the descriptor below.
  if (!setter || body_of(type) || is_module || !own_setattr(object)) return setter;
  const auto* reader = Value(getter).object_as<BoundMethod>();
  if (reader && reader->receiver.is_object()) {
    const Ref<Callable> write = reader->receiver.as_object().find_method(Symbol("__set__"));
    return write ? make_ref<BoundMethod>(reader->receiver, write) : nullptr;
  }
  if (!getter || !property_getter(type, name)) return nullptr;
  return Ref<Callable>(get_attribute(get_attribute(type, name), Symbol("fset")).object_as<Callable>());
}

void look_in_object(Reach::Member& member, Object& object, bool is_module) {
  const Symbol& name = member.name;
  // The copy of a module gets what its __getattribute__ gives now, and that of any other object gets the method.
  auto* reader = is_module ? nullptr : dynamic_cast<OwnReader*>(&object);
  member.method = reader ? reader->find_plain_method(name) : object.find_method(name);
  if (member.method) return;
  if (!is_special(name) && !object.as_callable()) {
    member.getter = object.find_getter(name);
    member.setter = plain_setter(object, name, member.getter, is_module);
  }
  if (!member.getter) member.data = reader ? reader->find_plain_attribute(name) : object.find_attribute(name);
}

// Looks the member up on the class, for named tuples and exceptions, which have no sample instance (see sample_of).
void look_in_class(Reach::Member& member, const Value& type) {
  const Symbol& name = member.name;
  member.getter = property_getter(type, name);
  if (member.getter) return;
  auto* named = type.object_as<TupleType>();
  const std::optional<Value> found = type.as_object().find_attribute(name);
  Ref<Callable> function(found ? found->object_as<Callable>() : nullptr);
  if (named) function = name == "__new__" ? own_new(*named) : named->tuple_method(name);
  if (function && function->definition()) {
    member.method = function;
  } else if (found && !is_special(name) && !type_name(*found).ends_with("_descriptor")) {
    member.data = found;
  }
}

}  // namespace

// None for a value of a built-in type.
Value Flow::class_of(Id id) {
  const Origin& origin = origins_[id];
  if (origin.kind == Kind::Instance || origin.kind == Kind::Container) return origin.value;
  if (origin.kind != Kind::Known || !has_class(origin.value)) return {};
  return origin.value.is_object() ? origin.value.as_object().type() : type_of(origin.value);
}

bool Flow::has_members(Id id) const {
  const Origin& origin = origins_[id];
  if (origin.kind == Kind::Container) return !origin.value.is_none();
  return origin.kind == Kind::Instance || (origin.kind == Kind::Known && has_class(origin.value));
}

Flow::Id Flow::builtin_in(Id id) {
  const Origin& origin = origins_[id];
  if (const Value sample = origin.kind == Kind::Instance ? sample_of(origin.value) : Value(); sample.is_object()) {
    const Form form = sample.as_object().as_builtin().kind();
    return form == Form::None ? id : intern({.kind = Kind::Container, .form = form, .first = id, .second = -1});
  }
  if (origin.kind != Kind::Known || !origin.value.is_object()) return id;
  Value& builtin = use_of(origin.value).builtin;
  if (builtin.is_none()) failure_of([&] { builtin = origin.value.as_object().as_builtin(); });
  return builtin.is_none() ? id : known(builtin);
}

const Outline* Flow::outline_of(Id id) {
  const Origin& origin = origins_[id];
  if (origin.kind != Kind::Known || !origin.value.is_object()) return nullptr;
  const auto [entry, is_new] = outlines_.try_emplace(id);
  if (is_new) failure_of([&] { entry->second = origin.value.as_object().outline(); });
  return entry->second ? &*entry->second : nullptr;
}

bool Flow::is_module(Id id) { return outline_of(id) && outline_of(id)->is_module; }

// An object of the class on which __init__ has not run, or None.
Value Flow::sample_of(const Value& type) {
  const auto [entry, is_new] = samples_.try_emplace(type.identity());
  if (is_new && !type.object_as<TupleType>()) failure_of([&] { entry->second = type.as_object().allocate(); });
  return entry->second;
}

Reach::Use& Flow::use_of(const Value& value, bool of_instances) {
  Reach::Use& use = (of_instances ? reach_.instance_uses : reach_.uses)[value.identity()];
  use.value = value;
  return use;
}

// The reference is valid only until the next call.
Reach::Member& Flow::member_of(Id owner, Symbol name) {
  const Origin& origin = origins_[owner];
  const bool is_own = origin.kind == Kind::Known && !origin.value.is_tuple();
  const Value holder = !is_own                 ? class_of(owner)
                       : origin.value.member() ? Ref<Object>(origin.value.member())
                                               : origin.value;
  Reach::Use& use = use_of(holder, !is_own);
  if (const auto place = use.places.find(name); place != use.places.end()) return use.members[place->second];
  Reach::Member member{name};
  const Value object = is_own ? holder : sample_of(holder);
  member.failure = failure_of([&] {
    if (object.is_none()) return look_in_class(member, holder);
    look_in_object(member, object.as_object(), is_module(owner));
  });
  if (member.failure && member.failure->type == kAttributeError) member.failure.reset();
  use.places[name] = use.members.size();
  return use.members.emplace_back(std::move(member));
}

// The names of the owner's data attributes, and of the user-defined members of its class.
std::vector<Symbol> Flow::names_of(Id owner) {
  std::vector<Symbol> names;
  if (const Outline* outline = outline_of(owner)) {
    for (const Outline::Member& member : outline->members) {
      if (member.role != Role::Internal) names.push_back(member.name);
    }
  }
  const Value& value = origins_[owner].value;
  const bool is_own = origins_[owner].kind == Kind::Known;
  const Value type = is_own && is_class(value) ? value : class_of(owner);
  const auto* native =
      is_own ? (value.member() ? dynamic_cast<Instance*>(value.member()) : value.object_as<Instance>()) : nullptr;
  if (const Class* body = native ? &native->own_class() : body_of(type)) {
    std::vector<Symbol> members;
    for (const Class::Functions* table : {&body->methods, &body->getters}) {
      for (const auto& [name, function] : *table) {
        // As for the original, nn.Module's own methods are not the user's.
        const Function* code = function && is_module(owner) ? function->definition() : nullptr;
        if (!code || !code->site->source->library) members.push_back(name);
      }
    }
    for (const auto& [name, constant] : body->constants) members.push_back(name);
    std::ranges::sort(members, {}, &Symbol::text);
    names.insert(names.end(), members.begin(), members.end());
  } else if (type.is_object()) {
    const std::vector<Symbol> members = Introspection::current()->member_names(type);
    names.insert(names.end(), members.begin(), members.end());
  }
  std::erase_if(names, [](const Symbol& name) { return is_special(name) || name == kOtherMembers; });
  return names;
}

// The attribute names that these string origins may stand for. A prefix or Unknown matches among the owner's names.
std::vector<Symbol> Flow::names_in(Id owner, const Set& names) {
  std::vector<Symbol> found;
  std::vector<std::string> starts;
  for (const Id name : names) {
    const Origin& origin = origins_[name];
    if (origin.kind == Kind::Known && origin.value.is_str()) found.emplace_back(origin.value.as_str());
    if (origin.kind == Kind::Prefix) starts.push_back(origin.value.as_str());
    if (name == kUnknown) starts.emplace_back();
  }
  if (starts.empty() || !has_members(owner)) return found;
  if (origins_[owner].kind == Kind::Known && is_namespace(origins_[owner].value) && !options_.has_host) {
    note_host_call("it picks a member of a Python module by a name that is not known while saving");
    return found;
  }
  for (const Symbol& name : names_of(owner)) {
    const auto fits = [&](const std::string& start) { return name.text().starts_with(start); };
    if (std::ranges::any_of(starts, fits)) found.push_back(name);
  }
  return found;
}

Flow::Set Flow::read(const Set& owners, Symbol name, Access access) {
  Set values;
  for (const Id owner : owners) {
    const Origin& origin = origins_[owner];
    if (--steps_left_ <= 0) break;
    if (owner == kUnknown) reach_.asked_of_tensors.insert(name);
    if (owner == kSetting || (owner == kUnknown && access != Access::Call)) {
      add(values, {owner});
    } else if (origin.kind == Kind::Super) {
      add(values, read_inherited(origin, name));
    } else if (has_members(owner)) {
      add(values, read_member(owner, name, access));
    } else if (name == "__class__") {
      add(values, apply(find_operator("prim::type"), {{{owner}}}));
    } else if (origin.kind == Kind::Bound && !origin.name && (name == "__self__" || name == "__func__")) {
      add(values, {name == "__self__" ? origin.first : origin.second});
    } else if (origin.kind == Kind::Bound || origin.kind == Kind::Closure) {
      add(values, {kUnknown});
    } else if (owner != kNone && origin.value.kind() != Form::Unbound) {
      const bool is_method = access == Access::Call || find_operator("aten::" + name.text(), {.method = true}).exists();
      if (is_method) add(values, {intern({.kind = Kind::Bound, .first = owner, .name = name})});
      if (access != Access::Call && (!is_method || !is_container(owner))) add(values, {kUnknown});
    }
  }
  return values;
}

Flow::Set Flow::read_member(Id owner, Symbol name, Access access) {
  const Origin& origin = origins_[owner];
  const Value object = origin.kind == Kind::Instance ? sample_of(origin.value) : origin.value;
  const auto* reader = origin.kind == Kind::Container || is_module(owner) ? nullptr : object.object_as<OwnReader>();
  if (!reader || !reader->reads_own_way()) return read_plainly(owner, name, access);
  const Call asked{{{known(name.text())}}};
  Set values = call_special(owner, kGetAttribute, asked).value_or(Set());
  const bool was_conditional = std::exchange(here_.is_conditional, true);
  add(values, call_special(owner, "__getattr__", asked).value_or(Set()));
  here_.is_conditional = was_conditional;
  return values;
}

Flow::Set Flow::read_plainly(Id owner, Symbol name, Access access) {
  const Origin& origin = origins_[owner];
  const Value value = origin.kind == Kind::Known ? origin.value : Value();
  if (const auto* refusal = value.object_as<Refusal>()) return note_host_call(refusal->reason), Set();
  const bool is_global = is_namespace(value);
  // In a method's globals, __class__ is the enclosing class, and is looked up like any other global.
  if (name == "__class__" && !is_global) return {class_of(owner).is_none() ? kUnknown : known(class_of(owner))};
  if (name == "__dict__" || (name == "__bases__" && is_class(value))) {
    const bool is_table = name == "__dict__" && (origin.kind == Kind::Instance || outline_of(owner));
    if (!is_table) return call_host(format("the {} of a {} is Python's", name, type_name(origin.value)));
    for (const Outline::Member& member : value.is_none() ? Outline().members : outline_of(owner)->members) {
      member_of(owner, member.name);
    }
    return {intern({.kind = Kind::Table, .form = Form::Dict, .first = owner})};
  }
  if (origin.kind == Kind::Instance && (name == "_modules" || name == "_parameters" || name == "_buffers") &&
      member_of(owner, name).data) {
    return call_host(format("only Python keeps the {} of a module that the program makes", name));
  }
  if (origin.form == Form::Tuple) {
    const std::vector<Symbol>& fields = class_of(owner).object_as<TupleType>()->fields;
    const auto index = std::ranges::find(fields, name) - fields.begin();
    if (index < std::ssize(fields)) return item_at(owner, {known(index)});
  }
  member_of(owner, name).is_read |= access != Access::Test;
  const Reach::Member member = member_of(owner, name);
  const Id key = known(name.text());
  Set values = is_container(owner) ? Set() : load(is_global ? kGlobals : owner, key);
  // A store by a computed name is taken not to hide a method. If it does, what it stores may not have been copied.
  if (!is_container(owner) && !member.method) add(values, load(owner, kUnknownKey));
  if (!is_global) add(values, load(kClasses, key));
  if (member.failure) return joined(values, call_host(member.failure->message));
  if (member.method) {
    return joined(values, {intern({.kind = Kind::Bound, .first = owner, .second = known(member.method)})});
  }
  if (member.getter) {
    // Users may set a property of a module.
    if (member.setter && is_module(owner)) {
      escape({intern({.kind = Kind::Bound, .first = owner, .second = known(member.setter)})});
    }
    return joined(values, call_one(known(member.getter), {{{owner}}}));
  }
  if (member.data) return joined(values, access == Access::Test ? Set{kUnknown} : read_data(owner, name, *member.data));
  // The core itself gives members to tuples, to the members of an IntEnum, and to functions and built-in types.
  const auto* callable = value.object_as<Callable>();
  const bool is_native = value.is_object() && !callable && class_of(owner).is_none() && !is_global;
  if (origin.form == Form::Tuple || value.member()) {
    add(values, {intern({.kind = Kind::Bound, .first = owner, .name = name})});
  }
  if (callable && callable->as_operator()) {
    const Operator& method = find_operator("aten::" + name.text(), {.method = true});
    if (method.exists()) add(values, {known(method.as_callable())});
  }
  // The host may give an object an attribute at any time.
  if (is_native || options_.has_host || name == "_fields" || (callable && name == "__name__")) add(values, {kUnknown});
  return values;
}

Flow::Set Flow::read_data(Id owner, Symbol name, const Value& data) {
  const Outline* outline = outline_of(owner);
  const Outline::Member* member = outline ? outline->find(name) : nullptr;
  if (outline && outline->is_module && (name == "_parameters" || name == "_buffers") && data.is_dict()) {
    // A copy rebuilds _parameters and _buffers from the attributes, so a store to either adds an attribute.
    use_of(data).is_whole = true;
    for (const Dict::Entry& entry : data.as_dict().entries()) member_of(owner, Symbol(str(entry.first))).is_read = true;
    if (!load(known(data), kChanged).empty()) store(owner, kUnknownKey, {kUnknown});
  }
  const Value& holder = origins_[owner].value;
  const bool is_variable = member ? member->role != Role::Constant && member->role != Role::Internal &&
                                        !member->dropped && (!options_.fixes_settings || name == "training")
                                  : options_.has_host && type_name(holder) != "globals";
  const Id id = known(data);
  return is_variable && id != kUnknown && !data.is_object() ? joined({kSetting}, {id}) : Set{id};
}

Flow::Set Flow::read_inherited(const Origin& super, Symbol name) {
  const Id self = super.first;
  const Value base = origins_[super.second].value;
  const Value receiver = origins_[self].kind == Kind::Known ? origins_[self].value : Value();
  const Value type = receiver.object_as<Callable>() ? receiver : class_of(self);
  if (!type.is_object() || !base.is_object()) return {kUnknown};
  const auto find = [&](Symbol wanted) -> Ref<Callable> {
    // A frozen object has copies of its own.
    const bool is_own = receiver.object_as<Instance>() && receiver.as_object().find_inherited(base, wanted);
    const Value& holder = is_own ? receiver : type;
    std::vector<Reach::Inherited>& found = use_of(holder).inherited;
    for (const Reach::Inherited& entry : found) {
      if (entry.name == wanted && entry.base.is(base)) return entry.method;
    }
    Ref<Callable> method;
    failure_of([&] { method = holder.as_object().find_inherited(base, wanted); });
    if (method) found.push_back({base, wanted, method});
    return method;
  };
  if (const Ref<Callable> method = find(name)) {
    // The __init__ of Python's built-in exceptions is implemented by the core, and is not a host call.
    const bool is_built_in = name == "__init__" && !method->definition() && is_error_class(type);
    return {intern(is_built_in ? Origin{.kind = Kind::Bound, .first = kUnknown, .name = name}
                               : Origin{.kind = Kind::Bound, .first = self, .second = known(method)})};
  }
  const Ref<Callable> getter = find(Symbol(name.text() + ".getter"));
  return getter ? call_one(known(getter), {{{self}}}) : Set();
}

Flow::Set Flow::read_named(const Set& owners, const Set& names, Access access) {
  Set values = has(names, kSetting) ? Set{kSetting} : Set();
  const bool is_open =
      std::ranges::any_of(names, [&](Id name) { return name == kUnknown || origins_[name].kind == Kind::Prefix; });
  for (const Id owner : owners) {
    const std::vector<Symbol> found = names_in(owner, names);
    const bool was_conditional = std::exchange(here_.is_conditional, here_.is_conditional || is_open);
    for (const Symbol& name : found) add(values, read({owner}, name, access));
    here_.is_conditional = was_conditional;
    if (is_open) add(values, has_members(owner) ? load(owner, kAll) : Set{kUnknown});
    if (is_open && is_container(owner)) add(values, values_of(owner));
    // A user may change the attribute that gives the name, so record every member, or others would seem missing.
    if (has(names, kSetting) && has_members(owner)) {
      for (const Symbol& name : names_of(owner)) member_of(owner, name);
    }
  }
  return values;
}

// With `is_plain`, the store bypasses the object's own __setattr__.
void Flow::write(const Set& owners, const Set& names, const Set& values, bool is_plain) {
  for (const Id owner : Set(owners)) {
    if (--steps_left_ <= 0) return;
    if (owner == kUnknown) escape(values);
    if (!has_members(owner) || is_container(owner)) continue;
    const Value value = origins_[owner].kind == Kind::Known ? origins_[owner].value : Value();
    if (!is_plain && !is_module(owner) && !value.object_as<Callable>() && !is_namespace(value)) {
      const Ref<Callable> own = member_of(owner, Symbol("__setattr__")).method;
      if (own && own->definition()) {
        call_one(known(own), {{{owner}, names, values}});
        continue;
      }
    }
    if (!std::ranges::all_of(names, [&](Id name) { return is_exact_key(name); })) {
      store(owner, kUnknownKey, values);
      store(owner, kAll, values);
    }
    for (const Symbol& name : names_in(owner, names)) {
      if (!member_of(owner, name).method || has(names, known(name.text()))) write_member(owner, name, values);
    }
  }
}

void Flow::write_member(Id owner, Symbol name, const Set& values) {
  const Value value = origins_[owner].kind == Kind::Known ? origins_[owner].value : Value();
  const Id key = known(name.text());
  if (is_namespace(value)) return store(kGlobals, key, values);
  if (is_class(value)) {
    reach_.assigned_in_classes.insert(name);
    if (!options_.has_host) note_host_call(format("it assigns to {}, an attribute of a class", name));
    return store(kClasses, key, values);
  }
  member_of(owner, name).is_written = true;
  if (const Ref<Callable> setter = member_of(owner, name).setter) call_one(known(setter), {{{owner}, values}});
  store(owner, kKeys, {key});
  store(owner, key, values);
  store(owner, kAll, values);
}

// Nothing if the receiver has no such method.
std::optional<Flow::Set> Flow::call_special(Id receiver, std::string_view name, const Call& arguments) {
  if (!has_members(receiver)) return std::nullopt;
  const Origin& origin = origins_[receiver];
  if (const auto* refusal = origin.value.object_as<Refusal>()) return note_host_call(refusal->reason), Set();
  const Reach::Member member = member_of(receiver, Symbol(name));
  if (member.failure) return call_host(member.failure->message);
  if (!member.method) return std::nullopt;
  return call_one(known(member.method), arguments.with_first({receiver}));
}

Flow::Set Flow::construct(Id type, const Call& arguments) {
  const Value original = origins_[type].value;
  reach_.constructed.insert(original.identity());
  if (original.object_as<ExceptionType>()) return show_as_text(arguments.all()), Set{kUnknown};
  if (original.object_as<TupleType>()) {
    const Id bare = make({.kind = Kind::Container, .value = original, .form = Form::Tuple});
    const Ref<Callable> own = member_of(bare, Symbol("__new__")).method;
    return own ? call_one(known(own), arguments.with_first({type})) : construct_tuple(type, arguments);
  }
  member_of(type, Symbol("__constructor__")).is_read = true;
  if (const auto constructor = member_of(type, Symbol("__constructor__")).data) {
    return call_one(known(*constructor), arguments);
  }
  const bool is_error = is_error_class(original);
  if (!is_error && sample_of(original).is_none()) {
    return call_host(format("a {} can be made by Python only", original.object_as<Callable>()->name()),
                     arguments.all());
  }
  const Id instance = make({Kind::Instance, original});
  if (is_error) {
    store(instance, kUnknownKey, {kUnknown});
    show_as_text(arguments.all());
  }
  const std::optional<Set> started = call_special(instance, "__init__", arguments);
  if (is_error) call_special(instance, "__str__", {});
  return started && started->empty() ? Set() : Set{instance};
}

Flow::Set Flow::allocate(const Set& types) {
  Set instances;
  for (const Id type : types) {
    const Value original = origins_[type].kind == Kind::Known ? origins_[type].value : Value();
    const bool is_made = is_class(original) && !sample_of(original).is_none();
    if (is_made) reach_.constructed.insert(original.identity());
    add(instances, {is_made ? make({Kind::Instance, original}) : kUnknown});
  }
  return instances;
}

Flow::Set Flow::construct_tuple(Id type, const Call& arguments) {
  auto* named = origins_[type].kind == Kind::Known ? origins_[type].value.object_as<TupleType>() : nullptr;
  if (!named) return call_one(kUnknown, arguments);
  std::vector<Parameter> fields;
  Sets defaults;
  for (const Value& fallback : named->default_values()) defaults.push_back({known(fallback)});
  for (const Symbol& field : named->fields) {
    fields.push_back({.name = field, .has_default = fields.size() + defaults.size() >= named->fields.size()});
  }
  const std::optional<Sets> items = bind(fields, defaults, arguments);
  return items ? Set{make_sequence(Form::Tuple, *items, 0, origins_[type].value)} : Set();
}

void Flow::escape(const Set& values) {
  for (const Id id : values) {
    if (is_plain(id) || std::exchange(origins_[id].has_escaped, true)) continue;
    // Modules are covered by show_module(). Python's namespaces and classes are not exposed to users through a copy.
    const Value value = origins_[id].kind == Kind::Known ? origins_[id].value : Value();
    if (is_module(id) || is_namespace(value) || is_class(value) || value.object_as<Refusal>()) continue;
    if (is_for_root_) {
      waiting_.push_back(id);
    } else {
      enter_later(id);
    }
  }
}

Flow::Visit& Flow::enter_later(Id subject) {
  Visit& visit = visits_.emplace_back(visits_.size(), nullptr, subject);
  visit.needs_history = options_.only_what_has_run;
  // What users are likeliest to call comes first, in case the budget runs out.
  visit.is_queued = true;
  const Id receiver = origins_[subject].kind == Kind::Bound ? origins_[subject].first : subject;
  has(results_, receiver) ? queue_.push_front(&visit) : queue_.push_back(&visit);
  return visit;
}

void Flow::use_from_outside(Id subject) {
  const Origin& origin = origins_[subject];
  const Value value = origin.kind == Kind::Known ? origin.value : Value();
  if (origin.kind == Kind::Closure || origin.kind == Kind::Bound || value.object_as<Callable>()) {
    const Set results = call_one(subject, {.positional = {}, .more = {kUnknown}, .more_named = {kUnknown}});
    store(here_.visit->result, results);
    return escape(results);
  }
  if (is_container(subject)) {
    escape(joined(values_of(subject), keys_of(subject)));
    if (origin.form != Form::Tuple) put(subject, {kUnknown}, {kUnknown});
  }
  if (!has_members(subject)) return;
  std::vector<Symbol> names;
  if (value.member() || (value.is_object() && is_enum_member(value))) {
    for (const std::string_view name : kEnumData) names.emplace_back(name);
  } else if (origins_[subject].kind == Kind::Known && is_array(origins_[subject].value)) {
    member_of(subject, Symbol(kArrayData)).is_read = true;
    return;
  } else if (builtin_in(subject) != subject) {
    escape({builtin_in(subject)});
    for (const std::string_view name : kMappingMethods) {
      if (origins_[builtin_in(subject)].form == Form::Dict) names.emplace_back(name);
    }
  } else if (value.is_object() && !outline_of(subject)) {
    return;
  }
  if (origin.kind == Kind::Instance || outline_of(subject)) store(subject, kUnknownKey, {kUnknown});
  for (const Symbol& name : names_of(subject)) names.push_back(name);
  for (const Symbol& name : names) {
    escape(read({subject}, name));
    if (const Ref<Callable> setter = member_of(subject, name).setter) {
      call_one(known(setter), {{{subject}, {kUnknown}}});
    }
  }
  for (const Symbol& name : implicit_methods()) {
    if (member_of(subject, name).method) escape(read({subject}, name));
  }
  if (!is_container(subject)) {
    write({subject}, {kSetting}, {kUnknown}, false);
    escape(load(subject, kAll));
  }
}

// Users can read the attributes of a module and of its submodules, and call their entry points.
void Flow::show_module(Id module, const std::string& path) {
  const RecursionGuard guard;
  const bool is_preserving =
      std::ranges::any_of(options_.preserved, [&](Symbol name) { return name.text().starts_with(path); });
  if (!shown_.insert(origins_[module].value.identity()).second) return;
  const Outline& outline = *outline_of(module);
  steps_left_ += kStepsPerModule;
  for (const Outline::Member& declared : outline.members) {
    if (declared.role == Role::Internal && declared.name != "_non_persistent_buffers_set") continue;
    Reach::Member& member = member_of(module, declared.name);
    if (declared.dropped && (declared.role == Role::Attribute || declared.role == Role::Constant)) continue;
    member.is_read = true;
    if (!member.data) continue;
    const Value data = *member.data;
    if (declared.role == Role::Submodule && is_module(known(data))) {
      show_module(known(data), format("{}{}.", path, declared.name));
    } else {
      show_data(data);
    }
  }
  std::vector<Symbol> entries = outline.methods;
  for (const std::string_view name : kModuleSpecials) {
    // Looking further would run the module's __getattr__, which Python never does for these.
    if (origins_[module].value.as_object().find_method(Symbol(name))) entries.emplace_back(name);
  }
  for (const Symbol& name : is_preserving ? options_.preserved : std::span<const Symbol>()) {
    if (name.text().starts_with(path) && name.text().find('.', path.size()) == std::string::npos) {
      entries.emplace_back(name.text().substr(path.size()));
    }
  }
  for (const Symbol& name : entries) escape(read({module}, name));
}

// Marks a module's container as wholly readable. The objects in it still keep only the members that the program reads.
void Flow::show_data(const Value& value) {
  if (!value.is_sequence() && !value.is_dict() && !value.is_set()) return;
  if (!shown_.insert(value.identity()).second || (value.is_dict() && describes_process(value.as_dict()))) return;
  const RecursionGuard guard;
  use_of(value).is_whole = true;
  if (value.is_sequence()) {
    for (const Value& item : value.items()) show_data(item);
    return;
  }
  for (const auto& [key, item] : value.as_dict().entries()) {
    if (has_class(key) || key.is_tuple()) compare({known(key)});
    show_data(item);
  }
}

}  // namespace rl
