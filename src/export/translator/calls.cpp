#include "export/translator/calls.h"

#include <algorithm>

#include "export/method.h"
#include "runtime/exceptions.h"
#include "vm/copier.h"

namespace rl::translation {
namespace {

// The built-in exception that a class is or derives from.
std::optional<std::string> error_kind_of(const Value& type) {
  for (const Value& base : lineage_of(type)) {
    if (const auto* builtin = base.object_as<ExceptionType>()) {
      return builtin->name().substr(0, builtin->name().find('.'));
    }
  }
  return std::nullopt;
}

// What a value of the translator's stands for, if that is known and cannot change.
std::optional<Value> real_value(const Value& value) {
  const RecursionGuard guard;
  if (const auto* bound = value.object_as<BoundMethod>()) {
    const std::optional<Value> receiver = real_value(bound->receiver);
    const Ref<Callable> method(real_value(bound->method).value_or(Value()).object_as<Callable>());
    return receiver && method ? std::optional<Value>(make_ref<BoundMethod>(*receiver, method)) : std::nullopt;
  }
  if (const auto* object = value.object_as<ObjectStandIn>(); object && object->allocation_key != 0) return std::nullopt;
  if (value.is_object()) {
    Value original = original_of(value);
    return original.is_none() || original.is(value) ? std::nullopt : std::optional(std::move(original));
  }
  if (!value.is_tuple()) return value.is_immutable() ? std::optional(value) : std::nullopt;
  const auto is_plain = [](const Value& item) { return !item.is_object() && real_value(item); };
  return std::ranges::all_of(value.items(), is_plain) ? std::optional(value) : std::nullopt;
}

}  // namespace

Value Calls::translate(FunctionStandIn& callee, Arguments arguments) {
  auto* real = callee.original.object_as<Callable>();
  if (real && real->as_operator()) return dispatcher_.apply(*real->as_operator(), arguments);
  const Function* function = real ? real->definition() : callee.nested;
  if (!function) return call_without_source(callee, arguments);
  if (std::optional<Value> result = call_submodule(callee.original, arguments)) return std::move(*result);
  return inline_call(callee, *function, arguments);
}

Value Calls::inline_call(const FunctionStandIn& callee, const Function& function, Arguments arguments) {
  const auto cells_end = callee.captures.begin() + static_cast<ptrdiff_t>(function.capture_count);
  Values defaults(cells_end, callee.captures.end());
  if (auto* real = callee.original.object_as<Callable>()) {
    for (const Value& value : current_defaults(*real)) defaults.push_back(stand_ins_.adopt(value));
  }
  Values parameters(function.parameters.size());
  bind_arguments(function.name, function.parameters, defaults, arguments, parameters);
  if (!parameters.empty() && function.parameters.back().kind == Parameter::Kind::Keywords) {
    parameters.back() = lifter_.allocate(parameters.back());
  }
  parameters.insert(parameters.end(), callee.captures.begin(), cells_end);
  return interpreter_.run(context_.model.trimmed(function, callee.original), std::move(parameters));
}

// Inlining could only gain from known arguments, so a forward that is given nothing but tensors is called instead.
std::optional<Value> Calls::call_submodule(const Value& callee, Arguments arguments) {
  static const Symbol forward("forward");
  if (arguments.values.empty() || !arguments.keywords.empty()) return std::nullopt;
  Part* part = context_.model.part_of(original_of(arguments.values[0]));
  if (!part || part == &context_.self || std::ranges::count(part->outline.methods, forward) == 0) return std::nullopt;
  Object& object = part->object.as_object();
  // If the module has hooks, its saved forward includes them, and so is not this function.
  if (!callee.is(object.find_method(forward)) || !callee.is(object.find_method(Symbol("__call__")))) {
    return std::nullopt;
  }
  const std::span<Value> given = arguments.values.subspan(1);
  const typed::Expr* path = context_.paths.find(*part);
  if (!path || !std::ranges::all_of(given, has_tensor_type)) return std::nullopt;
  if (callee.object_as<Callable>()->definition()->parameters.size() != arguments.values.size()) return std::nullopt;

  const Method& method = translate_method(context_.model, *part, forward);
  const auto takes_tensor = [](const Method::Parameter& parameter) { return parameter.type.kind == Kind::Tensor; };
  if (method.obstacle || !std::ranges::all_of(method.parameters, takes_tensor)) return std::nullopt;
  // The caller could not widen the type of a container that another method has made.
  if (mentions(method.result, Kind::List) || mentions(method.result, Kind::Dict)) return std::nullopt;
  std::vector<typed::Expr> operands{*path};
  for (size_t i = 0; i < given.size(); ++i) {
    if (method.parameters[i].is_exact) context_.exactness.note_tensor_use(given[i]);
    operands.push_back(lifter_.lift(given[i]));
  }
  if (!method.is_exact) context_.exactness.mark_inexact();
  return context_.builder.emit({typed::Expr::Kind::MethodCall, std::move(operands), forward.text()}, method.result);
}

Value Calls::call_without_source(FunctionStandIn& callee, Arguments arguments) {
  Callable& real = *callee.original.object_as<Callable>();
  const bool is_class = real.has_instance({}).has_value();
  if (std::optional<Value> object = is_class ? construct(callee, arguments) : std::nullopt) return std::move(*object);
  if (auto* inspection = callee.original.object_as<Inspection>()) return inspect(*inspection, arguments);
  if (const std::string reason = real.host_reason(); !reason.empty()) {
    if (is_ignored_function(reason) || !context_.leave_out_host_call()) obstruct(reason, true);
    branches_.raise(kRuntimeError, reason + ", so it was not saved");
  }
  // What is left is either `__new__`, which makes a bare instance, or a placeholder that raises its own error.
  const Value result = real.call({});
  if (!result.is_object() || real.name() != "__new__") obstruct(format("TorchScript cannot call {}", real.name()));
  return locals_.make(result);
}

Value Calls::inspect(Inspection& inspection, Arguments arguments) {
  Values known;
  for (const Value& value : arguments.values) {
    if (std::optional<Value> real = real_value(value)) known.push_back(std::move(*real));
  }
  std::optional<Value> answer;
  if (known.size() == arguments.values.size()) {
    failure_of([&] { answer = inspection.foresee({known, arguments.keywords}, /*is_for_file=*/true); });
  }
  if (answer) return stand_ins_.adopt(*answer);
  const Value fallback = inspection.fallback();
  if (fallback.is_none()) obstruct(format("the arguments of {} are not known while saving", inspection.name()));
  return call(stand_ins_.adopt(fallback), arguments);
}

// Nothing if only the host can make an instance of the class.
std::optional<Value> Calls::construct(FunctionStandIn& type, Arguments arguments) {
  if (const std::optional<std::string> kind = error_kind_of(type.original)) {
    Value error = make_error(*kind, arguments.values);
    // TorchScript raises the built-in base in place of a subclass.
    if (*kind != type.name()) context_.exactness.mark_inexact();
    return error;
  }
  if (const auto constructor = type.find_attribute(Symbol("__constructor__"))) return call(*constructor, arguments);
  Value object = type.allocate();
  if (object.is_none()) return std::nullopt;
  if (Ref<Callable> initializer = object.as_object().find_method(Symbol("__init__"))) {
    BoundMethod(object, initializer).call(arguments);
  } else if (!arguments.values.empty()) {
    fail_as(kTypeError, "{}() takes no arguments", type.name());
  }
  return object;
}

Value Calls::make_error(const std::string& kind, std::span<const Value> arguments) {
  const auto error = make_ref<PendingError>();
  error->kind = kind;
  error->message = "";
  if (!arguments.empty()) {
    const Value shown = arguments.size() == 1 ? arguments[0] : Value::tuple({arguments.begin(), arguments.end()});
    error->message = dispatcher_.apply("aten::str", {shown});
  }
  return error;
}

}  // namespace rl::translation
