#include "runtime/exceptions.h"
#include "runtime/protocol.h"
#include "script/lowering.h"

namespace rl {

void Lowering::lower(const Suite& suite) {
  guard_stack();
  for (const Stmt& statement : suite) {
    if (reachable()) lower(statement);
  }
}

void Lowering::lower(const Stmt& statement) {
  using Kind = Stmt::Kind;
  const std::vector<Expr>& parts = statement.parts;
  const Span span = statement.span;
  switch (statement.kind) {
    case Kind::Expression:
      if (parts[0].kind != Expr::Kind::Literal) lower(parts[0]);
      break;
    case Kind::Assign: {
      const Var value = lower(parts[0]);
      for (const Expr& target : std::span(parts).subspan(1)) assign(target, value);
      break;
    }
    case Kind::Annotated:
      if (parts[0]) assign(parts[1], state_type(lower(parts[0]), parts[2]));
      break;
    case Kind::Augmented: augmented_assign(statement); break;
    case Kind::Return:
      finish(span, parts[0] ? std::optional(state_type(lower(parts[0]), syntax_->returns)) : std::nullopt);
      break;
    case Kind::Raise:
      if (!parts[0] && handled_exceptions_.empty()) {
        unsupported("a bare raise outside an except block is not supported", span);
      } else {
        emit(Op::Raise, span, {parts[0] ? lower(parts[0]) : handled_exceptions_.back()});
      }
      break;
    case Kind::Assert:
      if (!globals_.keeps_asserts()) break;
      branch(
          lower(parts[0]), span, [] { return Vars(); },
          [&] {
            Vars call{constant(exception_type("AssertionError"), span)};
            if (parts[1]) call.push_back(lower(parts[1]));
            emit(Op::Raise, span, Vars(emit(Op::CallFunction, span, call).outputs));
            return Vars();
          });
      break;
    case Kind::Delete:
      for (const Expr& target : parts) remove(target);
      break;
    case Kind::Break:
      if (!loops_.empty() && loops_.back().finished) write(loops_.back().finished, constant(false, span), span);
      end_iteration(Op::Break, span);
      break;
    case Kind::Continue: end_iteration(Op::Continue, span); break;
    case Kind::If: if_statement(statement); break;
    case Kind::While:
    case Kind::For: loop_statement(statement); break;
    case Kind::With: with_statement(statement); break;
    case Kind::Try: try_statement(statement); break;
    case Kind::Def: {
      Vars decorators;
      for (const Expr& decorator : statement.function->decorators) decorators.push_back(lower(decorator));
      Var function = closure(*statement.function);
      for (size_t i = decorators.size(); i-- > 0;) {
        function = emit(Op::CallFunction, span, {decorators[i], function}).outputs[0];
      }
      write(statement.name, function, span);
      break;
    }
    case Kind::Import:
      for (const Expr& name : parts) import(name);
      break;
    case Kind::TypeAlias: imports_[statement.name] = Meaning::package(nullptr); break;
    case Kind::Class:
    case Kind::Unsupported: {
      const char* what = statement.kind == Kind::Class ? "a class" : statement.name.text().c_str();
      unsupported(format("{} inside a compiled function is not supported", what), span);
      Names names;
      add_bound_names(statement, names);
      leave_unbound(names, span);
      if (statement.kind == Kind::Unsupported) emit(Op::Unreachable, span);
      break;
    }
    default: break;
  }
}

void Lowering::assign(const Expr& target, Var value) {
  const Span span = target.span;
  if (target.kind == Expr::Kind::Name) {
    write(target.name, value, span);
  } else if (target.kind == Expr::Kind::Attribute) {
    const Var object = lower(target.parts[0]);
    emit(Op::SetAttr, span, {object, value}, 0).name = attribute_name(target);
  } else if (target.kind == Expr::Kind::Subscript) {
    apply("aten::_set_item", {lower(target.parts[0]), lower(target.parts[1]), value}, span);
  } else if (target.kind == Expr::Kind::Tuple || target.kind == Expr::Kind::List) {
    const auto starred = std::ranges::find(target.parts, Expr::Kind::Starred, &Expr::kind);
    name_items(target, value);
    Instruction& unpack = emit(Op::Unpack, span, {value}, target.parts.size());
    if (starred != target.parts.end()) unpack.constant = starred - target.parts.begin();
    const Vars items = unpack.outputs;
    for (size_t i = 0; i < items.size(); ++i) {
      assign(target.parts[i].kind == Expr::Kind::Starred ? target.parts[i].parts[0] : target.parts[i], items[i]);
    }
  } else {
    fail_at(syntax_->source, span, "syntax error: cannot assign to this");
  }
}

// An Unpack cannot record variables (ir/lifetimes.h). So mark the instructions that computed the items, or failing that
// the one that computed the whole.
void Lowering::name_items(const Expr& target, Var value) {
  const Instruction* last = block_->instructions.empty() ? nullptr : &block_->instructions.back();
  const bool is_display = last && last->outputs == Vars{value} && last->op == Op::Operator &&
                          last->target->name() == "prim::TupleConstruct" && last->inputs.size() == target.parts.size();
  for (size_t i = 0; i < target.parts.size(); ++i) {
    if (target.parts[i].kind == Expr::Kind::Name) {
      name_value(is_display ? last->inputs[i] : value, scoped(target.parts[i].name));
    }
  }
}

void Lowering::augmented_assign(const Stmt& statement) {
  const Expr& target = statement.parts[0];
  const Span span = statement.span;
  const auto updated = [&](Var current) {
    return operate(statement.name.text(), current, lower(statement.parts[1]), span, true);
  };
  if (target.kind == Expr::Kind::Name) {
    write(target.name, updated(lower(target)), span);
    return;
  }
  const Var object = lower(target.parts[0]);
  if (target.kind == Expr::Kind::Attribute) {
    const Var value = updated(get_attribute(object, target));
    emit(Op::SetAttr, span, {object, value}, 0).name = attribute_name(target);
  } else {
    const Var index = lower(target.parts[1]);
    apply("aten::_set_item", {object, index, updated(apply("aten::__getitem__", {object, index}, target.span))}, span);
  }
}

// An import of what is loaded already is resolved at compile time. Any other is a call, which gives a variable.
void Lowering::import(const Expr& name) {
  const auto find = [&](const std::string& path) {
    size_t dot = path.find('.');
    Meaning meaning = dot == 0 ? Meaning() : globals_.import(Symbol(path.substr(0, dot)));
    while (dot != std::string::npos) {
      const size_t begin = dot + 1;
      dot = path.find('.', begin);
      meaning = meaning.members ? meaning.members->resolve(Symbol(path.substr(begin, dot - begin))) : Meaning();
    }
    return meaning;
  };
  const std::string& path = (name.parts.empty() ? name : name.parts[0]).value.as_str();
  const Meaning meaning = find(name.value.as_str());
  const auto known = imports_.find(name.name);
  const bool conflicts = known == imports_.end()
                             ? find_variable(name.name) && !find_variable(name.name)->may_be_unbound
                             : known->second.op != meaning.op || !known->second.value.is(meaning.value);
  const bool is_variable = meaning.kind == Meaning::Kind::Undefined || conflicts || late_imports_.contains(name.name);
  if (!is_variable) imports_[name.name] = meaning;
  if (!is_variable && (name.parts.empty() || find(path).kind != Meaning::Kind::Undefined)) return;

  const Value importer = globals_.importer(name.name);
  if (importer.is_none()) {
    if (!is_variable) return;
    return write(name.name, unsupported(format("cannot import {} here", path), name.span), name.span);
  }
  const size_t last_dot = name.parts.empty() ? path.rfind('.') : std::string::npos;
  Vars call;
  for (const Value& part : importer.items()) call.push_back(constant(part, name.span));
  call.push_back(constant(path.substr(0, last_dot), name.span));
  call.push_back(constant(last_dot == std::string::npos ? std::string() : path.substr(last_dot + 1), name.span));
  const Var imported = emit(Op::CallFunction, name.span, std::move(call)).outputs[0];
  if (!is_variable) return;
  late_imports_.add(name.name);
  write(name.name, imported, name.span);
}

void Lowering::remove(const Expr& target) {
  if (target.kind == Expr::Kind::Name) {
    lower(target);
    write(target.name, constant(Value::unbound(), target.span), target.span);
  } else if (target.kind == Expr::Kind::Subscript) {
    apply("aten::Delete", {lower(target.parts[0]), lower(target.parts[1])}, target.span);
  } else if (target.kind == Expr::Kind::Attribute) {
    apply("prim::delattr", {lower(target.parts[0]), constant(attribute_name(target).text(), target.span)}, target.span);
  } else {
    for (const Expr& part : target.parts) remove(part);
  }
}

void Lowering::if_statement(const Stmt& statement) {
  const Var condition = lower(statement.parts[0]);
  // Skip a branch that cannot run. Libraries put code that cannot be compiled behind tests like is_scripting().
  const std::optional<bool> known = statement.parts[0].kind == Expr::Kind::Name ? std::nullopt : known_truth(condition);
  if (known) {
    Names skipped;
    add_bound_names(statement.suites[*known ? 1 : 0], skipped);
    leave_unbound(skipped, statement.span);
    lower(statement.suites[*known ? 0 : 1]);
    return;
  }
  const auto part = [&](size_t index) { return [&, index] { return lower(statement.suites[index]), Vars(); }; };
  branch(condition, statement.parts[0].span, part(0), part(1));
}

void Lowering::loop_statement(const Stmt& statement) {
  const bool counted = statement.kind == Stmt::Kind::For;
  const Expr& control = statement.parts.back();
  // A `continue` normally evaluates the condition, which would be wrong inside a `try` or a `with`. So a loop that has
  // one becomes `while True`, with the test at the top of its body.
  const bool tests_inside = !counted && contains_statement(statement.suites[0], Stmt::Kind::Continue);
  const Expr always{.kind = Expr::Kind::Literal, .span = control.span, .value = true};
  const Var first = lower(tests_inside ? always : control);
  Names assigned;
  if (counted) {
    add_target_names(statement.parts[0], assigned);
  } else {
    add_bound_names(control, assigned);
  }
  add_bound_names(statement.suites[0], assigned);
  Loop frame{{}, counted ? nullptr : tests_inside ? &always : &control, {}};
  if (!statement.suites[1].empty()) {
    frame.finished = Symbol(format(".{}", ++hidden_names_));
    write(frame.finished, constant(true, statement.span), statement.span);
    assigned.add(frame.finished);
  }
  loop(counted ? Op::For : Op::While, control.span, first, assigned, frame, [&](Var item) {
    if (counted) assign(statement.parts[0], item);
    if (tests_inside) leave_unless(lower(control), Op::Break, control.span);
    lower(statement.suites[0]);
  });
  if (frame.finished) {
    branch(
        read(frame.finished, statement.span), statement.span, [&] { return lower(statement.suites[1]), Vars(); },
        [] { return Vars(); });
  }
}

// Lowers try/finally. Any variable that the cleanup assigns, or reads after the body assigns it, must be in a cell.
void Lowering::protect(Span span, const std::function<void()>& body, const std::function<void(Var)>& cleanup) {
  const Var exception = function_.add_var();
  const Environment before = environment_;
  Block last = build_block(
      [&] {
        cleanup(exception);
        if (reachable()) emit(Op::Yield, span);
      },
      {exception});
  environment_ = before;
  const size_t place = block_->instructions.size();
  const Part part = [&] { return body(), Vars(); };
  merge(Op::Finally, span, {}, {&part, 1});
  block_->instructions[place].blocks.push_back(std::move(last));
}

void Lowering::with_statement(const Stmt& statement) {
  const Span span = statement.span;
  const Var manager = lower(statement.parts[0]);
  const Var entered = apply("prim::Enter", {manager}, span);
  const auto body = [&] {
    if (statement.parts[1]) assign(statement.parts[1], entered);
    lower(statement.suites[0]);
  };
  protect(span, body, [&](Var exception) { apply("prim::Exit", {manager, exception}, span); });
}

void Lowering::try_statement(const Stmt& statement) {
  const Span span = statement.span;
  const auto attempt = [&] {
    if (statement.suites[1].empty()) {
      lower(statement.suites[0]);
      return;
    }
    const Var exception = function_.add_var();
    const auto outcome = [&](bool succeeded) { return reachable() ? Vars{constant(succeeded, span)} : Vars(); };
    const Part parts[] = {[&] { return lower(statement.suites[0]), outcome(true); },
                          [&] { return handle(statement.suites[1], exception, span), outcome(false); }};
    const size_t place = block_->instructions.size();
    const Vars succeeded = merge(Op::Try, span, {}, parts);
    block_->instructions[place].blocks[1].parameters = {exception};
    if (reachable() && !statement.suites[2].empty()) {
      branch(succeeded[0], span, [&] { return lower(statement.suites[2]), Vars(); }, [] { return Vars(); });
    }
  };
  if (statement.suites[3].empty()) {
    attempt();
  } else {
    protect(span, attempt, [&](Var /*exception*/) { lower(statement.suites[3]); });
  }
}

void Lowering::handle(std::span<const Stmt> handlers, Var exception, Span span) {
  if (handlers.empty()) {
    emit(Op::Raise, span, {exception});
    return;
  }
  const Stmt& handler = handlers[0];
  const Part caught = [&] {
    if (handler.name) write(handler.name, exception, handler.span);
    handled_exceptions_.push_back(exception);
    lower(handler.suites[0]);
    handled_exceptions_.pop_back();
    return Vars();
  };
  if (!handler.parts[0]) {
    caught();
    return;
  }
  const Var matches = apply("prim::isinstance", {exception, lower(handler.parts[0])}, handler.span);
  branch(matches, handler.span, caught, [&] { return handle(handlers.subspan(1), exception, span), Vars(); });
}

}  // namespace rl
