// Translates a loop of the IR to a Nest, by abstract interpretation over the types of its values. Calls are inlined,
// tuples are split into their parts, and small branches become selects. An inner loop is emitted once for each set of
// carried types: after `s = 0`, `for i in range(n): s += 0.5` has one version for an int `s`, which jumps to another
// for a float. Anything unsupported becomes a jump to `stop_`, which returns to the interpreter.

#include "vm/loop_program.h"

#include "runtime/protocol.h"
#include "vm/number_code.h"

namespace rl {
namespace {

using Kind = Value::Kind;
using Word = LoopProgram::Word;

constexpr size_t kMostStatements = 8000;
// An inner loop is emitted once for each set of types, as when a float sum starts at the int 0.
constexpr size_t kMostVersions = 3;
// Up to this many statements, both branches of an `if` run and a select picks one, since a misprediction costs more.
constexpr size_t kMostSpeculated = 64;
constexpr int64_t kRoundsPerPoll = 1 << 18;

Kind kind_of(Reg number) {
  return number.dtype() == DType::Bool ? Kind::Bool : number.dtype() == DType::Int64 ? Kind::Int : Kind::Float;
}

std::optional<DType> dtype_of(Kind kind) {
  if (kind == Kind::Float) return DType::Float64;
  if (kind == Kind::Int) return DType::Int64;
  return kind == Kind::Bool ? std::optional(DType::Bool) : std::nullopt;
}

// A value during translation: a number in a register, a tuple of parts, a range (start, step, size), or an opaque
// `value` that can only be passed along or called.
struct Item {
  bool is_like(const Item& other) const {
    if (number || other.number) return number && other.number && number.dtype() == other.number.dtype();
    return !is_range && !other.is_range && input == other.input && value.is(other.value) &&
           std::ranges::equal(parts, other.parts, &Item::is_like);
  }

  Reg number = {};
  std::vector<Item> parts = {};
  bool is_range = false;
  Value value = {};
  int input = -1;
};
using Items = std::vector<Item>;

bool are_alike(const Items& a, const Items& b) { return std::ranges::equal(a, b, &Item::is_like); }

// Each number is replaced by change(number, its counterpart in `others`).
Items mapped(Items items, const Items& others, const std::function<Reg(Reg, Reg)>& change) {
  for (size_t i = 0; i < items.size(); ++i) {
    if (items[i].number) items[i].number = change(items[i].number, others[i].number);
    items[i].parts = mapped(std::move(items[i].parts), others[i].parts, change);
  }
  return items;
}

// A jump target, with the values that a jump passes to it or, at a join, the variables that receive them.
struct Edge {
  Reg label;
  Items items;
};
using Edges = std::vector<Edge>;

class LoopTranslator {
 public:
  LoopTranslator(LoopProgram& program, const Function& function, std::span<const Value> registers)
      : program_(program),
        nest_(program.nest),
        registers_(registers),
        words_(nest_.argument(0)),
        numbers_(nest_, load(Word::kLibrary)),
        fuel_(nest_.variable(nest_.constant(kRoundsPerPoll))),
        stop_(nest_.label()) {
    for_each_instruction(function.body, [&](const Instruction& instruction) {
      if (instruction.op == Op::Constant) constants_[instruction.outputs[0]] = &instruction.constant;
    });
  }

  bool run(const Instruction& instruction, std::span<const Value> carried) {
    Scope scope;
    scope_ = &scope;
    Items first{{instruction.op == Op::For ? load(Word::kPosition) : nest_.constant(true, DType::Bool)}};
    for (const Value& value : carried) {
      program_.inputs.push_back({plain_kind(value)});
      first.push_back(input_item(program_.inputs.size() - 1, value));
    }
    const Items range{{load(Word::kRangeStart)}, {load(Word::kRangeStep)}, {load(Word::kRangeSize)}};
    outermost_ = &instruction;
    for (Edge& exit : loop(instruction, range, first)) {
      nest_.land(exit.label);
      exit.items.insert(exit.items.begin(), first[0]);
      if (are_alike(exit.items, first)) {
        commit(exit.items);
        store(Word::kHasEnded, nest_.constant(1));
      }
      nest_.jump(stop_);
    }
    nest_.land(stop_);
    scope_ = nullptr;
    return goes_round_;
  }

 private:
  // The values and jump targets of the outer function, or of one inlined call.
  struct Scope {
    std::unordered_map<Var, Item> items = {};
    Edges* continues = nullptr;
    Edges* breaks = nullptr;
    Edges* returns = nullptr;
  };

  Reg load(int64_t word, DType dtype = DType::Int64) { return load(words_, word, dtype); }
  Reg load(Reg address, int64_t word, DType dtype) {
    return convert(nest_.load(dtype == DType::Bool ? DType::Int64 : dtype, 1, address, nest_.constant(word)), dtype);
  }
  void store(int64_t word, Reg number) { store(words_, word, number); }
  void store(Reg address, int64_t word, Reg number) {
    nest_.store(address, nest_.constant(word), number.dtype() == DType::Bool ? numbers_.as_int(number) : number);
  }

  Item input_item(size_t index, const Value& value) {
    const std::optional<DType> dtype = dtype_of(program_.inputs[index].kind);
    if (dtype) return {load(static_cast<int64_t>(Word::kFirstInput + index), *dtype)};
    return {.value = value, .input = static_cast<int>(index)};
  }

  Item read_input(Var var, const Instruction* global, const Value& value) {
    std::vector<LoopProgram::Input>& inputs = program_.inputs;
    const auto is_it = [&](const LoopProgram::Input& input) { return input.var == var && input.global == global; };
    const size_t index = std::ranges::find_if(inputs, is_it) - inputs.begin();
    if (index == inputs.size()) inputs.push_back({plain_kind(value), var, global});
    return input_item(index, value);
  }

  Item constant(const Value& value) {
    if (const std::optional<DType> dtype = dtype_of(plain_kind(value))) {
      return {nest_.constant(value.as_scalar(), *dtype)};
    }
    if (value.kind() == Kind::Range && value.as_range().size() <= INT64_MAX) {
      const Range& range = value.as_range();
      return {.parts = {constant(range.start), constant(range.step), constant(range.size())}, .is_range = true};
    }
    if (!value.is_tuple() || value.as_tuple().type || value.items().empty()) return {.value = value};
    Item tuple;
    for (const Value& part : value.items()) tuple.parts.push_back(constant(part));
    return tuple;
  }

  Items items_of(const Vars& vars) {
    Items items;
    for (const Var var : vars) {
      const auto known = scope_->items.find(var);
      items.push_back(known != scope_->items.end() ? known->second
                      : constants_.contains(var)   ? constant(*constants_[var])
                                                   : read_input(var, nullptr, registers_[var]));
    }
    return items;
  }

  void define(std::span<const Var> vars, std::span<const Item> items) {
    for (size_t i = 0; i < vars.size(); ++i) scope_->items[vars[i]] = items[i];
  }

  void stop_at_fault() { nest_.jump(stop_, numbers_.has_fault()); }

  void commit(const Items& state) {
    stop_at_fault();
    store(Word::kPosition, state[0].number);
    for (int64_t i = 1; i < std::ssize(state); ++i) {
      if (state[i].number) store(Word::kFirstInput + i - 1, state[i].number);
    }
  }

  void call_back(Word function, Reg index, Reg address) {
    nest_.add(Nest::Op::Call, DType::Int64, 1, {load(function), load(Word::kContext), index, address});
    nest_.jump(stop_, load(Word::kMustStop, DType::Bool));
  }

  void leave(Edges& edges, Items items, Reg condition = {}) {
    edges.push_back({nest_.label(), std::move(items)});
    nest_.jump(edges.back().label, condition);
  }

  Edge meeting_for(const Items& items) {
    const auto variable = [&](Reg number, Reg /*same*/) { return nest_.add(Nest::Op::Variable, number.dtype(), 1); };
    return {nest_.label(), mapped(items, items, variable)};
  }

  void go_to(const Edge& meeting, const Items& items) {
    mapped(meeting.items, items, [&](Reg variable, Reg number) { return nest_.set(variable, number), variable; });
    nest_.jump(meeting.label);
  }

  Items enter(const Edge& meeting) {
    nest_.land(meeting.label);
    return mapped(meeting.items, meeting.items, [&](Reg variable, Reg /*same*/) { return nest_.get(variable); });
  }

  // Joins the edges and continues with the widest of their types. An edge with other types returns to the interpreter.
  std::optional<Items> merge(const Edges& edges) {
    if (edges.empty()) return std::nullopt;
    const auto width = [](const Edge& edge) {
      int sum = 0;
      for (const Item& item : edge.items) sum += item.number ? static_cast<int>(kind_of(item.number)) : 0;
      return sum;
    };
    const Edge meeting = meeting_for(std::ranges::max(edges, {}, width).items);
    for (const Edge& edge : edges) {
      nest_.land(edge.label);
      are_alike(edge.items, meeting.items) ? go_to(meeting, edge.items) : nest_.jump(stop_);
    }
    return enter(meeting);
  }

  // `first` is the initial position (for) or condition (while), then the carried values. Returns the loop's exits.
  Edges loop(const Instruction& instruction, const Items& range, const Items& first) {
    const bool is_outermost = &instruction == outermost_;
    Edges exits;
    Edges versions;
    Edges waiting;
    leave(waiting, first);
    while (!waiting.empty()) {
      Edge edge = std::move(waiting.back());
      waiting.pop_back();
      nest_.land(edge.label);
      if (instruction.op == Op::While && edge.items[0].number) {
        edge.items[0].number = numbers_.truth(edge.items[0].number);
      }
      const auto known =
          std::ranges::find_if(versions, [&](const Edge& version) { return are_alike(version.items, edge.items); });
      if (known != versions.end()) {
        goes_round_ |= is_outermost;
        go_to(*known, edge.items);
      } else if (!edge.items[0].number || versions.size() == (is_outermost ? 1 : kMostVersions)) {
        nest_.jump(stop_);
      } else {
        versions.push_back(meeting_for(edge.items));
        go_to(versions.back(), edge.items);
        round(instruction, range, enter(versions.back()), waiting, exits);
      }
    }
    return exits;
  }

  void round(const Instruction& instruction, const Items& range, Items state, Edges& next, Edges& exits) {
    const bool counts = instruction.op == Op::For;
    const Reg head = state[0].number;
    &instruction == outermost_ ? commit(state) : stop_at_fault();
    leave(exits, {state.begin() + 1, state.end()}, nest_.apply(Prim::Not, {counts ? head < range[2].number : head}));
    nest_.set(fuel_, nest_.get(fuel_) - 1);
    nest_.when(equals(nest_.get(fuel_), 0), [&] {
      nest_.set(fuel_, nest_.constant(kRoundsPerPoll));
      call_back(Word::kPoll, words_, words_);
    });
    if (counts) state[0].number = range[0].number + head * range[1].number;
    define(instruction.blocks[0].parameters, std::span(state).subspan(!counts));
    const Reg following = counts ? head + 1 : Reg();
    Edges continues;
    Edges* const outer_continues = std::exchange(scope_->continues, &continues);
    Edges* const outer_breaks = std::exchange(scope_->breaks, &exits);
    block(instruction.blocks[0], continues);
    scope_->continues = outer_continues;
    scope_->breaks = outer_breaks;
    for (Edge& edge : continues) {
      if (counts) edge.items.insert(edge.items.begin(), {following});
      next.push_back(std::move(edge));
    }
  }

  // Translates all but the terminator. False if an instruction cannot be translated, or control never gets past it.
  bool straight_part(const Block& block) {
    return std::all_of(block.instructions.begin(), block.instructions.end() - 1, [&](const Instruction& instruction) {
      const std::optional<Items> results =
          nest_.statements.size() < kMostStatements ? translate(instruction) : std::nullopt;
      if (results) define(instruction.outputs, *results);
      return results.has_value();
    });
  }

  void block(const Block& block, Edges& yields) {
    const Instruction& last = block.instructions.back();
    Edges* const edges = !straight_part(block)     ? nullptr
                         : last.op == Op::Yield    ? &yields
                         : last.op == Op::Continue ? scope_->continues
                         : last.op == Op::Break    ? scope_->breaks
                         : last.op == Op::Return   ? scope_->returns
                                                   : nullptr;
    edges ? leave(*edges, items_of(last.inputs)) : nest_.jump(stop_);
  }

  std::optional<Items> translate(const Instruction& instruction) {
    if (instruction.op == Op::Constant) return Items{constant(instruction.constant)};
    if (instruction.op == Op::GetGlobal) {
      const Value value = peek_at_global(instruction);
      if (value.kind() == Kind::Unbound) return std::nullopt;
      return Items{read_input(-1, &instruction, value)};
    }
    Items inputs = items_of(instruction.inputs);
    if (instruction.op == Op::Operator && instruction.keywords.empty()) return operate(*instruction.target, inputs);
    if (instruction.op == Op::If && inputs[0].number) return branch(instruction, numbers_.truth(inputs[0].number));
    if (instruction.op == Op::Unpack) {
      const bool fits = !inputs[0].is_range && inputs[0].parts.size() == instruction.outputs.size();
      return fits && !inputs[0].parts.empty() && instruction.constant.is_none() ? std::optional(inputs[0].parts)
                                                                                : std::nullopt;
    }
    if (numbers_.guard) return std::nullopt;
    if (instruction.op == Op::CallFunction) return call(inputs, instruction.keywords);
    if (instruction.op == Op::While) return merge(loop(instruction, {}, inputs));
    if (instruction.op != Op::For || !inputs[0].is_range) return std::nullopt;
    const Items range = std::exchange(inputs[0], {nest_.constant(0)}).parts;
    return merge(loop(instruction, range, inputs));
  }

  std::optional<Items> speculate(const Block& block, Reg condition) {
    const Reg outer = numbers_.guard;
    numbers_.guard = outer ? outer & condition : condition;
    const bool yields = block.instructions.back().op == Op::Yield && block.instructions.size() < kMostSpeculated &&
                        straight_part(block);
    numbers_.guard = outer;
    return yields ? std::optional(items_of(block.instructions.back().inputs)) : std::nullopt;
  }

  std::optional<Items> branch(const Instruction& instruction, Reg condition) {
    const size_t start = nest_.statements.size();
    const std::optional<Items> taken = speculate(instruction.blocks[0], condition);
    const std::optional<Items> other =
        taken ? speculate(instruction.blocks[1], nest_.apply(Prim::Not, {condition})) : std::nullopt;
    if (taken && other && are_alike(*taken, *other) && nest_.statements.size() - start <= kMostSpeculated) {
      return mapped(*taken, *other, [&](Reg a, Reg b) { return choose(condition, a, b); });
    }
    nest_.statements.resize(start);
    if (numbers_.guard) return std::nullopt;
    Edges yields;
    const Reg if_true = nest_.label();
    nest_.jump(if_true, condition);
    block(instruction.blocks[1], yields);
    nest_.land(if_true);
    block(instruction.blocks[0], yields);
    return merge(yields);
  }

  std::optional<Items> operate(const Operator& op, const Items& inputs) {
    if (op.name() == "prim::TupleConstruct" && !inputs.empty()) return Items{{.parts = inputs}};
    if (op.name() == "prim::CheckBound" && inputs[0].number) return Items(1);
    std::vector<Reg> operands;
    std::vector<Type> types;
    for (const Item& input : inputs) {
      if (!input.number) return std::nullopt;
      operands.push_back(input.number);
      const Kind kind = kind_of(input.number);
      types.emplace_back(kind == Kind::Bool  ? Type::Kind::Bool
                         : kind == Kind::Int ? Type::Kind::Int
                                             : Type::Kind::Float);
    }
    const Operator::Summary summary = op.summarize(types);
    if (!summary.pure) return std::nullopt;
    if (op.name() == "prim::range" && summary.result.kind == Type::Kind::Range) return make_range(operands);
    const Type::Kind result = summary.result.kind;
    // TorchScript gives some operators other types than Python does.
    const Reg inline_result = numbers_.apply(op, operands);
    if (inline_result && (result != Type::Kind::Float || inline_result.dtype() == DType::Float64)) {
      return Items{{inline_result}};
    }
    if (result == Type::Kind::Scalar) return call_operator(op, operands, kind_of(operands[0]));
    if (result == Type::Kind::Float) return call_operator(op, operands, Kind::Float);
    if (result == Type::Kind::Int) return call_operator(op, operands, Kind::Int);
    return result == Type::Kind::Bool ? call_operator(op, operands, Kind::Bool) : std::nullopt;
  }

  std::optional<Items> make_range(std::vector<Reg> bounds) {
    if (std::ranges::any_of(bounds, [](Reg bound) { return kind_of(bound) != Kind::Int; })) return std::nullopt;
    if (bounds.size() == 1) bounds.insert(bounds.begin(), nest_.constant(0));
    if (bounds.size() == 2) bounds.push_back(nest_.constant(1));
    return Items{{.parts = {{bounds[0]}, {bounds[2]}, {numbers_.range_size(bounds[0], bounds[1], bounds[2])}},
                  .is_range = true}};
  }

  std::optional<Items> call_operator(const Operator& op, const std::vector<Reg>& operands, Kind result) {
    if (numbers_.guard) return std::nullopt;
    stop_at_fault();
    LoopProgram::Call call{&op, {}, result};
    const Reg words = nest_.scratch(size_of(DType::Int64) * (std::ssize(operands) + 1));
    for (const Reg operand : operands) {
      store(words, std::ssize(call.operands), operand);
      call.operands.push_back(kind_of(operand));
    }
    call_back(Word::kOperator, nest_.constant(std::ssize(program_.calls)), words);
    program_.calls.push_back(std::move(call));
    return Items{{load(words, 0, dtype_of(result).value_or(DType::Int64))}};
  }

  std::optional<Items> call(const Items& inputs, std::span<const Symbol> keywords) {
    auto* callee = inputs[0].value.object_as<Callable>();
    if (!callee) return std::nullopt;
    const Operator* op = keywords.empty() ? callee->as_operator() : nullptr;
    const Function* function = op ? nullptr : callee->definition();
    if (!op && (!function || std::ranges::count(inlined_, function) > 0)) return std::nullopt;
    if (inputs[0].input >= 0) {
      program_.inputs[inputs[0].input].callee = inputs[0].value;
      program_.inputs[inputs[0].input].definition = function;
    }
    if (op) return operate(*op, {inputs.begin() + 1, inputs.end()});

    // Bind indices into `pool` in place of values, to learn which input or default each parameter gets.
    Items pool = inputs;
    std::vector<Value> places;
    for (const Value& fallback : callee->default_values()) pool.push_back(constant(fallback));
    for (size_t place = 1; place < pool.size(); ++place) places.emplace_back(place);
    std::vector<Value> slots(function->parameters.size());
    try {
      const size_t given = inputs.size() - 1;
      bind_arguments(function->name, function->parameters, std::span(places).subspan(given),
                     {std::span(places).first(given), keywords}, slots);
    } catch (const Error&) {
      return std::nullopt;
    }
    if (!std::ranges::all_of(slots, &Value::is_int)) return std::nullopt;
    Edges returns;
    Scope scope{.returns = &returns};
    for (size_t i = 0; i < slots.size(); ++i) scope.items[function->body.parameters[i]] = pool[slots[i].as_int()];
    Scope* const outer = std::exchange(scope_, &scope);
    inlined_.push_back(function);
    block(function->body, returns);
    inlined_.pop_back();
    scope_ = outer;
    return merge(returns);
  }

  LoopProgram& program_;
  Nest& nest_;
  std::span<const Value> registers_;
  std::unordered_map<Var, const Value*> constants_;
  Reg words_;
  NumberCode numbers_;
  Reg fuel_;
  Reg stop_;
  Scope* scope_ = nullptr;
  const Instruction* outermost_ = nullptr;
  std::vector<const Function*> inlined_;
  bool goes_round_ = false;
};

}  // namespace

Value peek_at_global(const Instruction& read) {
  try {
    if (std::optional<Value> value = find_attribute(read.constant, read.name)) return std::move(*value);
  } catch (const Error& error) {
    if (error.is_external()) throw;
  }
  return Value::unbound();
}

LoopProgram translate_loop(const Function& function, const Instruction& loop, std::span<const Value> registers,
                           std::span<const Value> carried) {
  LoopProgram program;
  if (!LoopTranslator(program, function, registers).run(loop, carried)) program.nest.statements.clear();
  return program;
}

}  // namespace rl
