#include "vm/copier.h"

#include <algorithm>

#include "runtime/complex.h"
#include "runtime/complex_number.h"
#include "runtime/operator.h"
#include "runtime/packed_weights.h"
#include "runtime/protocol.h"
#include "runtime/refusal.h"
#include "runtime/typed_number.h"
#include "vm/fixed_classes.h"
#include "vm/inspection.h"

namespace rl {
namespace {

const std::byte* start_of(const Tensor& tensor) { return tensor.storage().buffer->data(); }

// A method that calls `function` with all its arguments but the receiver.
Ref<ScriptFunction> as_static_method(const Value& function, const Ref<const Site>& site) {
  using Kind = Parameter::Kind;
  Function method;
  method.name = Symbol("__call__");
  method.site = site;
  method.parameters = {
      {Symbol("self"), Kind::PositionalOnly}, {Symbol("args"), Kind::Rest}, {Symbol("kwargs"), Kind::Keywords}};
  method.types.resize(6);
  method.body = {
      {0, 1, 2},
      {{.op = Op::Constant, .outputs = {3}, .site = site, .constant = function},
       {.op = Op::Operator, .inputs = {1}, .outputs = {4}, .site = site, .target = &find_operator("aten::list")},
       {.op = Op::Operator,
        .inputs = {3, 4, 2},
        .outputs = {5},
        .site = site,
        .target = &find_operator("prim::CallUnpacked")},
       {.op = Op::Return, .inputs = {5}, .site = site}}};
  return make_ref<ScriptFunction>(std::move(method), std::vector<Value>(), true);
}

// A getter for an attribute of a class that the program assigns, and that stays the host's.
Ref<ScriptFunction> class_attribute_reader(const Value& type, Symbol name) {
  const auto site = make_ref<Site>(make_ref<Source>("<class attribute>", "", 1, /*library=*/true), Span(), name);
  Function getter;
  getter.name = name;
  getter.site = site;
  getter.parameters = {{Symbol("self")}};
  getter.types.resize(2);
  getter.body = {{0},
                 {{.op = Op::GetGlobal, .outputs = {1}, .site = site, .name = name, .constant = type},
                  {.op = Op::Return, .inputs = {1}, .site = site}}};
  return make_ref<ScriptFunction>(std::move(getter), std::vector<Value>(), true);
}

bool reads_globals(const Function& function) {
  bool found = false;
  for_each_instruction(function.body, [&](const Instruction& instruction) {
    found = found || instruction.op == Op::GetGlobal || (instruction.function && reads_globals(*instruction.function));
  });
  return found;
}

// Raises if tensors of different dtypes overlap, since their copies would no longer see each other's writes.
void check_apart(const std::vector<SharedMemory>& groups) {
  std::vector<const SharedMemory*> sorted;
  for (const SharedMemory& group : groups) {
    if (group.size > 0) sorted.push_back(&group);
  }
  std::ranges::sort(sorted, {}, &SharedMemory::start);
  const auto overlaps = [](const SharedMemory* a, const SharedMemory* b) { return b->start - a->start < a->size; };
  if (const auto pair = std::ranges::adjacent_find(sorted, overlaps); pair != sorted.end()) {
    fail_as(kUnsupported,
            "a {} tensor and a {} tensor view the same memory, which a copy cannot keep: clone one of them",
            dtype_of(pair[0]->tensors[0]), dtype_of(pair[1]->tensors[0]));
  }
}

bool may_have_methods(const Value& key) {
  return has_class(key) || (key.is_tuple() && std::ranges::any_of(key.items(), may_have_methods));
}

}  // namespace

Value Copier::run(const Value& root) {
  root_ = root;
  Value result = copy(root);
  finish_deferred();
  // A function may have been copied before the one that assigns its global was found.
  for (size_t i = 0; !assignments.empty() && i < functions.size(); ++i) define(*functions[i], *originals_[i]);
  finish_deferred();
  if (lost_attribute_) {
    fail_as(kUnsupported,
            "the program may read '{}' from a tensor that has been given it, and a frozen or saved tensor keeps no "
            "attributes: keep it on the module",
            lost_attribute_);
  }
  for (const auto& [address, type] : lost_classes_) {
    if (!named_classes_.contains(address)) continue;
    fail_as(kUnsupported, "the program names {}, and a frozen or saved tensor of that class would be a plain one",
            type.object_as<Callable>()->name());
  }
  for (const auto& [dict, entries] : std::exchange(unhashed_, {})) {
    // If a key cannot be hashed, the program never uses the dict.
    for (const auto& [key, item] : entries) failure_of([&] { dict.as_dict().set(key, item); });
    dict.as_dict().modified = false;
  }
  return result;
}

void Copier::finish_deferred() {
  for (; !deferred_.empty(); deferred_.pop_front()) deferred_.front()();
}

const Reach& Copier::reach() {
  if (!reach_) reach_ = find_reach(root_, options_);
  if (reach_->too_large) {
    throw Error(kUnsupported, "this program leads to too much code to be copied", *reach_->too_large);
  }
  return *reach_;
}

Value Copier::remember(const Value& original, Value replica) {
  made.add(replica);
  return copies_.emplace(original.identity(), std::pair{original, std::move(replica)}).first->second.second;
}

Value Copier::copy(const Value& value) {
  if (value.member()) return number_type(value).empty() ? copy_member(value) : value;
  if (!value.identity() || value.is_str()) return value;
  const RecursionGuard guard;
  if (value.object_as<ScriptFunction>() || value.object_as<BoundMethod>()) {
    return with_attributes(value, copy_callable(value));
  }
  if (const auto known = copies_.find(value.identity()); known != copies_.end()) return known->second.second;
  if (value.is_tensor()) return copy_tensor(value);
  if (value.is_tuple()) return copy_tuple(value);
  if (value.is_list()) {
    const Value list = remember(value, Value::list());
    list.as_list().script_type = value.as_list().script_type;
    for (const Value& item : collect(value)) list.as_list().edit().push_back(copy(item));
    return list;
  }
  if (value.is_dict() || value.is_set()) return copy_dict(value);
  if (!value.is_object() || is_complex_number(value) || is_packed(value)) return value;
  if (value.object_as<Inspection>()) return copy_inspection(value);
  if (const auto* key = value.object_as<TensorKey>()) return copy(key->tensor);
  if (value.object_as<Callable>()) named_classes_.try_emplace(value.identity(), value);
  // There is only one of each member of an enum, and the code that names it may not be copied.
  std::optional<Outline> outline = is_enum_member(value) ? std::nullopt : value.as_object().outline();
  return outline ? copy_object(value, std::move(*outline)) : copy_opaque(value);
}

Ref<Callable> Copier::copy(const Ref<Callable>& callable) {
  const Value value = callable;
  const bool is_function = value.object_as<ScriptFunction>() || value.object_as<BoundMethod>();
  return Ref<Callable>((is_function ? copy_callable(value) : copy(value)).object_as<Callable>());
}

Value Copier::copy_inspection(const Value& value) {
  const Ref<Inspection> original(value.object_as<Inspection>());
  const Value known = reach().use_of(value).answers;
  const Value answers = Value::list();
  const Value plain = known.is_none() ? Value() : original->fallback();
  const Value fallback = options_.has_host && known.is_none() ? original->fallback() : copy(plain);
  made.add(answers);
  if (!known.is_none()) {
    defer([this, known, answers] {
      for (const Value& answer : known.items()) answers.as_list().edit().push_back(copy(answer));
    });
  }
  return remember(value, options_.has_host ? fixed_inspection(original, answers, fallback)
                                           : saved_inspection(*original, answers, fallback));
}

Value Copier::copy_tensor(const Value& value) {
  const Tensor tensor = value.as_stored_tensor();
  tensor.data();
  for (const Symbol& name : Introspection::current()->attribute_names(tensor)) {
    if (reach().asked_of_tensors.contains(name)) lost_attribute_ = name;
  }
  for (const Value& type : Introspection::current()->own_classes(tensor)) {
    lost_classes_.try_emplace(type.identity(), type);
    for (const Symbol& name : Introspection::current()->member_names(type)) {
      if (reach().asked_of_tensors.contains(name)) lost_attribute_ = name;
    }
  }
  TensorImpl& replica = *tensors.emplace_back(tensor.impl()->storage, tensor.sizes(), tensor.impl()->map).impl();
  replica.requires_grad = tensor.requires_grad();
  replica.domain = domain_of(tensor);
  replica.quantizer = tensor.impl()->quantizer;
  if (is_parameter(tensor)) mark_parameter(tensors.back());
  return remember(value, tensors.back());
}

// Each read of a host tuple gives a new Value. Copies are cached by the host's tuple, so that `is` still holds.
Value Copier::copy_tuple(const Value& value) {
  const Tuple& tuple = value.as_tuple();
  const void* const identity = tuple.origin ? tuple.origin : &tuple;
  if (const auto known = tuples_.find(identity); known != tuples_.end()) return known->second.second;
  std::vector<Value> items;
  for (const Value& item : tuple.items) items.push_back(copy(item));
  const bool is_same = !tuple.origin && !tuple.type && std::ranges::equal(items, tuple.items, &Value::is);
  const Value replica = is_same ? value : Value::tuple(std::move(items), copy(Ref<Callable>(tuple.type)));
  replica.as_tuple().flavor = tuple.flavor;
  return tuples_.try_emplace(identity, value, replica).first->second.second;
}

Value Copier::copy_dict(const Value& value) {
  const Value dict = remember(value, empty_like(value));
  dict.as_dict().script_type = value.as_dict().script_type;
  std::vector<Dict::Entry> entries;
  for (const Dict::Entry& entry : std::vector(value.as_dict().entries())) {
    std::optional<Value> item = value.is_set() ? Value() : copy_item(value, entry);
    if (item) entries.emplace_back(copy(entry.first), std::move(*item));
  }
  if (std::ranges::any_of(entries, may_have_methods, &Dict::Entry::first)) {
    unhashed_.emplace_back(dict, std::move(entries));
  } else {
    for (const auto& [key, item] : entries) dict.as_dict().set(key, item);
  }
  dict.as_dict().factory = copy(value.as_dict().factory);
  dict.as_dict().modified = value.as_dict().modified;
  return dict;
}

// The host may return a new object at each lookup, so this prefers the one that the reach analysis saw.
std::optional<Value> Copier::copy_attribute(const Value& owner, Symbol name) {
  const auto* native = owner.object_as<Instance>();
  const Reach::Member* seen = native ? nullptr : reach().use_of(owner).find(name);
  std::optional<Value> result;
  const std::optional<Error> failure = failure_of([&] {
    auto* reader = owner.object_as<OwnReader>();
    result = seen && seen->data                  ? seen->data
             : reader && reader->reads_own_way() ? reader->find_plain_attribute(name)
                                                 : find_attribute(owner, name);
    if (result) result = copy(*result);
  });
  return failure ? in_place_of(*failure) : result;
}

Value Copier::copy_object(const Value& value, Outline outline) {
  const auto* native = value.object_as<Instance>();
  Ref<Class> type = native ? class_for(native->own_class()) : nullptr;
  const bool is_new = !type;
  if (is_new) type = make_ref<Class>(type_name(value));
  const Ref<Instance> instance = instances.emplace_back(make_ref<Instance>(type));
  remember(value, instance);
  if (is_new) {
    made.add(type);
    type->declared = outline;
    type->origin = copy(value.as_object().type());
    type->slots = slots_of(value.as_object().type());
  }
  defer([this, value, instance, type, is_new, outline = std::move(outline)] {
    for (const Outline::Member& member : outline.members) {
      const bool is_shared = !is_new && type->constants.contains(member.name) &&
                             value.object_as<Instance>()->held(member.name).kind() == Value::Kind::Unbound;
      if (!is_shared) copy_state(value, member, *instance);
      if (is_new && type->slots) type->slots->push_back(member.name);
    }
    if (!is_new) return;
    add_own_members(*type, value, outline);
    for (const Reach::Inherited& found : reach().use_of(value).inherited) add_inherited(*type, found);
    if (!options_.has_host) return;
    for (const Reach::Inherited& found : reach().use_of(type->origin).inherited) add_inherited(*type, found);
  });
  return instance;
}

void Copier::copy_state(const Value& original, const Outline::Member& member, Instance& replica) {
  const std::optional<Value> attribute = copy_attribute(original, member.name);
  if (!attribute) return;
  if (member.role == Outline::Role::Parameter && attribute->is_tensor()) mark_parameter(attribute->as_stored_tensor());
  replica.store(member.name, *attribute);
}

void Copier::add_inherited(Class& type, const Reach::Inherited& found) {
  type.inherited.push_back({found.base, found.name, copy(found.method)});
}

void Copier::add_members(Class& type, const Reach::Use& use, const Outline& held) {
  for (const Reach::Member& member : use.members) {
    const Symbol& name = member.name;
    const bool is_store = name == "__setattr__" || name == "__delattr__";
    const std::optional<Error> failure = member.failure ? member.failure : failure_of([&] {
      if (member.method && (!is_store || (member.method->definition() && !held.is_module))) {
        type.methods[name] = copy(member.method);
      }
      if (member.getter) type.getters[name] = copy(member.getter);
      if (member.setter && member.setter->host_reason().empty()) {
        type.setters[name] = copy(member.setter);
      } else if (member.setter && member.is_written) {
        type.setters[name] = make_ref<Refusal>(member.setter->host_reason() + ", which a copy cannot follow");
      }
      const Value origin = type.origin.is_none() ? use.value : use.value.as_object().type();
      if (type.slots && !held.find(name) &&
          type_name(attribute_or_none(origin.as_object(), name)) == "member_descriptor") {
        type.slots->push_back(name);
      }
      if (!member.data || held.find(name)) return;
      if (options_.has_host && reach().assigned_in_classes.contains(name)) {
        type.getters[name] = class_attribute_reader(origin, name);
      } else {
        type.constants[name] = member.is_read ? copy(*member.data) : make_ref<Refusal>(unread(name));
      }
    });
    if (const std::optional<Value> refusal = failure && !held.find(name) ? in_place_of(*failure) : std::nullopt) {
      type.constants[name] = *refusal;
    }
  }
}

void Copier::add_own_members(Class& type, const Value& original, const Outline& held) {
  const Reach::Use& use = reach().use_of(original);
  add_members(type, use, held);
  add_implicit_methods(type, [&](const Symbol& name) { return original.as_object().find_method(name); });
  if (const Value builtin = use.builtin.is_none() ? original.as_object().as_builtin() : use.builtin;
      !builtin.is_none()) {
    type.constants[Symbol(kBuiltinValue)] = copy(builtin);
  }
  if (type_name(original) != "module") return;
  std::vector<Value> lacking;
  for (const Reach::Member& member : use.members) {
    if (!member.data && !member.method && !member.failure) lacking.emplace_back(member.name.text());
  }
  type.constants[Symbol(kOtherMembers)] = Value::tuple(std::move(lacking));
}

void Copier::add_implicit_methods(Class& type, const std::function<Ref<Callable>(Symbol)>& find) {
  for (const Symbol& name : implicit_methods()) {
    if (type.methods.contains(name)) continue;
    std::optional<Value> method;
    if (const std::optional<Error> failure = failure_of([&] { method = copy(find(name)); })) {
      method = in_place_of(*failure);
    }
    if (method && method->is_object()) type.methods[name] = Ref<Callable>(method->object_as<Callable>());
  }
}

// A function that reads no globals is always copied, since its constants may refer to parts of the original.
bool Copier::should_copy(ScriptFunction& function) {
  return !reads_globals(*function.definition()) || reach().calls(*function.definition());
}

Value Copier::copy_callable(const Value& value) {
  if (const auto known = copies_.find(value.identity()); known != copies_.end()) return known->second.second;
  if (const auto* bound = value.object_as<BoundMethod>()) {
    return make_ref<BoundMethod>(copy(bound->receiver), copy(bound->method));
  }
  ScriptFunction& function = *value.object_as<ScriptFunction>();
  return function.definition() && should_copy(function) ? copy_function(function) : copy_opaque(value);
}

Value Copier::copy_function(ScriptFunction& original) {
  const Value name = attribute_or_none(original, Symbol("__name__"));
  const auto fixed = make_ref<ScriptFunction>(name.is_str() ? name.as_str() : original.name());
  fixed->fixed_classes = original.fixed_classes;
  functions.push_back(fixed);
  originals_.emplace_back(&original);
  defer([this, fixed, &original] { define(*fixed, original); });
  return remember(Ref<ScriptFunction>(&original), fixed);
}

// A function whose attributes the program uses becomes an object that holds them, and that can be called.
Value Copier::with_attributes(const Value& original, const Value& replica) {
  if (!reach_ || replica.is(original)) return replica;
  if (const auto known = attributed_.find(original.identity()); known != attributed_.end()) return known->second;
  const Reach::Use& use = reach_->use_of(original);
  const auto is_own = [](const Reach::Member& member) {
    return (member.data || member.is_written) && member.name != "__name__";
  };
  if (std::ranges::none_of(use.members, is_own)) return replica;
  const auto type = make_ref<Class>("function");
  const auto site = make_ref<Site>(make_ref<Source>("<function>", "", 1, /*library=*/true), Span());
  type->methods[Symbol("__call__")] = as_static_method(replica, site);
  const auto object = make_ref<Instance>(type);
  made.add(attributed_[original.identity()] = object);
  for (const Reach::Member& member : use.members) {
    if (member.data) {
      object->store(member.name, member.is_read ? copy(*member.data) : make_ref<Refusal>(unread(member.name)));
    }
  }
  return object;
}

std::string Copier::unread(Symbol name) {
  return format("the attribute '{}' was left out of this copy, since the program does not read it", name);
}

void Copier::define(ScriptFunction& replica, ScriptFunction& original) {
  std::vector<Value> defaults = current_defaults(original);
  for (Value& fallback : defaults) fallback = copy(fallback);
  replica.define(with_fixed_globals(*original.definition()), std::move(defaults), original.optimizes());
}

void Copier::note_assignments(const Function& function) {
  std::unordered_map<Var, Value> namespaces;
  for_each_instruction(function.body, [&](const Instruction& instruction) {
    if (instruction.op == Op::Constant && is_namespace(instruction.constant)) {
      namespaces[instruction.outputs[0]] = instruction.constant;
    }
    if (instruction.op != Op::SetAttr || !namespaces.contains(instruction.inputs[0])) return;
    const Value globals = namespaces[instruction.inputs[0]];
    const auto is_this = [&](const Assignment& known) {
      return known.name == instruction.name && known.globals.is(globals);
    };
    if (std::ranges::any_of(assignments, is_this)) return;
    assignments.push_back({globals, instruction.name, !instruction.constant.is_none()});
  });
}

bool Copier::is_assigned(Symbol name) const { return std::ranges::count(assignments, name, &Assignment::name) > 0; }

Function Copier::with_fixed_globals(Function function) {
  note_assignments(function);
  std::unordered_map<Var, std::pair<Instruction*, Value>> namespaces;
  for_each_instruction(function.body, [&](Instruction& instruction) {
    const bool is_variable = instruction.name && is_assigned(instruction.name);
    if (instruction.op == Op::GetGlobal && is_variable && is_namespace(instruction.constant)) {
      instruction.constant = home_of(instruction.constant, instruction);
    } else if (instruction.op == Op::GetGlobal) {
      fix_global(instruction);
    } else if (instruction.function) {
      instruction.function = std::make_shared<const Function>(with_fixed_globals(*instruction.function));
    } else if (instruction.name && instruction.op != Op::Constant) {
      const auto owner = is_variable ? namespaces.find(instruction.inputs[0]) : namespaces.end();
      if (owner != namespaces.end()) owner->second.first->constant = home_of(owner->second.second, instruction);
    } else {
      if (is_namespace(instruction.constant)) namespaces[instruction.outputs[0]] = {&instruction, instruction.constant};
      instruction.constant = copy(instruction.constant);
    }
  });
  return function;
}

void Copier::fix_global(Instruction& read) {
  const Reach::Member* seen = reach().use_of(read.constant).find(read.name);
  // This read runs a trace's guards on Python state. The copy drops them, so they must pass now.
  if (type_name(read.constant) == "traced state") {
    get_attribute(read.constant, read.name);
  } else if (!seen || (options_.has_host && reach().assigned_in_classes.contains(read.name) &&
                       read.constant.object_as<Callable>())) {
    return leave_unread(read);
  }
  if (std::optional<Value> global = copy_attribute(read.constant, read.name)) {
    read.op = Op::Constant;
    read.constant = std::move(*global);
  } else {
    leave_unread(read);
  }
}

std::vector<Value> current_defaults(Callable& function) {
  std::vector<Value> compiled(function.default_values().begin(), function.default_values().end());
  if (std::ranges::all_of(compiled, &Value::is_immutable)) return compiled;
  const Value positional = attribute_or_none(function, Symbol("__defaults__"));
  const Value named = attribute_or_none(function, Symbol("__kwdefaults__"));
  std::vector<Value> current = positional.is_tuple() ? positional.items() : std::vector<Value>();
  if (named.is_dict()) {
    for (const auto& [name, value] : named.as_dict().entries()) current.push_back(value);
  }
  return current.size() == compiled.size() ? current : compiled;
}

int64_t SharedMemory::offset_of(const Tensor& tensor) const {
  return tensor.offset() + (start_of(tensor) - start) / size_of(dtype);
}

std::vector<SharedMemory> group_by_memory(std::vector<Tensor> tensors, bool separates_complex) {
  for (const Tensor& tensor : tensors) tensor.data();
  // Complex tensors share a group only if their addresses differ by whole elements.
  const auto kind_of = [&](const Tensor& x) -> std::tuple<Device, DType, uintptr_t> {
    if (!separates_complex) return {x.device(), x.dtype(), 0};
    return {x.device(), dtype_of(x),
            is_complex(x) ? reinterpret_cast<uintptr_t>(start_of(x)) % size_of(dtype_of(x)) : 0};
  };
  std::ranges::stable_sort(tensors, {}, [&](const Tensor& x) { return std::pair(kind_of(x), start_of(x)); });
  std::vector<SharedMemory> groups;
  for (Tensor& tensor : tensors) {
    const std::byte* const start = start_of(tensor);
    if (groups.empty() || kind_of(groups.back().tensors[0]) != kind_of(tensor) ||
        start - groups.back().start >= groups.back().size) {
      groups.push_back({start, 0, tensor.dtype(), {}});
    }
    SharedMemory& group = groups.back();
    group.size = std::max(group.size, start - group.start + tensor.storage().count * size_of(group.dtype));
    group.tensors.push_back(std::move(tensor));
  }
  check_apart(groups);
  return groups;
}

}  // namespace rl
