#include "export/translator/context_managers.h"

#include "runtime/operator.h"
#include "runtime/protocol.h"

namespace rl::translation {

std::optional<Value> ContextManagers::apply(const Operator& op, std::span<Value> values) {
  const Symbol name = op.name();
  if (name == "prim::SwapAutocast") {
    return values.size() == 1 || (values[1].is_str() && values[1].as_str() == "cpu") ? swap_autocast(values[0])
                                                                                     : swap_gpus_autocast(values[0]);
  }
  if (const std::optional<Autocast> mode = context_.autocast) {
    const bool is_for_cpu = values.size() == 1 && values[0].is_str() && values[0].as_str() == "cpu";
    if (name == "aten::is_autocast_cpu_enabled" || (name == "aten::is_autocast_enabled" && is_for_cpu)) {
      return mode->is_enabled;
    }
    if (name == "aten::get_autocast_dtype" && is_for_cpu) return mode->dtype;
  }
  if (name == "prim::Enter") {
    autocast_outside_ = context_.autocast;
    Value result = values[0].object_as<GradSwitch>() ? Value() : call(op.as_callable(), Values{values[0]});
    entered_ = values[0];
    return result;
  }
  const bool makes_switch = name == "aten::no_grad" || name == "aten::enable_grad" || name == "aten::inference_mode" ||
                            name == "aten::set_grad_enabled";
  return makes_switch ? std::optional(make_grad_switch(name, values)) : std::nullopt;
}

// The saved code has the casts written out. None stands for the caller's mode, which only our own program follows.
Value ContextManagers::swap_autocast(const Value& mode) {
  const std::optional<Autocast> before = context_.autocast;
  if (any_part(mode, is_opaque) || !(mode.is_none() || (mode.is_tuple() && mode.items().size() == 2))) {
    obstruct("TorchScript cannot switch autocast by a value that is not known when it is saved");
  }
  context_.autocast.reset();
  if (!mode.is_none()) context_.autocast = {truth(mode.items()[0]), mode.items()[1].as_dtype()};
  context_.exactness.mark_inexact();
  return before ? Value::tuple({before->is_enabled, before->dtype}) : Value();
}

// Saved code has checked that its caller's is off, so only a block that leaves it off can be written.
Value ContextManagers::swap_gpus_autocast(const Value& mode) {
  const bool stays_off = mode.is_none() || (mode.is_tuple() && !mode.items().empty() && mode.items()[0].is(false));
  if (!stays_off) obstruct("TorchScript cannot autocast on a GPU as eager PyTorch does");
  context_.exactness.mark_inexact();
  return {};
}

Value ContextManagers::make_grad_switch(Symbol name, std::span<Value> values) {
  if (name == "aten::inference_mode" && !values.empty() && !values[0].is(true)) {
    obstruct("TorchScript has no inference mode");
  }
  const auto manager = make_ref<GradSwitch>();
  manager->enabled = name == "aten::enable_grad";
  // This one takes effect when it is called, whether or not a `with` follows.
  if (name == "aten::set_grad_enabled") {
    manager->enabled = values[0];
    manager->previous = context_.builder.emit(typed::call("aten::is_grad_enabled"), Kind::Bool);
    writer_.write(name.text(), {values}, Semantics::TorchScript);
  }
  return manager;
}

Exits ContextManagers::run_protected(const Path& body, const Path& cleanup) {
  const std::optional<Value> entered = std::exchange(entered_, std::nullopt);
  const auto* manager = entered ? entered->object_as<GradSwitch>() : nullptr;
  if (manager) return write_grad_mode(*manager, body);
  if (!entered && !context_.model.is_flat) obstruct("TorchScript has no finally");
  // The cleanup will not run if the body raises.
  context_.exactness.mark_inexact();
  const std::optional<Autocast> outside = entered ? autocast_outside_ : context_.autocast;
  Exits exits;
  for (const Exit& exit : body()) {
    context_.builder.move_to(exit.point);
    for (const Exit& cleaned : cleanup()) exits.push_back({exit.kind, cleaned.point, exit.values});
  }
  context_.autocast = outside;
  return exits;
}

Exits ContextManagers::write_grad_mode(const GradSwitch& manager, const Path& body) {
  Builder& builder = context_.builder;
  context_.model.types.grad_switch();  // defines the class
  const typed::Expr variable = builder.new_variable();
  // The saved manager restores the mode that it finds, so an early switch is undone first.
  if (!manager.previous.is_none()) {
    builder.block().evaluate(typed::call("aten::set_grad_enabled", {lifter_.lift(manager.previous)}));
  }
  const InsertionPoint start = builder.here();
  const typed::Stmt& statement = start.block->add(
      {typed::Stmt::Kind::GradMode, {variable}, {lifter_.lift(manager.enabled)}, std::make_unique<typed::Block>()});
  builder.move_to({statement.body.get(), start.region, start.refinements});
  Exits exits = body();
  // Every path must continue after the `with`, and not inside it.
  if (exits.empty()) {
    start.block->add({typed::Stmt::Kind::Unreachable});
  } else if (exits.size() == 1 && builder.are_same_region(exits[0].point.region, start.region)) {
    exits[0].point.block = start.block;
  } else {
    joins_.regroup(start, exits);
  }
  return exits;
}

}  // namespace rl::translation
