#include "export/translator/interpreter.h"

#include <algorithm>

#include "runtime/exceptions.h"
#include "runtime/operator.h"
#include "runtime/type_test.h"

namespace rl::translation {
namespace {

constexpr int kDeepestCall = 150;

// Whether the instruction ends its block on a path that goes on elsewhere.
bool is_exit(Op op) { return is_terminator(op) && op < Op::Raise; }

}  // namespace

Value Interpreter::run(const Function& function, Values parameters) {
  guard_stack();
  if (depth_ >= kDeepestCall) obstruct("it is recursive");
  if (!context_.model.is_flat && !context_.model.may_translate_call()) {
    obstruct("finding its static types takes too long");
  }
  Frame frame{Values(function.types.size()), {}};
  const size_t call_path = context_.point.next_allocation_key();
  const ProgramPoint caller = context_.point;
  context_.point.call_path = call_path;
  const InsertionPoint start = context_.builder.here();
  ++depth_;
  Exits exits = run_block(frame, function.body, std::move(parameters));
  --depth_;
  context_.point = caller;
  set_site(frame, caller.site);
  return joins_.resume_with_result(start, std::move(exits), Op::Return);
}

void Interpreter::set_site(Frame& frame, const Site* site) { context_.point.site = frame.call_frame.site = site; }

Exits Interpreter::run_block(Frame& frame, const Block& block, Values parameters) {
  Builder& builder = context_.builder;
  for (size_t i = 0; i < parameters.size(); ++i) frame.registers[block.parameters[i]] = std::move(parameters[i]);
  Exits exits;
  InsertionPoint before;
  try {
    for (const Instruction& instruction : block.instructions) {
      if (context_.model.is_flat) before = builder.here();
      set_site(frame, instruction.site.get());
      context_.point.allocation = std::hash<const void*>()(&instruction);
      Values inputs;
      for (const Var input : instruction.inputs) inputs.push_back(builder.refined(frame.registers[input]));
      if (is_exit(instruction.op)) {
        exits.push_back({instruction.op, builder.here(), std::move(inputs)});
      } else if (instruction.blocks.empty()) {
        execute(frame, instruction, std::move(inputs));
      } else {
        const InsertionPoint start = builder.here();
        Exits inner = run_control_flow(frame, instruction, std::move(inputs));
        set_site(frame, instruction.site.get());
        const std::optional<Values> results = joins_.resume(start, inner, Op::Yield);
        std::ranges::move(inner, std::back_inserter(exits));
        if (!results) break;
        for (size_t i = 0; i < results->size(); ++i) frame.registers[instruction.outputs[i]] = (*results)[i];
      }
    }
  } catch (const DeadEnd&) {  // NOLINT(bugprone-empty-catch): the path has no exit
  } catch (const Obstacle& obstacle) {
    // In a flat call an obstacle ends only this path (flat_call.h).
    if (!context_.model.is_flat) throw;
    builder.move_to(std::move(before));
    builder.block().evaluate(typed::call("prim::Refuse", {lifter_.lift(obstacle.reason)}));
  }
  return exits;
}

Exits Interpreter::run_control_flow(Frame& frame, const Instruction& instruction, Values inputs) {
  const std::vector<Block>& blocks = instruction.blocks;
  const Path first = [&] { return run_block(frame, blocks[0]); };
  if (instruction.op == Op::If) {
    return branches_.branch(dispatcher_.truth_of(inputs[0]), first, [&] { return run_block(frame, blocks[1]); });
  }
  if (instruction.op == Op::Finally) {
    // The cleanup takes the exception, which is None on every path that is translated.
    return context_managers_.run_protected(first, [&] { return run_block(frame, blocks[1], {Value()}); });
  }
  if (!is_loop(instruction.op)) obstruct("TorchScript has no try");
  const Loop loop{instruction.op == Op::For,
                  [&](Values parameters) { return run_block(frame, blocks[0], std::move(parameters)); }};
  return loops_.run(loop, inputs[0], {inputs.begin() + 1, inputs.end()});
}

void Interpreter::execute(Frame& frame, const Instruction& instruction, Values inputs) {
  const int variables = context_.builder.variable_count();
  try {
    const Value result = evaluate(instruction, std::move(inputs));
    for (size_t i = 0; i < instruction.outputs.size(); ++i) {
      frame.registers[instruction.outputs[i]] = instruction.op == Op::Unpack ? result.items()[i] : result;
    }
  } catch (const NeedsValue&) {
    obstruct("TorchScript needs to know a value here before the program runs");
  } catch (const Error& error) {
    if (error.is_external()) throw;
    // The error is sure to come at run time only if no code was written on the way to it.
    if (variables != context_.builder.variable_count() || error.type == "RecursionError") obstruct(error.message);
    branches_.raise_foreseen(error);
  }
}

Value Interpreter::evaluate(const Instruction& instruction, Values inputs) {
  // An operator splits its own arguments, and a closure only holds them.
  if (instruction.op != Op::Operator && instruction.op != Op::Closure && !inputs.empty() && is_splittable(inputs[0])) {
    return branches_.split(Value(inputs[0]), [&](const Value& option) {
      inputs[0] = option;
      return evaluate(instruction, inputs);
    });
  }
  const Arguments arguments{inputs, instruction.keywords};
  switch (instruction.op) {
    case Op::Constant: return stand_ins_.adopt(instruction.constant);
    case Op::GetGlobal: return stand_ins_.adopt(get_attribute(instruction.constant, instruction.name));
    case Op::Operator: return dispatcher_.apply(*instruction.target, arguments);
    case Op::GetAttr: return dispatcher_.apply("prim::getattr", {inputs[0], instruction.name.text()});
    case Op::SetAttr:
      if (!inputs[0].object_as<ObjectStandIn>()) {
        obstruct(format("TorchScript cannot assign to .{} here", instruction.name));
      }
      set_attribute(inputs[0], instruction.name, inputs[1]);
      return {};
    case Op::CallFunction: return branches_.call(inputs[0], {arguments.values.subspan(1), arguments.keywords});
    case Op::CallMethod: return call_method(instruction, std::move(inputs));
    case Op::Unpack: return unpack(instruction, inputs[0]);
    case Op::Closure: return stand_ins_.make_closure(*instruction.function, std::move(inputs));
    case Op::Raise: raise(inputs[0]);
    default: throw DeadEnd();
  }
}

Value Interpreter::call_method(const Instruction& instruction, Values inputs) {
  const Value receiver = inputs[0];
  const Operator& builtin = *instruction.target;
  const Arguments arguments{inputs, instruction.keywords};
  const auto* unknown = receiver.object_as<Residual>();
  if (unknown && is_plain_number(unknown->type.kind) && !builtin.takes_receiver(sample_of(receiver))) {
    branches_.raise(kAttributeError, format("'{}' object has no attribute '{}'", unknown->type, instruction.name));
  }
  if (const auto* stated = instruction.constant.object_as<TypeTest>(); stated && unknown) {
    return to_list(receiver, stated->tested);
  }
  if (instruction.name == "wait" && is_future(script_type_of(receiver))) return receiver.items()[0];
  if (!unknown && (has_class(receiver) || !builtin.takes_receiver(receiver))) {
    return branches_.call(dispatcher_.apply("prim::getattr", {receiver, instruction.name.text()}),
                          {arguments.values.subspan(1), arguments.keywords});
  }
  // A method that no other built-in type has shows that the receiver must be a tensor.
  const auto has_it = [&](const Value& other) { return builtin.takes_receiver(other); };
  if (builtin.exists() && std::ranges::none_of(Values{"", Value::list(), Value::dict(), Value::set()}, has_it)) {
    context_.exactness.note_tensor_use(receiver);
  }
  return dispatcher_.apply(builtin, arguments);
}

// For `items: List[int] = x.tolist()`. TorchScript needs that annotation.
Value Interpreter::to_list(const Value& tensor, const Type& stated) {
  const Type* item = &stated;
  while (item->kind == Kind::List) item = item->items.data();
  if (!has_tensor_type(tensor) || !is_plain_number(item->kind)) {
    obstruct("TorchScript's tolist needs a tensor, and a stated type of numbers");
  }
  // TorchScript raises if the tensor does not fit the stated type, and Python does not.
  context_.exactness.mark_inexact();
  Builder& builder = context_.builder;
  const typed::Expr code{typed::Expr::Kind::MethodCall, {lifter_.lift(tensor)}, "tolist"};
  Value list = builder.emit(builder.annotate(stated, code), stated);
  if (auto* made = list.object_as<Residual>()) made->is_fresh = true;
  return list;
}

// Gives a tuple with an item for each output.
Value Interpreter::unpack(const Instruction& instruction, const Value& iterable) {
  const auto count = static_cast<int64_t>(instruction.outputs.size());
  const Value& starred = instruction.constant;
  if (iterable.is_sequence() && starred.is_none() && std::ssize(iterable.items()) == count) {
    return Value::tuple(iterable.items());
  }
  return stand_ins_.call_prelude("unpack", {iterable, count, starred});
}

void Interpreter::raise(const Value& exception) {
  const Value thrown = exception.object_as<FunctionStandIn>() ? branches_.call(exception, {}) : exception;
  if (const auto* known = original_of(thrown).object_as<Exception>()) {
    branches_.raise(known->error.type, known->error.message);
  }
  if (const auto* pending = thrown.object_as<PendingError>()) branches_.raise(pending->kind, pending->message);
  obstruct("TorchScript cannot raise this");
}

}  // namespace rl::translation
