#include "vm/copier.h"

#include <algorithm>

#include "ir/complex.h"
#include "ir/complex_number.h"
#include "ir/protocol.h"

namespace rl {
namespace {

// Following names may lead through a whole library. Past this many functions, libraries are not followed.
constexpr size_t kMostFunctions = 1000;

// Python's syntax and builtins call these with no mention.
constexpr std::string_view kImplicitMethods[] = {
    "call", "init",  "len",  "iter", "next", "reversed", "getitem", "setitem", "delitem", "contains", "bool",
    "int",  "float", "hash", "str",  "repr", "format",   "enter",   "exit",    "eq",      "ne",       "lt",
    "le",   "gt",    "ge",   "neg",  "pos",  "abs",      "invert",  "setattr", "delattr", "index",    "round",
};
constexpr std::string_view kBinaryMethods[] = {
    "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift",
};

// The error, unless it is one that must end the copying.
template <class Work>
std::optional<Error> failure_of(const Work& work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    if (error.is_external()) throw;
    return error;
  }
}

bool is_namespace(const Value& value) {
  return value.is_object() && (type_name(value) == "globals" || type_name(value) == "module");
}

const std::byte* start_of(const Tensor& tensor) { return tensor.storage().buffer->data(); }

}  // namespace

Value Copier::run(const Value& root) {
  for (const std::string_view name : kImplicitMethods) mention(Symbol(format("__{}__", name)));
  for (const std::string_view name : kBinaryMethods) {
    for (const char* form : {"", "r", "i"}) mention(Symbol(format("__{}{}__", form, name)));
  }
  Value result = copy(root);
  // A new method may mention new names, and reach new objects.
  for (size_t known = 0; known != names_.size();) {
    known = names_.size();
    for (size_t i = 0; i < adopted_.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows
      const Adoption adoption = adopted_[i];
      adopted_[i].names_done = known;
      for (size_t name = adoption.names_done; name < known; ++name) {
        failure_of([&] { add_member(adoption.sample, adoption.owner, *adoption.type, names_[name]); });
      }
    }
  }
  // A function may have been copied before the one that assigns its global was found.
  for (size_t i = 0; !assignments.empty() && i < functions.size(); ++i) define(*functions[i], *originals_[i]);
  return result;
}

void Copier::mention(Symbol name) {
  if (mentioned_.insert(name).second) names_.push_back(name);
}

// A string may be meant for getattr.
void Copier::mention_text(const Value& value, bool is_users) {
  if (!value.is_str() || value.as_str().find(' ') != std::string::npos) return;
  mention(Symbol(value.as_str()));
  if (is_users) texts_.emplace(value.as_str());
}

Value Copier::remember(const Value& original, Value replica) {
  made_.add(replica);
  return copies_.emplace(original.identity(), std::pair{original, std::move(replica)}).first->second.second;
}

void Copier::adopt(Value sample, Value owner, Ref<Class> type) {
  made_.add(type);
  adopted_.push_back({std::move(sample), std::move(owner), std::move(type)});
}

Value Copier::copy(const Value& value) {
  if (value.member()) return copy_member(value);
  if (!value.identity() || value.is_str()) return value;
  if (const auto known = copies_.find(value.identity()); known != copies_.end()) return known->second.second;
  const RecursionGuard guard;
  if (value.is_tensor()) {
    const Tensor tensor = value.as_any_tensor();
    tensor.data();
    tensors.emplace_back(tensor.impl()->storage, tensor.sizes(), tensor.impl()->map);
    tensors.back().impl()->requires_grad = tensor.requires_grad();
    tensors.back().impl()->domain = domain_of(tensor);
    return remember(value, tensors.back());
  }
  if (value.is_tuple()) {
    std::vector<Value> items;
    for (const Value& item : value.items()) items.push_back(copy(item));
    return Value::tuple(std::move(items), copy(Ref<Callable>(value.as_tuple().type)));
  }
  if (value.is_list()) {
    const Value list = remember(value, Value::list());
    for (const Value& item : value.items()) list.as_list().edit().push_back(copy(item));
    return list;
  }
  if (value.is_dict() || value.is_set()) {
    const Value dict = remember(value, empty_like(value));
    for (const auto& [key, item] : value.as_dict().entries()) dict.as_dict().set(copy(key), copy(item));
    dict.as_dict().factory = copy(value.as_dict().factory);
    dict.as_dict().modified = value.as_dict().modified;
    return dict;
  }
  if (!value.is_object() || is_complex_number(value)) return value;
  if (const auto* bound = value.object_as<BoundMethod>()) {
    return make_ref<BoundMethod>(copy(bound->receiver), copy(bound->method));
  }
  if (auto* function = value.object_as<ScriptFunction>(); function && function->definition()) {
    if (functions.size() >= kMostFunctions &&
        function->definition()->site->source->name.find("-packages/") != std::string::npos) {
      return copy_opaque(value);
    }
    return copy_function(value, *function);
  }
  std::optional<Outline> outline = value.as_object().outline();
  return outline ? copy_object(value, std::move(*outline)) : copy_opaque(value);
}

Ref<Callable> Copier::copy(const Ref<Callable>& callable) {
  return Ref<Callable>(copy(Value(callable)).object_as<Callable>());
}

std::optional<Value> Copier::copy_attribute(const Value& owner, Symbol name) {
  std::optional<Value> result;
  const std::optional<Error> failure = failure_of([&] {
    result = find_attribute(owner, name);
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
    const Value owner = value.as_object().type();
    type->origin = copy(owner);
    type->slots = slots_of(owner);
    adopt(value, owner, type);
    for (const Symbol& method : outline.methods) mention(method);
  }
  for (const Outline::Member& member : outline.members) {
    const auto is_held = [&](const auto& attribute) { return attribute.first == member.name; };
    if (!is_new && type->constants.contains(member.name) && std::ranges::none_of(native->attributes(), is_held)) {
      continue;
    }
    if (const std::optional<Value> attribute = copy_attribute(value, member.name)) {
      instance->store(member.name, *attribute);
      mention_text(*attribute, true);
    }
  }
  if (is_new) type->declared = std::move(outline);
  return instance;
}

void Copier::add_member(const Value& sample, const Value& owner, Class& type, Symbol name) {
  // An object that exists needs no __init__, which would bring in all the code that builds and fills it.
  if (name == "__init__" && !type.origin.is_none()) return;
  if (sample.is_object()) {
    if (const Ref<Callable> method = sample.as_object().find_method(name)) {
      if ((name == "__setattr__" || name == "__delattr__") && (!method->definition() || type.declared.is_module)) {
        return;
      }
      type.methods[name] = copy(method);
      // Nobody sees the class that is made for one object.
      if (!type.origin.is_none()) return;
    } else if (!name.text().starts_with("__")) {
      add_accessors(sample.as_object(), owner, type, name);
    }
  }
  if (!owner.is_none()) add_constant(owner, type, name);
}

void Copier::add_accessors(Object& sample, const Value& owner, Class& type, Symbol name) {
  const Ref<Callable> getter = sample.find_getter(name);
  if (getter) type.getters[name] = copy(getter);
  Ref<Callable> setter = sample.find_setter(name);
  // The host gives its class's __setattr__ for every name, and we need what lies behind that.
  if (setter && !body_of(owner) && !type.declared.is_module && own_setattr(sample)) {
    setter = nullptr;
    const auto* reader = Value(getter).object_as<BoundMethod>();
    if (reader && reader->receiver.is_object()) {
      const Ref<Callable> write = reader->receiver.as_object().find_method(Symbol("__set__"));
      if (write) setter = make_ref<BoundMethod>(reader->receiver, write);
    } else if (getter && property_getter(owner, name)) {
      setter = Ref<Callable>(get_attribute(get_attribute(owner, name), Symbol("fset")).object_as<Callable>());
    }
  }
  if (setter && setter->host_reason().empty()) type.setters[name] = copy(setter);
}

void Copier::add_constant(const Value& owner, Class& type, Symbol name) {
  constexpr std::string_view kStructure[] = {"__dict__", "__mro__", "__bases__", "__name__", "__weakref__"};
  if (std::ranges::count(kStructure, name.text()) > 0) return;
  if (name.text().starts_with("__") && !type.methods.contains(name)) {
    // Every class has such methods from its metaclass.
    const std::optional<Value> member = find_attribute(owner, name);
    const auto* function = member ? member->object_as<Callable>() : nullptr;
    if (function && !function->as_operator()) return;
  }
  std::optional<Value> member;
  failure_of([&] { member = find_attribute(owner, name); });
  const std::string kind = member ? type_name(*member) : "";
  if (kind == "member_descriptor" && type.slots) type.slots->push_back(name);
  if (kind == "member_descriptor" || kind == "property" || kind == "_tuplegetter") return;
  if (const std::optional<Value> replica = copy_attribute(owner, name)) type.constants[name] = *replica;
}

Value Copier::copy_function(const Value& value, ScriptFunction& original) {
  const Value name = attribute_or_none(original, Symbol("__name__"));
  const auto fixed = make_ref<ScriptFunction>(name.is_str() ? name.as_str() : original.name());
  functions.push_back(fixed);
  originals_.emplace_back(&original);
  remember(value, fixed);
  define(*fixed, original);
  return fixed;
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
    copy_attribute(globals, instruction.name);
  });
}

bool Copier::is_assigned(Symbol name) const { return std::ranges::count(assignments, name, &Assignment::name) > 0; }

Function Copier::with_fixed_globals(Function function) {
  note_function(function);
  note_assignments(function);
  std::unordered_map<Var, std::pair<Instruction*, Value>> namespaces;
  for_each_instruction(function.body, [&](Instruction& instruction) {
    const bool is_variable = instruction.name && is_assigned(instruction.name);
    if (instruction.op == Op::GetGlobal && is_variable && is_namespace(instruction.constant)) {
      instruction.constant = home_of(instruction.constant, instruction);
    } else if (instruction.op == Op::GetGlobal) {
      if (std::optional<Value> global = copy_attribute(instruction.constant, instruction.name)) {
        instruction.op = Op::Constant;
        instruction.constant = std::move(*global);
      }
    } else if (instruction.function) {
      instruction.function = std::make_shared<const Function>(with_fixed_globals(*instruction.function));
    } else if (instruction.name && instruction.op != Op::Constant) {
      mention(instruction.name);
      const auto owner = is_variable ? namespaces.find(instruction.inputs[0]) : namespaces.end();
      if (owner != namespaces.end()) owner->second.first->constant = home_of(owner->second.second, instruction);
      return;
    } else {
      if (is_namespace(instruction.constant)) namespaces[instruction.outputs[0]] = {&instruction, instruction.constant};
      instruction.constant = copy(instruction.constant);
    }
    if (instruction.constant.is_str()) mention_text(instruction.constant, !function.site->source->library);
  });
  return function;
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

std::vector<SharedMemory> group_by_memory(std::vector<Tensor> tensors) {
  for (const Tensor& tensor : tensors) tensor.data();
  // Complex tensors go together only where their pairs are in step.
  const auto kind_of = [](const Tensor& x) {
    return std::pair(dtype_of(x), is_complex(x) ? reinterpret_cast<uintptr_t>(start_of(x)) % size_of(dtype_of(x)) : 0);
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
  return groups;
}

}  // namespace rl
