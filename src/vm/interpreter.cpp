// The interpreter. It walks the IR's nested blocks, with one register for each SSA value. An instruction's operands are
// gathered in `passed`, and moved there if this is their last use. A block returns its terminator, which is passed
// outward until an instruction handles it: a `break` inside an `if` returns Op::Break through the If to the loop.

#include "vm/interpreter.h"

#include <unordered_set>

#include "base/int_overflow.h"
#include "graph/recorder.h"
#include "ir/lifetimes.h"
#include "runtime/exceptions.h"
#include "runtime/host.h"
#include "runtime/operator.h"
#include "runtime/protocol.h"
#include "runtime/references.h"
#include "runtime/watcher.h"
#include "vm/closure.h"
#include "vm/hot_loop.h"

namespace rl {

struct Code::Step {
  struct Input {
    Var var;
    bool is_last_use;
  };

  const Instruction* instruction;
  std::vector<Input> inputs;
  Vars released;  // after the step
  std::vector<Steps> blocks;
  std::shared_ptr<const Code> nested;
  std::unique_ptr<HotLoop> hot;
  bool is_only_read = false;  // as for Watcher::call
};

namespace {

// A longer loop is treated as possibly endless, and so is flushed sooner. A loop over a model's layers is shorter.
constexpr uint64_t kShortLoop = 256;

bool can_be_caught(const Error& error) { return error.is_catchable() && !is_int_overflow(error); }

std::vector<Value> unpack(const Value& iterable, size_t count, const Value& starred) {
  std::vector<Value> items = collect(iterable);
  const size_t least = count - starred.is_int();
  if (items.size() < least) {
    fail_as(kValueError, "not enough values to unpack (expected {}, got {})", least, items.size());
  }
  if (starred.is_none()) {
    if (items.size() > count) fail_as(kValueError, "too many values to unpack (expected {})", count);
    return items;
  }
  const auto first = items.begin() + starred.as_int();
  const auto last = first + static_cast<ptrdiff_t>(items.size() - least);
  Value rest = Value::list({first, last});
  items.insert(items.erase(first, last), std::move(rest));
  return items;
}

bool calls(const Instruction& instruction, std::string_view name) {
  return (instruction.op == Op::Operator || instruction.op == Op::CallMethod) && instruction.target &&
         instruction.target->name().text() == name;
}

// Whether the subscript's one use is to give a number, as that of both in `int(x[i][j])` is.
bool is_only_read(const Instruction& subscript, std::span<const Instruction> later, const std::vector<int>& uses) {
  constexpr size_t kFarthestUser = 16;
  if (!calls(subscript, "aten::__getitem__") || uses[subscript.outputs[0]] != 1) return false;
  later = later.first(std::min(later.size(), kFarthestUser));
  const auto user = std::ranges::find_if(later, [&](const Instruction& instruction) {
    return !instruction.inputs.empty() && instruction.inputs[0] == subscript.outputs[0];
  });
  return user != later.end() && (calls(*user, "aten::item") || calls(*user, "aten::Int") ||
                                 calls(*user, "aten::Float") || is_only_read(*user, {user + 1, later.end()}, uses));
}

}  // namespace

class Code::Frame {
 public:
  explicit Frame(const Code& code)
      : registers(code.function_->types.size()), function_(*code.function_), variables_(code.variables_) {}
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame() {
    kept_.clear();
    if (shared_cells_.empty()) return;
    registers.clear();
    passed.clear();
    break_cycles(shared_cells_);
  }

  // Runs to a terminator, whose values it leaves in `passed`.
  Op run(const Steps& steps) {
    for (const Step& step : steps) {
      const Instruction& instruction = *step.instruction;
      if (instruction.op == Op::Constant) {
        registers[instruction.outputs[0]] = instruction.constant;
        if (watcher_) watcher_->admit(instruction.constant);
        continue;
      }
      place_.site = instruction.site.get();
      passed.clear();
      for (const auto& [var, is_last_use] : step.inputs) {
        if (is_last_use) keep_for_variable(var);
        passed.push_back(is_last_use ? std::move(registers[var]) : Value(registers[var]));
      }
      if (instruction.op == Op::Raise) raise(passed[0]);
      if (is_terminator(instruction.op)) return instruction.op;
      if (step.blocks.empty()) {
        execute(step);
        if (recorder_.mode.report) recorder_.note_site();
      } else if (const Op exit = enter(step); exit != Op::Yield) {
        return exit;
      } else {
        receive(instruction.outputs);
      }
      if (!kept_.empty()) end_variable(variable_of(instruction));
      for (const Var var : step.released) {
        keep_for_variable(var);
        registers[var] = {};
      }
    }
    return Op::Unreachable;
  }

  std::vector<Value> registers;
  std::vector<Value> passed;

 private:
  // See ir/lifetimes.h.
  void keep_for_variable(Var var) {
    if (live_generators.load(std::memory_order_relaxed) == 0 || variables_[var] < 0) return;
    const Value& value = registers[var];
    if (!value.identity() || value.is_tensor() || value.is_str()) return;
    end_variable(variables_[var]);
    kept_.emplace_back(variables_[var], value);
  }

  void end_variable(int variable) {
    std::erase_if(kept_, [&](const auto& entry) { return entry.first == variable; });
  }

  // Moves the last of the passed values into `vars`.
  void receive(std::span<const Var> vars) {
    for (size_t i = 0; i < vars.size(); ++i) registers[vars[i]] = std::move(passed[passed.size() - vars.size() + i]);
  }

  void execute(const Step& step) {
    const Instruction& instruction = *step.instruction;
    if (instruction.op == Op::SetAttr) {
      set_attribute(passed[0], instruction.name, std::move(passed[1]));
    } else if (instruction.op == Op::Unpack) {
      passed = unpack(passed[0], instruction.outputs.size(), instruction.constant);
      receive(instruction.outputs);
    } else {
      registers[instruction.outputs[0]] = compute(step);
    }
  }

  Value operate(const Step& step, Arguments arguments) {
    const Operator& op = *step.instruction->target;
    return watcher_ ? watcher_->call(op, arguments, step.is_only_read) : op.call(arguments);
  }

  Value call_function(const Value& callee, Arguments arguments) {
    const Callable* function = watcher_ ? callee.object_as<Callable>() : nullptr;
    const Operator* op = function ? function->as_operator() : nullptr;
    return op && op->as_callable().get() == function ? watcher_->call(*op, arguments, false) : call(callee, arguments);
  }

  Value compute(const Step& step) {
    const Instruction& instruction = *step.instruction;
    const Arguments arguments{passed, instruction.keywords};
    switch (instruction.op) {
      case Op::Operator: return operate(step, arguments);
      case Op::GetGlobal: return read_global(instruction.constant, instruction.name);
      case Op::GetAttr:
        if (passed[0].is_tensor() && instruction.target->exists()) return operate(step, arguments);
        return get_attribute(passed[0], instruction.name);
      case Op::CallMethod:
        if (has_class(passed[0])    ? is_foreign_tensor(passed[0])
            : passed[0].is_tensor() ? instruction.target->exists()
                                    : instruction.target->takes_receiver(passed[0])) {
          return operate(step, arguments);
        }
        return call_method(instruction.name, arguments);
      case Op::CallFunction: return call_function(passed[0], {arguments.values.subspan(1), arguments.keywords});
      default: return make_closure(step);
    }
  }

  Value read_global(const Value& space, Symbol name) const {
    return *ask_watched(space, name,
                        [](const Value& owner, Symbol key) { return std::optional(get_attribute(owner, key)); });
  }

  Value make_closure(const Step& step) {
    const auto closure = make_ref<Closure>(step.nested, passed);
    // A program from a file may be malformed.
    const auto is_cell = [](const Value& value) { return value.object_as<Cell>() != nullptr; };
    if (!std::ranges::all_of(closure->cells(), is_cell)) fail("a function captures something that is no variable");
    // Only a function with a name can call itself.
    for (const Value& cell :
         step.instruction->function->name == "<lambda>" ? std::span<const Value>() : closure->cells()) {
      if (std::ranges::none_of(shared_cells_, [&](const Value& known) { return known.is(cell); })) {
        shared_cells_.push_back(cell);
      }
    }
    return closure;
  }

  // Gives Yield if the step ends normally.
  Op enter(const Step& step) {
    switch (step.instruction->op) {
      case Op::If: return run(step.blocks[truth(passed[0]) ? 0 : 1]);
      case Op::Try: return attempt(step);
      case Op::Finally: return protect(step);
      default: return loop(step);
    }
  }

  Op loop(const Step& step) {
    const Instruction& instruction = *step.instruction;
    const bool counted = instruction.op == Op::For;
    const std::span<const Var> parameters = instruction.blocks[0].parameters;
    const Value range = counted && passed[0].kind() == Value::Kind::Range ? passed[0] : Value();
    const Range* counter = range.is_none() ? nullptr : &range.as_range();
    const Ref<Iterator> iterator = counted && !counter ? iterate(passed[0]) : nullptr;
    const uint64_t size = counter ? counter->size() : 0;
    const double outer_rounds = rounds_around_;
    const double known_rounds = outer_rounds * std::max(static_cast<double>(size), 1.0);
    uint32_t& rounds = interpreted_rounds();
    for (uint64_t position = 0; counter    ? position < size
                                : iterator ? iterator->next(registers[parameters[0]])
                                           : truth(passed[0]);
         ++position) {
      if (!iterator && step.hot->is_hot() &&
          step.hot->run({function_, instruction, registers, std::span(passed).last(instruction.outputs.size()), counter,
                         position})) {
        break;
      }
      if (counter) registers[parameters[0]] = counter->at(position);
      receive(parameters.subspan(counted));
      const uint32_t rounds_before = rounds;
      rounds_around_ = known_rounds;
      const Op exit = run(step.blocks[0]);
      rounds_around_ = outer_rounds;
      if (exit == Op::Break) break;
      if (exit != Op::Yield && exit != Op::Continue) return exit;
      place_.site = instruction.site.get();
      recorder_.flush_if_long(/*may_be_endless=*/!counted || known_rounds > kShortLoop || position > kShortLoop);
      checkpoint();
      step.hot->warm(++rounds - rounds_before);
    }
    return Op::Yield;
  }

  // Runs a block and returns its error, if any. Pending tensor checks are run before and after it, so that the error is
  // this block's and not that of earlier code.
  std::optional<Error> run_guarded(const Steps& steps, Op& exit) {
    recorder_.before_effect();
    ++recorder_.handlers;
    const std::unique_ptr<Recorder, void (*)(Recorder*)> counted(&recorder_, [](Recorder* own) { --own->handlers; });
    std::optional<Error> failure;
    try {
      exit = with_memory_errors([&] { return run(steps); });
    } catch (const Error& error) {
      if (Watcher* watcher = Watcher::current()) watcher->on_caught(error);
      failure = error;
    }
    try {
      recorder_.before_effect();
    } catch (const Error& earlier) {
      Watcher::spoil_current();
      failure = earlier;
    }
    return failure;
  }

  Op attempt(const Step& step) {
    Op exit = Op::Yield;
    const std::optional<Error> failure = run_guarded(step.blocks[0], exit);
    if (!failure) return exit;
    if (!can_be_caught(*failure)) throw Error(*failure);
    registers[step.instruction->blocks[1].parameters[0]] = exception_of(*failure);
    return run(step.blocks[1]);
  }

  Op protect(const Step& step) {
    Op exit = Op::Yield;
    const std::optional<Error> failure = run_guarded(step.blocks[0], exit);
    std::vector<Value> results = std::move(passed);
    registers[step.instruction->blocks[1].parameters[0]] = failure ? Value(exception_of(*failure)) : Value();
    if (failure && !can_be_caught(*failure)) {
      run_guarded(step.blocks[1], exit);
    } else if (const Op overriding = run(step.blocks[1]); overriding != Op::Yield) {
      return overriding;
    }
    if (failure) throw Error(*failure);
    passed = std::move(results);
    return exit;
  }

  const Function& function_;
  std::span<const int> variables_;
  Recorder& recorder_ = Recorder::current();
  Watcher* const& watcher_ = Watcher::current();
  CallFrame place_;
  double rounds_around_ = 1;  // the product of the lengths of the enclosing range loops
  std::vector<Value> shared_cells_;
  std::vector<std::pair<int, Value>> kept_;  // values held past their last use, by variable (ir/lifetimes.h)
};

// Finds last uses by walking backwards. A value from an outer block is released only after the whole nested
// instruction, since a loop may need it in the next iteration.
Code::Steps Code::prepare(const Block& block, const std::vector<int>& uses, std::vector<bool>& used_later) {
  std::unordered_set<Var> own(block.parameters.begin(), block.parameters.end());
  for (const Instruction& instruction : block.instructions) {
    own.insert(instruction.outputs.begin(), instruction.outputs.end());
  }
  const auto is_last_use = [&](Var var) { return own.contains(var) && !used_later[var] && (used_later[var] = true); };

  Steps steps(block.instructions.size());
  for (size_t i = steps.size(); i-- > 0;) {
    const Instruction& instruction = block.instructions[i];
    Step& step = steps[i];
    step.instruction = &instruction;
    step.is_only_read = is_only_read(instruction, std::span(block.instructions).subspan(i + 1), uses);
    if (is_loop(instruction.op)) step.hot = std::make_unique<HotLoop>();
    if (instruction.function) step.nested = std::make_shared<Code>(instruction.function);
    std::ranges::copy_if(instruction.outputs, std::back_inserter(step.released), is_last_use);
    for (const Block& inner : instruction.blocks) {
      for_each_instruction(inner, [&](const Instruction& user) {
        std::ranges::copy_if(user.inputs, std::back_inserter(step.released), is_last_use);
      });
      step.blocks.push_back(prepare(inner, uses, used_later));
      step.released.insert(step.released.end(), inner.parameters.begin(), inner.parameters.end());
    }
    step.inputs.resize(instruction.inputs.size());
    for (size_t k = step.inputs.size(); k-- > 0;) {
      step.inputs[k] = {instruction.inputs[k], is_last_use(instruction.inputs[k])};
    }
  }
  return steps;
}

Code::Code(std::shared_ptr<const Function> function) : function_(std::move(function)) {
  std::vector<int> uses(function_->types.size());
  for_each_instruction(function_->body, [&](const Instruction& user) {
    for (const Var var : user.inputs) ++uses[var];
  });
  std::vector<bool> used(uses.size());
  steps_ = prepare(function_->body, uses, used);
  variables_.assign(function_->types.size(), -1);
  for (int i = 0; i < std::ssize(function_->parameters); ++i) variables_[function_->body.parameters[i]] = i;
  for_each_instruction(function_->body, [&](const Instruction& instruction) {
    if (const int variable = variable_of(instruction); variable >= 0) variables_[instruction.outputs[0]] = variable;
  });
}

Code::~Code() = default;

void list_references(const Code& code, References& references) {
  references.add(code.function_);
  for (std::vector<const Code::Steps*> pending{&code.steps_}; !pending.empty();) {
    const Code::Steps& steps = *pending.back();
    pending.pop_back();
    for (const Code::Step& step : steps) {
      references.add(step.nested);
      if (step.hot) step.hot->list_references(references);
      for (const Code::Steps& block : step.blocks) pending.push_back(&block);
    }
  }
}

Value Code::run(std::vector<Value> parameters) const {
  const RecursionGuard guard;
  Context::current().host->poll();
  Frame frame(*this);
  for (size_t i = 0; i < parameters.size(); ++i) {
    frame.registers[function_->body.parameters[i]] = std::move(parameters[i]);
  }
  frame.passed = std::move(parameters);
  ensure(with_memory_errors([&] { return frame.run(steps_); }) == Op::Return, "a function ends by returning");
  return std::move(frame.passed[0]);
}

}  // namespace rl
