#include "script/lowering.h"

#include "ir/lifetimes.h"
#include "ir/passes.h"
#include "runtime/protocol.h"
#include "script/lower.h"
#include "script/simplify.h"

namespace rl {
namespace {

// The earliest TorchScript named its results, as in `def f(a) -> (b, c):`. Tells that from a tuple of types.
std::span<const Expr> named_results_of(const FunctionSyntax& syntax, const Scope& scope) {
  const bool bracketed = syntax.returns.kind == Expr::Kind::Tuple;
  const std::span<const Expr> parts = bracketed ? std::span(syntax.returns.parts) : std::span(&syntax.returns, 1);
  const auto is_result = [&](const Expr& part) {
    if (part.kind != Expr::Kind::Name) return false;
    if (scope.locals.contains(part.name)) return bracketed || !scope.returns_value;
    return bracketed && !scope.returns_value && type_from_annotation(part).kind == Type::Kind::Class;
  };
  return std::ranges::all_of(parts, is_result) ? parts : std::span<const Expr>();
}

}  // namespace

Lowering::Lowering(const FunctionSyntax& syntax, Namespace& globals, Dialect dialect, Lowering* enclosing)
    : syntax_(&syntax), globals_(globals), dialect_(dialect), enclosing_(enclosing), scope_(syntax) {}

Function Lowering::run() {
  if (dialect_.archive_version == 0) {
    simplified_ = simplified(*syntax_, [&](const Expr& expr) { return resolve(expr); });
    syntax_ = &simplified_;
    scope_ = Scope(simplified_);
  }
  function_.name = syntax_->name;
  function_.site = make_ref<Site>(syntax_->source, syntax_->span, syntax_->name);
  named_results_ = named_results_of(*syntax_, scope_);
  if (named_results_.empty()) function_.result = type_from_annotation(syntax_->returns);
  Vars parameters;
  for (const ParameterSyntax& parameter : syntax_->parameters) {
    const bool collects = parameter.kind == Parameter::Kind::Rest || parameter.kind == Parameter::Kind::Keywords;
    const Type type = collects ? Type() : type_from_annotation(parameter.annotation);
    function_.parameters.push_back({parameter.name, parameter.kind, type, static_cast<bool>(parameter.default_value)});
    parameters.push_back(function_.add_var());
    variable_numbers_.try_emplace(parameter.name, variable_numbers_.size());
  }
  // The outermost function's type parameters need no binding here: they are host objects in its closure.
  for (const Symbol& name : enclosing_ ? syntax_->type_parameters : std::vector<Symbol>()) {
    imports_[name] = Meaning::package(nullptr);
  }
  function_.body = build_block(
      [&] {
        for (const Symbol& name : scope_.locals.in_order()) {
          if (scope_.shared.contains(name)) declare_cell(name);
        }
        for (size_t i = 0; i < parameters.size(); ++i) write(syntax_->parameters[i].name, parameters[i], syntax_->span);
        lower(syntax_->body);
        if (reachable()) finish(syntax_->span, std::nullopt);
      },
      parameters);
  if (enclosing_ && binds_names_) guard_bound_names();
  function_.capture_count = capture_parameters_.size();
  function_.body.parameters.insert(function_.body.parameters.end(), capture_parameters_.begin(),
                                   capture_parameters_.end());
  infer_types(function_);
  verify(function_, "lowering");
  return std::move(function_);
}

Instruction& Lowering::emit(Op op, Span span, Vars inputs, size_t outputs) {
  Instruction& instruction = block_->instructions.emplace_back();
  instruction.op = op;
  instruction.inputs = std::move(inputs);
  instruction.site = make_ref<Site>(syntax_->source, span, syntax_->name);
  for (size_t i = 0; i < outputs && !is_terminator(op); ++i) instruction.outputs.push_back(function_.add_var());
  return instruction;
}

Var Lowering::constant(Value value, Span span) {
  Instruction& instruction = emit(Op::Constant, span);
  if (value.is_bool()) known_truths_[instruction.outputs[0]] = value.as_bool();
  instruction.constant = std::move(value);
  return instruction.outputs[0];
}

Var Lowering::apply(std::string_view op, Vars inputs, Span span) {
  Instruction& instruction = emit(Op::Operator, span, std::move(inputs));
  instruction.target = &find_operator(op, dialect_);
  return instruction.outputs[0];
}

Var Lowering::unsupported(const std::string& message, Span span) {
  return apply("prim::Unsupported", {constant(message, span)}, span);
}

std::optional<bool> Lowering::known_truth(Var var) const {
  const auto known = known_truths_.find(var);
  return known == known_truths_.end() ? std::nullopt : std::optional(known->second);
}

bool Lowering::reachable() const {
  return block_->instructions.empty() || !is_terminator(block_->instructions.back().op);
}

Symbol Lowering::scoped(Symbol name) const {
  for (size_t i = renamed_.size(); i-- > 0;) {
    if (renamed_[i].first == name) return renamed_[i].second;
  }
  return name;
}

Lowering::Variable* Lowering::find_variable(Symbol name) {
  const auto likely = likely_places_.find(name);
  if (likely == likely_places_.end()) return nullptr;
  if (const size_t i = likely->second; i < environment_.size() && environment_[i].first == name) {
    return &environment_[i].second;
  }
  for (size_t i = environment_.size(); i-- > 0;) {
    if (environment_[i].first == name) return &environment_[i].second;
  }
  return nullptr;
}

void Lowering::add_variable(Symbol name, Variable variable) {
  likely_places_[name] = environment_.size();
  environment_.emplace_back(name, variable);
}

std::optional<Var> Lowering::find_cell(Symbol name) {
  if (const auto cell = cells_.find(scoped(name)); cell != cells_.end()) return cell->second;
  if (!enclosing_ || scoped(name) != name || scope_.locals.contains(name) || scope_.globals.contains(name)) {
    return std::nullopt;
  }
  const std::optional<Var> outer = enclosing_->find_cell(name);
  if (!outer) return std::nullopt;
  captured_.push_back(*outer);
  return cells_[name] = capture_parameters_.emplace_back(function_.add_var());
}

bool Lowering::is_local(Symbol name) { return scoped(name) != name || scope_.locals.contains(name) || find_cell(name); }

bool Lowering::is_hosts_variable(Symbol name) {
  return scope_.outer.contains(name) && !is_local(name) && !globals_.variables().is_none();
}

void Lowering::declare_cell(Symbol name) {
  cells_[name] = apply("prim::MakeCell", {}, syntax_->span);
  name_value(cells_[name], name);
}

Var Lowering::read(Symbol name, Span span) {
  if (const std::optional<Var> cell = find_cell(name)) {
    return apply("prim::LoadCell", {*cell, constant(name.text(), span)}, span);
  }
  Variable* variable = find_variable(scoped(name));
  if (!variable) fail_at(syntax_->source, span, format("undefined value {}", name));
  if (variable->may_be_unbound) {
    apply("prim::CheckBound", {variable->var, constant(name.text(), span)}, span);
  }
  return variable->var;
}

void Lowering::write(Symbol name, Var value, Span span) {
  if (imports_.contains(scoped(name))) {
    unsupported(format("assigning to the imported name {} is not supported", name), span);
  } else if (const std::optional<Var> cell = find_cell(name)) {
    apply("prim::StoreCell", {*cell, value}, span);
  } else if (is_hosts_variable(name)) {
    Instruction& store = emit(Op::SetAttr, span, {constant(globals_.variables(), span), value}, 0);
    store.name = name;
    if (!scope_.globals.contains(name)) store.constant = "nonlocal";
  } else if (scope_.outer.contains(name) && scoped(name) == name) {
    unsupported(format("a source string cannot assign to the global variable {}", name), span);
  } else if (Variable* variable = find_variable(scoped(name))) {
    *variable = {value};
    name_value(value, scoped(name));
  } else {
    add_variable(scoped(name), {value});
    name_value(value, scoped(name));
  }
}

void Lowering::name_value(Var value, Symbol name) {
  constexpr size_t kFarthest = 32;
  if (dialect_.archive_version > 0) return;
  const std::span<Instruction> instructions = block_->instructions;
  for (Instruction& instruction : instructions.last(std::min(kFarthest, instructions.size()))) {
    if (can_name_variable(instruction) && instruction.outputs[0] == value && instruction.constant.is_none()) {
      instruction.constant = variable_numbers_.try_emplace(name, variable_numbers_.size()).first->second;
    }
  }
}

// Defines as Unbound the names that only some paths assign, so that reading one is checked at run time.
void Lowering::leave_unbound(const Names& names, Span span) {
  for (const Symbol& name : names.in_order()) {
    if (find_cell(name) || scope_.outer.contains(name) || find_variable(scoped(name))) continue;
    add_variable(scoped(name), {constant(Value::unbound(), span), true});
  }
}

Block Lowering::build_block(const std::function<void()>& fill, Vars parameters) {
  guard_stack();
  Block block{std::move(parameters), {}};
  Block* const outer = std::exchange(block_, &block);
  fill();
  block_ = outer;
  return block;
}

Vars Lowering::merge(Op op, Span span, Vars inputs, std::span<const Part> parts) {
  struct Path {
    Block block;
    Environment environment;
    Vars results;
  };
  const Environment before = environment_;
  std::vector<Path> paths(parts.size());
  std::vector<Path*> open;
  Names changed;
  for (size_t i = 0; i < parts.size(); ++i) {
    paths[i].block = build_block([&] {
      paths[i].results = parts[i]();
      if (reachable()) open.push_back(&paths[i]);
    });
    paths[i].environment = std::exchange(environment_, before);
  }
  for (const Path* path : open) {
    for (size_t i = 0; i < path->environment.size(); ++i) {
      const auto& [name, variable] = path->environment[i];
      if (i >= before.size() || before[i].second.var != variable.var) changed.add(name);
    }
  }

  const size_t result_count = open.empty() ? 0 : open[0]->results.size();
  Names uncertain;
  for (Path* path : open) {
    Block* const outer = std::exchange(block_, &path->block);
    std::swap(environment_, path->environment);
    for (const Symbol& name : changed.in_order()) {
      const Variable* variable = find_variable(name);
      if (!variable || variable->may_be_unbound) uncertain.add(name);
      path->results.push_back(variable ? variable->var : constant(Value::unbound(), span));
    }
    emit(Op::Yield, span, path->results);
    std::swap(environment_, path->environment);
    block_ = outer;
  }

  Instruction& instruction = emit(op, span, std::move(inputs), result_count + changed.in_order().size());
  for (Path& path : paths) instruction.blocks.push_back(std::move(path.block));
  Vars outputs = instruction.outputs;
  for (size_t i = 0; i < changed.in_order().size(); ++i) {
    const Symbol name = changed.in_order()[i];
    if (!find_variable(name)) add_variable(name, {});
    *find_variable(name) = {outputs[result_count + i], uncertain.contains(name)};
  }
  if (open.empty()) emit(Op::Unreachable, span);
  outputs.resize(result_count);
  return outputs;
}

Vars Lowering::branch(Var condition, Span span, const Part& if_true, const Part& if_false) {
  const Part parts[] = {if_true, if_false};
  return merge(Op::If, span, {condition}, parts);
}

void Lowering::loop(Op op, Span span, Var control, const Names& assigned, Loop frame,
                    const std::function<void(Var)>& body) {
  leave_unbound(assigned, span);
  Vars inputs{control};
  for (const Symbol& name : assigned.in_order()) {
    const Variable* variable = find_variable(scoped(name));
    if (!variable) continue;
    frame.carried.push_back(scoped(name));
    inputs.push_back(variable->var);
  }
  const Environment before = environment_;
  const std::vector<Symbol> carried = frame.carried;
  const Var item = op == Op::For ? function_.add_var() : control;
  Vars parameters = op == Op::For ? Vars{item} : Vars{};
  for (const Symbol& name : carried) find_variable(name)->var = parameters.emplace_back(function_.add_var());

  loops_.push_back(std::move(frame));
  Block block = build_block(
      [&] {
        body(item);
        if (reachable()) end_iteration(Op::Yield, span);
      },
      parameters);
  loops_.pop_back();

  environment_ = before;
  Instruction& instruction = emit(op, span, std::move(inputs), carried.size());
  instruction.blocks.push_back(std::move(block));
  for (size_t i = 0; i < carried.size(); ++i) find_variable(carried[i])->var = instruction.outputs[i];
}

void Lowering::end_iteration(Op op, Span span) {
  if (loops_.empty()) fail_at(syntax_->source, span, "syntax error: this is not inside a loop");
  const Loop frame = loops_.back();
  Vars values;
  if (op != Op::Break && frame.condition) values.push_back(lower(*frame.condition));
  for (const Symbol& name : frame.carried) values.push_back(find_variable(name)->var);
  emit(op, span, std::move(values));
}

void Lowering::leave_unless(Var condition, Op exit, Span span) {
  branch(condition, span, [] { return Vars(); }, [&] { return end_iteration(exit, span), Vars(); });
}

void Lowering::finish(Span span, std::optional<Var> result) {
  if (!result && named_results_.size() == 1) result = lower(named_results_[0]);
  if (!result && !named_results_.empty()) result = sequence(named_results_, "prim::TupleConstruct", span);
  emit(Op::Return, span, {result ? *result : constant({}, span)});
}

void Lowering::guard_bound_names() {
  Value guard = globals_.guard();
  if (guard.is_none()) return;
  std::vector<Instruction>& instructions = function_.body.instructions;
  instructions.insert(instructions.begin(), {.op = Op::GetGlobal,
                                             .outputs = {function_.add_var()},
                                             .site = function_.site,
                                             .name = Symbol(kBoundNames),
                                             .constant = std::move(guard)});
}

Function lower_function(const FunctionSyntax& syntax, Namespace& globals, Dialect dialect, bool is_method) {
  Function function = Lowering(syntax, globals, dialect).run();
  function.is_method = is_method;
  return function;
}

Function lower_expression(const Ref<const Source>& source, const Expr& expr, Namespace& globals, Dialect dialect) {
  const FunctionSyntax syntax{
      source, expr.span, Symbol("<expression>"), {}, {}, {}, {{Stmt::Kind::Return, expr.span, {expr}}}};
  return lower_function(syntax, globals, dialect);
}

}  // namespace rl
