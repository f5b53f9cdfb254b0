// A program that TorchScript cannot express is saved as a snapshot: its IR as it is, with a copy of all that it can
// reach. The Copier that freezing uses does most of that. This file adds the Python classes and globals, which a frozen
// program leaves with the host. For `self.config.depth`, say, the snapshot gets an instance of a native class that has
// the attribute `depth`, and a Refusal in place of each attribute that the program never reads.
#include "export/snapshot.h"

#include <algorithm>

#include "export/prelude.h"
#include "export/symbolic.h"
#include "runtime/exceptions.h"
#include "runtime/host.h"
#include "runtime/operator.h"
#include "runtime/protocol.h"
#include "runtime/refusal.h"
#include "runtime/type_test.h"
#include "script/syntax.h"
#include "vm/copier.h"

namespace rl {
namespace {

std::string package_of(const Value& owner, const char* attribute) {
  const std::optional<Value> name = owner.is_none() ? std::nullopt : find_attribute(owner, Symbol(attribute));
  return name && name->is_str() ? name->as_str() : "";
}

Ref<Refusal> left_in_python(const std::string& cause) { return make_ref<Refusal>(cause + ", so it was not saved"); }

std::vector<Symbol> builtin_kinds_of(Object& type) {
  const Value samples[] = {{},
                           true,
                           0,
                           0.0,
                           "",
                           Value::list(),
                           Value::tuple(),
                           Value::dict(),
                           Value::set(),
                           Value::range(0, 0, 1),
                           sample_of(Type(Type::Kind::Tensor)),
                           prelude_function("plain")};
  std::vector<Symbol> kinds;
  for (const Value& sample : samples) {
    failure_of([&] {
      if (type.has_instance(sample) == true) kinds.emplace_back(type_name(sample));
    });
  }
  return kinds;
}

class Snapshotter final : public Copier {
 public:
  explicit Snapshotter(Reach reach) : Copier(std::move(reach)) {}

  // Gives each class its bases, and the methods that super() finds after each of them.
  void link_classes() {
    std::vector<std::pair<Value, Ref<Class>>> abstract;
    for (const auto& entry : classes_) {
      if (!body_of(entry.first) && find_attribute(entry.first, Symbol("_abc_impl"))) abstract.push_back(entry);
    }
    for (const auto& [original, type] : classes_) {
      std::vector<Value> bases;
      for (const Value& base : lineage_of(original)) {
        const auto known = bodies_.find(body_of(base) ? body_of(base) : base.identity());
        if (known != bodies_.end() && known->second.get() != type.get()) bases.emplace_back(known->second);
      }
      // An object may count as Iterable, say, by its methods alone.
      for (const auto& [base, own_base] : samples_.contains(original.identity()) ? abstract : decltype(abstract)()) {
        if (!base.is(original) && is_instance(samples_[original.identity()], base)) bases.emplace_back(own_base);
      }
      for (const Value& base : bases) add_ancestor(*type, *base.object_as<Class>());
      // Ancestors are not owned, so each must be in __bases__ to stay alive. One may be missing so far, since a class
      // from a file can have two copies.
      for (const auto& [ancestor, functions] : type->ancestors) {
        if (ancestor == type.get() || std::ranges::count(bases, ancestor, &Value::identity) > 0) continue;
        bases.emplace_back(Ref<Class>(const_cast<Class*>(ancestor)));
      }
      type->constants[Symbol("__bases__")] = Value::tuple(std::move(bases));
      if (!is_parameter_class(*type)) continue;
      std::vector<Value> parameters;
      std::ranges::copy_if(tensors, std::back_inserter(parameters), is_parameter);
      type->constants[Symbol(kParametersName)] = Value::tuple(std::move(parameters));
    }
  }

  // An argument that is a member of one of the host's enums becomes the saved member.
  void convert_enum_arguments() {
    if (enum_members_.empty()) return;
    const Value convert = make_ref<BoundMethod>(Value::tuple(enum_members_), convert_);
    std::unordered_set<const Callable*> done;
    for (const Ref<Instance>& instance : instances) {
      for (const Symbol& name : instance->own_class().declared.methods) {
        auto* method = Value(instance->own_class().method(name)).object_as<ScriptFunction>();
        if (method && done.insert(method).second) convert_arguments(*method, convert);
      }
    }
  }

  Value foreign_tensor;
  std::optional<Obstacle> unclear_variable;

 private:
  Ref<Class> class_for(Class& /*original*/) override { return nullptr; }

  std::optional<Value> in_place_of(const Error& error) override { return make_ref<Refusal>(error.message); }

  bool should_copy(ScriptFunction& function) override {
    return is_prelude(*function.definition()->site) || reach().calls(*function.definition());
  }

  // An attribute that the program does not read is saved without its value.
  void copy_state(const Value& original, const Outline::Member& member, Instance& replica) override {
    const Reach::Use& use = reach().use_of(original);
    const Reach::Member* seen = use.find(member.name);
    if (seen && seen->is_read) {
      Copier::copy_state(original, member, replica);
    } else if (seen) {
      replica.store(member.name, make_ref<Refusal>(unread(member.name)));
    } else if (member.role != Outline::Role::Internal) {
      replica.own_class().getters[member.name] = make_ref<Refusal>(unread(member.name));
    }
  }

  std::optional<Value> copy_item(const Value& dict, const Dict::Entry& entry) override {
    const Reach::Use& use = reach().use_of(dict);
    const auto holds = [&](const Value& keys) {
      return keys.is_set() && !has_class(entry.first) && !entry.first.is_tuple() && keys.as_dict().find(entry.first);
    };
    if (use.is_whole || holds(use.keys) || (entry.first.member() && !use.keys.is_none())) return copy(entry.second);
    if (!holds(use.tested_keys) && describes_process(dict.as_dict())) return std::nullopt;
    return unread_item_;
  }

  void leave_unread(Instruction& read) override {
    const auto type = make_ref<Class>("globals");
    type->getters[read.name] =
        make_ref<Refusal>(format("{} was not saved, since the program is not known to reach it", read.name));
    Value& holder = unread_globals_[read.name];
    if (holder.is_none()) holder = make_ref<Instance>(type);
    read.constant = holder;
  }

  Ref<Callable> copy_helper(std::string_view name) {
    return Ref<Callable>(copy(prelude_function(name)).object_as<Callable>());
  }

  static void convert_arguments(ScriptFunction& method, const Value& convert) {
    Function function = *method.definition();
    std::vector<Instruction> prologue{{Op::Constant, {}, {function.add_var()}, function.site, {}, {}, convert}};
    for (size_t i = 1; i < function.parameters.size(); ++i) {
      const Type& type = function.parameters[i].type;
      if (!mentions(type, Type::Kind::Any) && !mentions(type, Type::Kind::Class)) continue;
      const Var given = function.add_var();
      const Var converted = std::exchange(function.body.parameters[i], given);
      prologue.push_back({Op::CallFunction, {prologue[0].outputs[0], given}, {converted}, function.site});
    }
    function.body.instructions.insert(function.body.instructions.begin(), prologue.begin(), prologue.end());
    method.define(std::move(function), {method.default_values().begin(), method.default_values().end()}, true);
  }

  // The object that holds a global in the snapshot. Each function has its own view of its globals, so two uses count as
  // one variable if their package, name and value agree.
  Value home_of(const Value& globals, const Instruction& use) override {
    const std::optional<Value> value = copy_attribute(globals, use.name);
    for (const Assignment& store : std::vector(assignments)) {
      if (store.name != use.name) continue;
      if (!store.globals.is(globals)) {
        if (package_of(store.globals, "__name__") != package_of(globals, "__name__")) continue;
        if (!is_same_value(value, copy_attribute(store.globals, use.name))) continue;
        if (store.is_nonlocal) {
          unclear_variable = {format("several functions may share the nonlocal variable {}", use.name), use.site};
        }
      }
      return variable_for(store.globals, use.name, value);
    }
    return variable_for(globals, use.name, value);
  }

  static bool is_same_value(const std::optional<Value>& a, const std::optional<Value>& b) {
    if (!a || !b) return !a && !b;
    const bool are_made_anew = a->is_str() || a->is_tuple() || a->object_as<Refusal>() || a->object_as<BoundMethod>();
    return a->is(*b) || (are_made_anew && a->kind() == b->kind());
  }

  Value variable_for(const Value& globals, Symbol name, const std::optional<Value>& value) {
    auto& [original, home] = homes_[globals.identity()];
    if (!home) {
      original = globals;
      home = make_ref<Instance>(make_ref<Class>("globals"));
      home->store(Symbol("__name__"), package_of(globals, "__name__"));
    }
    if (value && !value->object_as<Refusal>()) home->store(name, *value);
    return home;
  }

  Value copy_member(const Value& value) override {
    const Value object = Ref<Object>(value.member());
    const Value replica = copy(object);
    Value member = value.as_member(Ref<Object>(&replica.as_object()));
    std::ranges::replace_if(enum_members_, [&](const Value& known) { return known.is(replica); }, member);
    return member;
  }

  Value copy_opaque(const Value& value) override {
    if (is_foreign_tensor(value)) foreign_tensor = value;
    Object& object = value.as_object();
    auto* callable = object.as_callable();
    if ((callable && callable->as_operator()) || value.is(type_of({})) || value.object_as<ExceptionType>() ||
        value.object_as<Refusal>() || value.object_as<Exception>()) {
      return value;
    }
    if (auto* named = value.object_as<TupleType>()) return copy_tuple_type(value, *named);
    if (const auto* alias = value.object_as<TypeTest>()) return make_ref<TypeTest>(alias->tested);
    if (object.has_instance({})) return copy_class(value);
    if (callable) return remember(value, refusal_for(*callable));
    if (object.type().is_none()) return left_in_python(format("a '{}' lives in Python only", object.type_name()));
    return copy_record(value);
  }

  // Copies an object such as an enum's member or a package, with only the attributes that the program reads.
  Value copy_record(const Value& value) {
    Object& object = value.as_object();
    const auto type = make_ref<Class>(object.type_name());
    const Value instance = remember(value, make_ref<Instance>(type));
    made.add(type);
    type->origin = copy(object.type());
    if (is_enum_member(value)) {
      enum_members_.push_back(instance);
      if (!convert_) convert_ = copy_helper("saved_member");
    }
    defer([this, value, type] { add_own_members(*type, value); });
    return instance;
  }

  static Value refusal_for(Callable& function) {
    const std::string reason = function.host_reason();
    if (!reason.empty()) return left_in_python(reason);
    const std::string name = function.definition() ? function.name() : "this function";
    return make_ref<Refusal>(format("{} was not saved, since it is unused, had not run, or has no source", name));
  }

  Value copy_tuple_type(const Value& value, TupleType& original) {
    std::vector<Value> defaults;
    for (const Value& fallback : original.default_values()) defaults.push_back(copy(fallback));
    const auto type = make_ref<TupleClass>(original.name(), original.fields, std::move(defaults));
    type->body = add_class(value, original.name());
    defer([this, value, type, &original] {
      add_implicit_methods(*type->body, [&](Symbol name) { return original.tuple_method(name); });
    });
    return remember(value, type);
  }

  Ref<Class> add_class(const Value& original, const std::string& name) {
    auto type = make_ref<Class>(name);
    made.add(type);
    classes_.emplace_back(original, type);
    bodies_[body_of(original) ? body_of(original) : original.identity()] = type;
    defer([this, original, type] { fill_class(original, *type); });
    return type;
  }

  Value copy_class(const Value& value) {
    auto* callable = value.object_as<Callable>();
    const Ref<Class> type = add_class(value, callable ? callable->name() : repr(value));
    remember(value, type);
    type->builtin_kinds = builtin_kinds_of(value.as_object());
    for (const Value& base : lineage_of(value)) {
      if (const auto* builtin = base.object_as<ExceptionType>()) type->error_kinds.emplace_back(builtin->name());
    }
    type->slots = slots_of(value);
    const bool is_made =
        reach().constructed.contains(value.identity()) || reach().instance_uses.contains(value.identity());
    const Value sample = is_made ? value.as_object().allocate() : Value();
    if (!is_made || (sample.is_none() && type->error_kinds.empty())) {
      type->refusal = format("a {} can be made by Python only", type->name());
    }
    if (!sample.is_none()) {
      samples_[value.identity()] = sample;
      if (const Value empty = sample.as_object().as_builtin(); !empty.is_none()) {
        type->constants[Symbol(kEmptyBuiltin)] = copy(empty);
      }
      defer([this, sample, type] {
        add_implicit_methods(*type, [&](Symbol name) { return sample.as_object().find_method(name); });
      });
    }
    return type;
  }

  void fill_class(const Value& original, Class& type) {
    add_members(type, reach().use_of_instances(original));
    const Reach::Use& use = reach().use_of(original);
    for (const Reach::Member& member : use.members) {
      const Symbol& name = member.name;
      const std::optional<Error> failure = member.failure ? member.failure : failure_of([&] {
        if (name == "__new__" || name == "__name__" || name == "__bases__") return;
        if (member.method) type.own_methods[name] = copy(member.method);
        if (member.data && name == "__constructor__") {
          type.constructor = copy(Ref<Callable>(member.data->object_as<Callable>()));
        } else if (member.data && (member.is_read || !type.constants.contains(name))) {
          type.constants[name] = member.is_read ? copy(*member.data) : make_ref<Refusal>(unread(name));
        }
      });
      if (failure) type.constants[name] = *in_place_of(*failure);
    }
    // After loading, the first two match an argument's class to this one, and the last marks an enum.
    for (const char* name : {"__module__", "__qualname__", "_member_map_"}) {
      Value value;
      failure_of([&] { value = attribute_or_none(original.as_object(), Symbol(name)); });
      if (!value.is_none()) type.constants.try_emplace(Symbol(name), value.is_str() ? value : unread_item_);
    }
    for (const Reach::Inherited& found : use.inherited) add_inherited(type, found);
  }

  static Class::Functions& add_ancestor(Class& type, const Class& base) {
    const auto known = std::ranges::find(type.ancestors, &base, [](const auto& entry) { return entry.first; });
    return known == type.ancestors.end() ? type.ancestors.emplace_back(&base, Class::Functions()).second
                                         : known->second;
  }

  void add_inherited(Class& type, const Reach::Inherited& found) override {
    const bool starts_error = found.name == "__init__" && !type.error_kinds.empty() && !found.method->definition();
    const Ref<Callable> method = starts_error ? copy_helper("start_error") : copy(found.method);
    const Class* base = body_of(copy(found.base));
    if (base) add_ancestor(type, *base)[found.name] = method;
  }

  std::vector<std::pair<Value, Ref<Class>>> classes_;
  // These are by the address of the original.
  std::unordered_map<const RefCounted*, Ref<Class>> bodies_;
  std::unordered_map<const RefCounted*, Value> samples_;

  std::unordered_map<const RefCounted*, std::pair<Value, Ref<Instance>>> homes_;
  std::vector<Value> enum_members_;
  Ref<Callable> convert_;
  std::unordered_map<Symbol, Value> unread_globals_;
  Value unread_item_ = make_ref<Refusal>("this item was not saved, since the program does not read it");
};

}  // namespace

Value take_snapshot(const Value& module, Reach reach) {
  Snapshotter snapshotter(std::move(reach));
  Value root = snapshotter.run(module);
  if (!snapshotter.foreign_tensor.is_none()) refuse_foreign_tensor();
  if (const std::optional<Obstacle>& unclear = snapshotter.unclear_variable) {
    throw Error(kUnsupported, format("this program cannot be saved: {}", unclear->reason), CallStack{unclear->site});
  }
  snapshotter.convert_enum_arguments();
  snapshotter.link_classes();
  return root;
}

}  // namespace rl
