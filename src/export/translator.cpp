#include "export/translator.h"

#include <algorithm>

#include "base/hash.h"
#include "runtime/exceptions.h"
#include "runtime/type_test.h"
#include "vm/copier.h"

namespace rl {
namespace {

using Kind = Type::Kind;

constexpr int kDeepestCall = 150;
// The saved code needs these names for itself.
constexpr std::string_view kReservedNames[] = {
    "torch", "ops",   "self", "CONSTANTS", "annotate",   "unchecked_cast", "uninitialized", "getattr",
    "int",   "float", "bool", "range",     "isinstance", "print",          "inf",           "nan",
};

// The built-in exception that a class is or derives from.
std::optional<std::string> error_kind_of(const Value& type) {
  for (const Value& base : lineage_of(type)) {
    if (const auto* builtin = base.object_as<ExceptionType>()) {
      return builtin->name().substr(0, builtin->name().find('.'));
    }
  }
  return std::nullopt;
}

}  // namespace

// A closure may be held by the cell that it captures.
Translator::~Translator() {
  for (const Ref<ObjectStandIn>& object : made_) object->fields.clear();
}

Method Translator::translate(Symbol name) {
  Object& object = self_.object.as_object();
  Ref<Callable> declared = object.find_method(name);
  if (declared && !declared->host_reason().empty()) obstruct(declared->host_reason(), true);
  const Function* function = declared ? declared->definition() : nullptr;
  if (!function || function->parameters.empty() || !is_identifier(name.text())) {
    obstruct(format("{} is not an ordinary method", name));
  }
  CallFrame place;
  place.site = site_ = function->site.get();
  context_ = mix_hash(std::hash<const void*>()(&self_), std::hash<Symbol>()(name));
  Listing body;
  here_.listing = &body;

  std::vector<std::string> declarations{"self: __class__"};
  Values values{adopt(self_.object)};
  std::vector<Symbol> keywords;
  const Values defaults = current_defaults(*declared);
  const Value* fallback = defaults.data();
  for (const Parameter& parameter : std::span(function->parameters).subspan(1)) {
    values.push_back(declare_parameter(parameter, parameter.has_default ? fallback++ : nullptr, declarations));
    if (parameter.kind == Parameter::Kind::KeywordOnly) keywords.push_back(parameter.name);
  }
  // Hooks become a part of forward.
  const Ref<Callable> whole = name == "forward" ? object.find_method(Symbol("__call__")) : nullptr;
  method_.is_exact = !whole || whole.get() == declared.get();
  try {
    FunctionStandIn callee(*this, whole ? whole : declared);
    const Value result = call_function(callee, {values, keywords});
    method_.result = settled(script_type_of(result));
    if (any_part(result, [](const Value& part) { return is_future(script_type_of(part)); })) {
      obstruct("it returns a future");
    }
    const std::string code = convert(result, method_.result, false);
    here_.listing->add("return " + code);
    check_copies();
  } catch (const DeadEnd&) {
    obstruct(format("{} always raises, if the arguments that have no annotation are tensors", name));
  } catch (const NeedsValue&) {
    obstruct("it needs a value before the program runs");
  } catch (const Error& error) {
    if (error.is_external()) throw;
    obstruct(error.message);
  }
  method_.is_exact &= !mentions(method_.result, Kind::Sequence) && !mentions(method_.result, Kind::DType);
  for (size_t i = 0; i < doubted_.size(); ++i) method_.parameters[i].is_exact &= !doubted_[i];
  method_.text =
      format("  def {}({}) -> {}:\n{}", name, join(declarations), model_.spell(method_.result), body.text(2));
  return std::move(method_);
}

Value Translator::declare_parameter(const Parameter& parameter, const Value* fallback,
                                    std::vector<std::string>& declarations) {
  const std::string& name = parameter.name.text();
  if (parameter.kind == Parameter::Kind::Rest || parameter.kind == Parameter::Kind::Keywords) {
    obstruct("an entry point takes any number of arguments");
  }
  const bool is_temporary = name.size() > 1 && name[0] == '_' && name[1] >= '0' && name[1] <= '9';
  if (!is_identifier(name) || is_temporary || std::ranges::count(kReservedNames, name) > 0) {
    obstruct(format("TorchScript cannot have an argument called {}", name));
  }
  Type type = parameter.type;
  if (fallback && !(type.kind == Kind::Float && fallback->is_int())) {
    type = widen(fallback->is_none() ? settled(type) : type, script_type_of(*fallback));
  }
  type = settled(type);
  std::string declaration = format("{}: {}", name, model_.spell(type));
  if (fallback) {
    const size_t constants = model_.constants.size();
    Value given = *fallback;
    if (given.is_tuple() && given.items().empty()) obstruct(format("the default of {} is an empty tuple", name));
    const std::string code = convert(given, option_like(type, script_type_of(given)).value_or(type), false);
    if (constants != model_.constants.size() || any_part(given, [](const Value& part) { return part.is_tensor(); })) {
      obstruct(format("TorchScript cannot spell the default of {}", name));
    }
    declaration += "=" + code;
  } else if (declarations.back().find('=') != std::string::npos) {
    obstruct(format("the argument {} has no default, but follows one that has", name));
  }
  declarations.push_back(std::move(declaration));
  Value value = residual(name, type);
  if (auto* whole = value.object_as<Residual>()) whole->parameter = static_cast<int>(doubted_.size());
  const bool is_tensor = parameter.type.kind == Kind::Tensor || parameter.type == Type::optional(Kind::Tensor);
  method_.parameters.push_back({type, is_tensor});
  doubted_.push_back(false);
  return value;
}

bool Translator::in_prelude() const { return is_prelude(*site_); }

Value Translator::run_function(const Function& function, Values parameters) {
  guard_stack();
  if (depth_ >= kDeepestCall) obstruct("it is recursive");
  if (!model_.is_flat && !model_.may_translate_call()) obstruct("finding its static types takes too long");
  Frame frame{Values(function.types.size()), {}};
  for (size_t i = 0; i < parameters.size(); ++i) {
    frame.registers[function.body.parameters[i]] = std::move(parameters[i]);
  }
  const size_t context = std::exchange(context_, next_allocation_key());
  const size_t allocation_sites = allocations_here_;
  const Site* const site = site_;
  const Place anchor = here_;
  ++depth_;
  Exits exits = run_block(frame, function.body);
  --depth_;
  context_ = context;
  allocations_here_ = allocation_sites;
  site_ = frame.place.site = site;
  std::optional<Values> results = resume(anchor, exits, Op::Return);
  if (!results) throw DeadEnd();
  return std::move(results->front());
}

Translator::Exits Translator::run_block(Frame& frame, const Block& block) {
  Exits exits;
  Place before;
  try {
    for (const Instruction& instruction : block.instructions) {
      if (model_.is_flat) before = here_;
      site_ = frame.place.site = instruction.site.get();
      allocations_here_ = std::hash<const void*>()(&instruction);
      Values inputs;
      for (const Var input : instruction.inputs) {
        Value& value = inputs.emplace_back(frame.registers[input]);
        for (const auto& [wide, narrow] : here_.narrowed) {
          if (wide.is(value)) value = narrow;
        }
      }
      if (instruction.blocks.empty() && (!is_terminator(instruction.op) || instruction.op >= Op::Raise)) {
        execute(frame, instruction, std::move(inputs));
      } else if (is_terminator(instruction.op)) {
        exits.push_back({instruction.op, here_, std::move(inputs)});
      } else {
        const Place anchor = here_;
        Exits inner = enter(frame, instruction, std::move(inputs));
        site_ = frame.place.site = instruction.site.get();
        const std::optional<Values> results = resume(anchor, inner, Op::Yield);
        std::ranges::move(inner, std::back_inserter(exits));
        if (!results) break;
        for (size_t i = 0; i < results->size(); ++i) frame.registers[instruction.outputs[i]] = (*results)[i];
      }
    }
  } catch (const DeadEnd&) {  // NOLINT(bugprone-empty-catch): the path has no exit
  } catch (const Obstacle& obstacle) {
    if (!model_.is_flat) throw;
    here_ = std::move(before);
    write_refusal(obstacle.reason);
  }
  return exits;
}

void Translator::execute(Frame& frame, const Instruction& instruction, Values inputs) {
  const int names = names_;
  try {
    const Value result = compute(instruction, std::move(inputs));
    for (size_t i = 0; i < instruction.outputs.size(); ++i) {
      frame.registers[instruction.outputs[i]] = instruction.op == Op::Unpack ? result.items()[i] : result;
    }
  } catch (const NeedsValue&) {
    obstruct("TorchScript needs to know a value here before the program runs");
  } catch (const Error& error) {
    if (error.is_external()) throw;
    // An error that no unknown value had a part in comes whenever the program gets here.
    if (names != names_ || error.type == "RecursionError") obstruct(error.message);
    raise_foreseen(error);
  }
}

Value Translator::compute(const Instruction& instruction, Values inputs) {
  const bool needs_one_kind = instruction.op != Op::Operator && instruction.op != Op::Closure && !inputs.empty();
  const auto* unknown = needs_one_kind ? inputs[0].object_as<Residual>() : nullptr;
  if ((unknown && unknown->type.kind == Kind::Union) || (needs_one_kind && inputs[0].object_as<Choice>())) {
    return split(Value(inputs[0]),
                 [&](const Value& option) { return inputs[0] = option, compute(instruction, inputs); });
  }
  const Arguments arguments{inputs, instruction.keywords};
  switch (instruction.op) {
    case Op::Constant: return adopt(instruction.constant);
    case Op::GetGlobal: return adopt(get_attribute(instruction.constant, instruction.name));
    case Op::Operator: return apply(*instruction.target, arguments);
    case Op::GetAttr: return apply("prim::getattr", {inputs[0], instruction.name.text()});
    case Op::SetAttr:
      if (!inputs[0].object_as<ObjectStandIn>()) {
        obstruct(format("TorchScript cannot assign to .{} here", instruction.name));
      }
      return set_attribute(inputs[0], instruction.name, inputs[1]), Value();
    case Op::CallFunction: return call_value(inputs[0], {arguments.values.subspan(1), arguments.keywords});
    case Op::CallMethod: return call_on(instruction, std::move(inputs));
    case Op::Unpack: {
      const auto count = static_cast<int64_t>(instruction.outputs.size());
      if (inputs[0].is_sequence() && instruction.constant.is_none() && std::ssize(inputs[0].items()) == count) {
        return Value::tuple(inputs[0].items());
      }
      return call_prelude("unpack", {inputs[0], count, instruction.constant});
    }
    case Op::Closure: {
      const auto closure = make_ref<FunctionStandIn>(*this, Value());
      closure->nested = instruction.function.get();
      closure->captures = std::move(inputs);
      return closure;
    }
    case Op::Raise: {
      const Value thrown = inputs[0].object_as<FunctionStandIn>() ? call_value(inputs[0], {}) : inputs[0];
      if (const auto* known = original_of(thrown).object_as<Exception>()) {
        raise(known->error.type, known->error.message);
      }
      if (const auto* pending = thrown.object_as<PendingError>()) raise(pending->kind, pending->message);
      obstruct("TorchScript cannot raise this");
    }
    default: throw DeadEnd();
  }
}

Value Translator::call_on(const Instruction& instruction, Values inputs) {
  const Value receiver = inputs[0];
  const Arguments arguments{inputs, instruction.keywords};
  const auto* unknown = receiver.object_as<Residual>();
  if (unknown && unknown->type.kind >= Kind::Bool && unknown->type.kind <= Kind::Float &&
      !instruction.target->takes_receiver(sample_of(receiver))) {
    raise(kAttributeError, format("'{}' object has no attribute '{}'", unknown->type, instruction.name));
  }
  if (const auto* stated = instruction.constant.object_as<TypeTest>(); stated && unknown) {
    return list_of_tensor(receiver, stated->tested);
  }
  if (instruction.name == "wait" && is_future(script_type_of(receiver))) return receiver.items()[0];
  if (unknown || (!has_class(receiver) && instruction.target->takes_receiver(receiver))) {
    const auto has_it = [&](const Value& other) { return instruction.target->takes_receiver(other); };
    if (instruction.target->exists() &&
        std::ranges::none_of(Values{"", Value::list(), Value::dict(), Value::set()}, has_it)) {
      note_tensor_use(receiver);
    }
    return apply(*instruction.target, arguments);
  }
  return call_value(apply("prim::getattr", {receiver, instruction.name.text()}),
                    {arguments.values.subspan(1), arguments.keywords});
}

Value Translator::call_value(const Value& callee, Arguments arguments) {
  if (callee.object_as<Choice>()) {
    return split(callee, [&](const Value& option) {
      Values values(arguments.values.begin(), arguments.values.end());
      return call_value(option, {values, arguments.keywords});
    });
  }
  return call(callee, arguments);
}

Value Translator::call_prelude(std::string_view name, Values arguments) {
  return call(adopt(prelude_function(name)), std::move(arguments));
}

// Whether a step that only the host can take may be saved as one that raises. Code is full of branches that never run.
bool Translator::may_leave_out() {
  if (resolve_region(here_.region) == 0 || (!site_->source->library && !model_.leaves_out_host_calls)) return false;
  return model_.meets_host = true;
}

void Translator::leave_to_host(const std::string& reason) {
  if (!is_ignored_function(reason) && may_leave_out()) raise(kRuntimeError, reason + ", so it was not saved");
  obstruct(reason, true);
}

Value Translator::call_function(FunctionStandIn& callee, Arguments arguments) {
  auto* real = callee.original.object_as<Callable>();
  if (real && real->as_operator()) return apply(*real->as_operator(), arguments);
  const Function* function = real ? real->definition() : callee.nested;
  if (!function) return call_class(callee, arguments);
  if (std::optional<Value> result = call_saved_method(callee.original, arguments)) return std::move(*result);

  Values defaults(callee.captures.begin() + static_cast<ptrdiff_t>(function->capture_count), callee.captures.end());
  for (const Value& fallback : real ? current_defaults(*real) : Values()) {
    defaults.push_back(adopt(fallback));
  }
  Values parameters(function->parameters.size());
  bind_arguments(function->name, function->parameters, defaults, arguments, parameters);
  if (!parameters.empty() && function->parameters.back().kind == Parameter::Kind::Keywords) {
    parameters.back() = born(parameters.back());
  }
  std::ranges::copy(std::span(callee.captures).first(function->capture_count), std::back_inserter(parameters));
  return run_function(model_.trimmed(*function, callee.original), std::move(parameters));
}

// A submodule's forward is called rather than inlined where that loses nothing: all its arguments are unknown.
std::optional<Value> Translator::call_saved_method(const Value& callee, Arguments arguments) {
  static const Symbol forward("forward");
  Part* part = arguments.values.empty() || !arguments.keywords.empty()
                   ? nullptr
                   : model_.part_of(original_of(arguments.values[0]));
  if (!part || part == &self_ || std::ranges::count(part->outline.methods, forward) == 0) return std::nullopt;
  Object& object = part->object.as_object();
  if (!callee.is(object.find_method(forward)) || !callee.is(object.find_method(Symbol("__call__")))) {
    return std::nullopt;
  }
  const std::span<Value> given = arguments.values.subspan(1);
  const auto is_tensor = [](const Value& value) { return script_type_of(value).kind == Kind::Tensor; };
  const std::optional<std::string> path = path_to(*part);
  if (!path || !std::ranges::all_of(given, is_tensor)) return std::nullopt;
  if (callee.object_as<Callable>()->definition()->parameters.size() != arguments.values.size()) return std::nullopt;
  const Method& method = model_.method(*part, forward);
  const auto takes_tensor = [](const Method::Parameter& parameter) { return parameter.type.kind == Kind::Tensor; };
  // A container that comes back could not be given a wider type later.
  if (method.obstacle || !std::ranges::all_of(method.parameters, takes_tensor) || mentions(method.result, Kind::List) ||
      mentions(method.result, Kind::Dict)) {
    return std::nullopt;
  }
  std::vector<std::string> codes;
  for (size_t i = 0; i < given.size(); ++i) {
    if (method.parameters[i].is_exact) note_tensor_use(given[i]);
    codes.push_back(code_of(given[i]));
  }
  method_.is_exact &= method.is_exact;
  return emit(format("({}).forward({})", *path, join(codes)), method.result);
}

Value Translator::call_class(FunctionStandIn& callee, Arguments arguments) {
  Callable& real = *callee.original.object_as<Callable>();
  const bool is_class = real.has_instance({}).has_value();
  if (const std::optional<std::string> kind = is_class ? error_kind_of(callee.original) : std::nullopt) {
    const auto error = make_ref<PendingError>();
    const Value all = Value::tuple({arguments.values.begin(), arguments.values.end()});
    error->kind = *kind;
    error->message =
        arguments.values.empty() ? "" : apply("aten::str", {arguments.values.size() == 1 ? all.items()[0] : all});
    method_.is_exact &= *kind == real.name();
    return error;
  }
  if (const auto constructor = is_class ? callee.find_attribute(Symbol("__constructor__")) : std::nullopt) {
    return call(*constructor, arguments);
  }
  if (Value object = is_class ? callee.allocate() : Value(); !object.is_none()) {
    if (Ref<Callable> initializer = object.as_object().find_method(Symbol("__init__"))) {
      BoundMethod(object, initializer).call(arguments);
    } else if (!arguments.values.empty()) {
      fail_as(kTypeError, "{}() takes no arguments", real.name());
    }
    return object;
  }
  if (const std::string reason = real.host_reason(); !reason.empty()) leave_to_host(reason);
  // What is left makes a bare instance, or raises.
  const Value result = real.call({});
  if (!result.is_object() || real.name() != "__new__") obstruct(format("TorchScript cannot call {}", real.name()));
  return make_object(result);
}

}  // namespace rl
