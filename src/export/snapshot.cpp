#include "export/snapshot.h"

#include <algorithm>

#include "export/host_calls.h"
#include "export/translator.h"
#include "ir/exceptions.h"
#include "ir/host.h"
#include "ir/operator.h"
#include "ir/protocol.h"
#include "ir/refusal.h"
#include "ir/type_test.h"
#include "script/syntax.h"
#include "vm/copier.h"

namespace rl {
namespace {

// How many steps are taken from an object that has no outline, such as an enum's member, to other such objects.
constexpr int kOpaqueSteps = 2;

std::string package_of(const Value& owner, const char* attribute) {
  const std::optional<Value> name = owner.is_none() ? std::nullopt : find_attribute(owner, Symbol(attribute));
  return name && name->is_str() ? name->as_str() : "";
}

// Beyond those that models are made of, PyTorch's classes lead into all of its implementation, and into SymPy's.
bool is_machinery(const Value& type) {
  constexpr std::string_view kForModels[] = {"torch.nn.", "torch.ao.", "torch.distributions.", "torch.autograd.",
                                             "torch.jit."};
  const std::string package = package_of(type, "__module__") + ".";
  return package.starts_with("torch.") &&
         std::ranges::none_of(kForModels, [&](std::string_view prefix) { return package.starts_with(prefix); });
}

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
    if (type.has_instance(sample) == true) kinds.emplace_back(type_name(sample));
  }
  return kinds;
}

class Snapshotter final : public Copier {
 public:
  Snapshotter() {
    for (const char* name : {"__module__", "__qualname__", "__new__", "_name_"}) mention(Symbol(name));
  }

  // Classes know their bases, and what super() finds after each.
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
      // Only this tuple keeps an ancestor alive, and a class from a file may have been copied in two roles.
      for (const auto& [ancestor, functions] : type->ancestors) {
        if (ancestor == type.get() || std::ranges::count(bases, ancestor, &Value::identity) > 0) continue;
        bases.emplace_back(Ref<Class>(const_cast<Class*>(ancestor)));
      }
      type->constants[Symbol("__bases__")] = Value::tuple(std::move(bases));
    }
  }

  // An argument that is a member of one of the host's enums becomes the saved member.
  void convert_enum_arguments() {
    if (enum_members_.empty()) return;
    const Value convert = make_ref<BoundMethod>(Value::tuple(enum_members_), copy_helper("saved_member"));
    std::unordered_set<const Callable*> done;
    for (const Ref<Instance>& instance : instances) {
      for (const Symbol& name : instance->own_class().declared.methods) {
        auto* method = Value(instance->own_class().method(name)).object_as<ScriptFunction>();
        if (method && done.insert(method).second) convert_arguments(*method, convert);
      }
    }
  }

  std::optional<Obstacle> find_host_call() const {
    std::vector<const Class*> types;
    for (const auto& [original, type] : classes_) types.push_back(type.get());
    return rl::find_host_call({functions, instances, types});
  }

  Value foreign_tensor;
  std::optional<Obstacle> unclear_variable;

 private:
  Ref<Class> class_for(Class& /*original*/) override { return nullptr; }

  std::optional<Value> in_place_of(const Error& error) override { return make_ref<Refusal>(error.message); }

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

  // Each function has its own view of its globals, so a variable is known by its package, its name and its value.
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
        value.object_as<TypeTest>() || value.object_as<Refusal>() || value.object_as<Exception>()) {
      return value;
    }
    if (auto* named = value.object_as<TupleType>()) return copy_tuple_type(value, *named);
    if (object.has_instance({})) {
      const bool is_alias = !callable && !repr(value).starts_with('<');
      return is_alias ? Value(make_ref<TypeTest>(parse_type(repr(value)))) : copy_class(value);
    }
    if (callable) return remember(value, refusal_for(*callable));
    if (object.type().is_none() || is_machinery(object.type())) {
      return make_ref<HostRefusal>(format("a '{}' lives in Python only", object.type_name()));
    }
    return copy_record(value);
  }

  // An enum's member, say, or a package. It gets the attributes that code asks for.
  Value copy_record(const Value& value) {
    Object& object = value.as_object();
    const auto type = make_ref<Class>(object.type_name());
    const Value instance = remember(value, make_ref<Instance>(type));
    type->origin = copy(object.type());
    records_[type.get()] = object.type_name() == "module" ? kOpaqueSteps : steps_;
    adopt(value, {}, type);
    if (find_attribute(object.type(), Symbol("_member_map_"))) enum_members_.push_back(instance);
    return instance;
  }

  static Value refusal_for(Callable& function) {
    const std::string reason = function.host_reason();
    if (!reason.empty()) return make_ref<HostRefusal>(reason);
    return make_ref<Refusal>(format("{} was not saved, since it is unused or has no source", function.name()));
  }

  Value copy_tuple_type(const Value& value, TupleType& original) {
    std::vector<Value> defaults;
    for (const Value& fallback : original.default_values()) defaults.push_back(copy(fallback));
    const auto type = make_ref<TupleClass>(original.name(), original.fields, std::move(defaults));
    type->body = add_class(value, original.name());
    adopt({}, value, type->body);
    return remember(value, type);
  }

  Ref<Class> add_class(const Value& original, const std::string& name) {
    auto type = make_ref<Class>(name);
    classes_.emplace_back(original, type);
    bodies_[body_of(original) ? body_of(original) : original.identity()] = type;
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
    const Value sample = is_machinery(value) ? Value() : value.as_object().allocate();
    if (const auto constructor = find_attribute(value, Symbol("__constructor__"))) {
      type->constructor = Ref<Callable>(copy(*constructor).object_as<Callable>());
    }
    if (sample.is_none() && type->error_kinds.empty()) {
      type->refusal = format("a {} can be made by Python only", type->name());
    }
    if (!sample.is_none()) samples_[value.identity()] = sample;
    type->slots = slots_of(value);
    if (!is_machinery(value)) adopt(sample, value, type);
    return type;
  }

  void add_member(const Value& sample, const Value& owner, Class& type, Symbol name) override {
    if (records_.contains(&type)) return add_to_record(sample, type, name);
    if (!type.origin.is_none()) {
      Copier::add_member(sample, owner, type, name);
      return add_own_constant(sample, type, name);
    }
    if (inherited_.contains(name)) add_inherited(owner, type, name);
    if (const Ref<Callable> method = owner.as_object().find_method(name); method && name != "__new__") {
      type.own_methods[name] = copy(method);
    }
    if (owner.object_as<TupleType>() || (sample.is_none() && !type.error_kinds.empty())) {
      add_without_sample(owner, type, name);
    } else if (name != "__new__") {
      Copier::add_member(sample, owner, type, name);
    }
  }

  // A record that has been loaded keeps its attributes in the class that was made for it.
  void add_own_constant(const Value& sample, Class& type, Symbol name) {
    const auto* loaded = sample.object_as<Instance>();
    if (!loaded || loaded->own_class().origin.is_none() || name == "__bases__") return;
    const auto constant = loaded->own_class().constants.find(name);
    if (constant != loaded->own_class().constants.end()) type.constants[name] = copy(constant->second);
  }

  // No bare named tuple or exception can be made to ask.
  void add_without_sample(const Value& owner, Class& type, Symbol name) {
    auto* named = owner.object_as<TupleType>();
    if (const Ref<Callable> getter = property_getter(owner, name)) {
      type.getters[name] = copy(getter);
      return;
    }
    const Value member = attribute_or_none(owner.as_object(), name);
    Ref<Callable> function(member.object_as<Callable>());
    if (named) function = name == "__new__" ? own_new(*named) : named->tuple_method(name);
    if (function && function->definition()) {
      type.methods[name] = copy(function);
    } else if (type_name(member) != "getset_descriptor") {
      add_constant(owner, type, name);
    }
  }

  void add_to_record(const Value& sample, Class& type, Symbol name) {
    if (name == "__new__" || name == "__init__" || name == "__setattr__" || name == "__delattr__") return;
    if (const Ref<Callable> method = sample.as_object().find_method(name)) {
      type.methods[name] = copy(method);
      return;
    }
    const auto member = name.text().starts_with("__") ? std::nullopt : find_attribute(sample, name);
    if (!member) return;
    // Following a package's members would bring in all of it.
    const auto* function = member->object_as<Callable>();
    const int steps = records_[&type];
    const bool is_followed =
        !member->is_object() || steps < kOpaqueSteps || (function && (function->as_operator() || is_text(name)));
    steps_ = steps + 1;
    type.constants[name] =
        is_followed ? copy(*member) : make_ref<HostRefusal>(format("{}.{} lives in Python only", repr(sample), name));
    steps_ = 0;
  }

  void note_function(const Function& function) override {
    std::unordered_set<Var> supers;
    for_each_instruction(function.body, [&](const Instruction& instruction) {
      if (instruction.target && instruction.target->name() == "prim::super") supers.insert(instruction.outputs[0]);
      if (!instruction.name || instruction.inputs.empty() || !supers.contains(instruction.inputs[0])) return;
      if (!inherited_.insert(instruction.name).second) return;
      for (size_t i = 0; i < classes_.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows
        const auto [original, type] = classes_[i];
        if (!is_machinery(original)) add_inherited(original, *type, instruction.name);
      }
    });
  }

  static Class::Functions& add_ancestor(Class& type, const Class& base) {
    const auto known = std::ranges::find(type.ancestors, &base, [](const auto& entry) { return entry.first; });
    return known == type.ancestors.end() ? type.ancestors.emplace_back(&base, Class::Functions()).second
                                         : known->second;
  }

  void add_inherited(const Value& original, Class& type, Symbol name) {
    if (name == "__init__" && !type.refusal.empty()) return;
    for (const Value& base : lineage_of(original)) {
      inherit(original, base, type, name);
      if (!name.text().starts_with("__")) {
        inherit(original, base, type, Symbol(name.text() + ".getter"));
      }
    }
  }

  void inherit(const Value& original, const Value& base, Class& type, Symbol name) {
    const bool is_getter = name.text().ends_with(".getter");
    if (is_getter && original.as_object().find_inherited(base, Symbol(name.text().substr(0, name.text().find('.'))))) {
      return;
    }
    const Ref<Callable> method = original.as_object().find_inherited(base, name);
    if (!method) return;
    const bool starts_error = name == "__init__" && !type.error_kinds.empty() && !method->definition();
    const Ref<Callable> own_method = starts_error ? copy_helper("start_error") : copy(method);
    // The bases of one of our named tuples are known by their bodies.
    const auto known = bodies_.find(base.identity());
    const Class* own_base = known == bodies_.end() ? body_of(copy(base)) : known->second.get();
    if (own_base) add_ancestor(type, *own_base)[name] = own_method;
  }

  std::vector<std::pair<Value, Ref<Class>>> classes_;
  // These are by the address of the original.
  std::unordered_map<const RefCounted*, Ref<Class>> bodies_;
  std::unordered_map<const RefCounted*, Value> samples_;

  std::unordered_map<const RefCounted*, std::pair<Value, Ref<Instance>>> homes_;
  std::vector<Value> enum_members_;
  std::unordered_map<const Class*, int> records_;  // with the steps that led to each
  int steps_ = 0;
  std::unordered_set<Symbol> inherited_;  // the names that are asked of super()
};

}  // namespace

Snapshot take_snapshot(const Value& module) {
  Snapshotter snapshotter;
  Value root = snapshotter.run(module);
  if (!snapshotter.foreign_tensor.is_none()) refuse_foreign_tensor();
  if (const std::optional<Obstacle>& unclear = snapshotter.unclear_variable) {
    throw Error(kUnsupported, format("this program cannot be saved: {}", unclear->reason), CallStack{unclear->site});
  }
  snapshotter.convert_enum_arguments();
  snapshotter.link_classes();
  return {std::move(root), snapshotter.find_host_call()};
}

}  // namespace rl
