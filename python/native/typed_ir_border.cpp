#include "typed_ir_border.h"

#include <span>

#include "export/prelude.h"
#include "export/script_types.h"

namespace rl {
namespace {

using typed::Expr;
using typed::Stmt;

nb::object literal_to_python(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::None: return nb::none();
    case Value::Kind::Bool: return nb::bool_(value.as_bool());
    case Value::Kind::Int: return nb::int_(value.as_int());
    case Value::Kind::Float: return nb::float_(value.as_float());
    default: return to_python_str(value.as_str());
  }
}

// The user's line, or "" for a statement that has none.
nb::str place_of(const Site* site) {
  return to_python_str(site && !site->source->text.empty() && !is_prelude(*site) ? site->excerpt() : "");
}

// A dtype is an int in the typed IR.
nb::list type_names(const std::vector<Type>& types) {
  nb::list names;
  for (const Type& type : types) {
    names.append(to_python_str(type.kind == Type::Kind::DType ? "int" : to_annotation(type)));
  }
  return names;
}

class NodeMaker {
 public:
  nb::list convert(const typed::Block* block) {
    nb::list statements;
    if (!block) return statements;
    for (const Stmt& statement : block->statements()) statements.append(convert(statement));
    return statements;
  }

 private:
  nb::object node(const char* name) const { return nodes_.attr(name); }

  nb::object convert(const Stmt& statement) {
    const nb::str place = place_of(statement.site.get());
    const nb::list values = convert(statement.values);
    const nb::list body = convert(statement.body.get());
    nb::list targets;
    for (const Expr& target : statement.targets) {
      ensure(target.kind == Expr::Kind::Variable, "a flat call assigns only to variables");
      targets.append(to_python_str(target.name));
    }
    switch (statement.kind) {
      case Stmt::Kind::Assign: return node("Assign")(place, targets, values);
      case Stmt::Kind::Evaluate: return node("Evaluate")(place, values[0]);
      case Stmt::Kind::Return: return node("Return")(place, values[0]);
      case Stmt::Kind::If: return node("If")(place, values[0], body, convert(statement.else_body.get()));
      case Stmt::Kind::For: return node("For")(place, targets[0], values, body);
      case Stmt::Kind::While: return node("While")(place, values[0], body);
      case Stmt::Kind::GradMode: return node("GradMode")(place, body);
      case Stmt::Kind::Break: return node("Break")(place);
      case Stmt::Kind::Unreachable: break;
    }
    return node("Unreachable")(place);
  }

  nb::list convert(std::span<const Expr> expressions) {
    nb::list converted;
    for (const Expr& expression : expressions) converted.append(convert(expression));
    return converted;
  }

  nb::object convert(const Expr& expression) {
    ensure(expression.kind != Expr::Kind::Attribute, "a flat call reads no attribute");
    const std::vector<Expr>& operands = expression.operands;
    switch (expression.kind) {
      case Expr::Kind::Variable: return node("Variable")(to_python_str(expression.name));
      case Expr::Kind::Literal: return node("Literal")(literal_to_python(expression.value));
      case Expr::Kind::Constant: return node("Constant")(expression.value.as_int());
      case Expr::Kind::Call: return convert_call(expression.name, operands);
      // With everything inlined, only the methods of tensors are left.
      case Expr::Kind::MethodCall: return convert_call("aten::" + expression.name, operands);
      case Expr::Kind::TupleItem:
      case Expr::Kind::ListItem: return node("Item")(convert(operands[0]), convert(operands[1]));
      case Expr::Kind::Tuple: return node("Tuple")(convert(operands));
      case Expr::Kind::List: return node("List")(convert(operands));
      case Expr::Kind::Dict: return convert_dict(operands);
      case Expr::Kind::Uninitialized: return node("Uninitialized")();
      case Expr::Kind::IsInstance:
      case Expr::Kind::IsAnyOf: return node("IsInstance")(convert(operands[0]), type_names(expression.types));
      // Annotations and casts only inform TorchScript's type checker.
      default: return convert(operands[0]);
    }
  }

  nb::object convert_call(const std::string& op, std::span<const Expr> arguments) {
    nb::list positional;
    const nb::dict keywords;
    for (const Expr& argument : arguments) {
      if (argument.keyword) {
        keywords[to_python_str(argument.keyword.text())] = convert(argument);
      } else {
        positional.append(convert(argument));
      }
    }
    return node("Call")(to_python_str(op), positional, keywords);
  }

  nb::object convert_dict(std::span<const Expr> operands) {
    nb::list keys;
    nb::list items;
    for (size_t i = 0; i < operands.size(); ++i) (i % 2 == 0 ? keys : items).append(convert(operands[i]));
    return node("Dict")(keys, items);
  }

  nb::module_ nodes_ = nb::module_::import_("rushlight._onnx.ir");
};

}  // namespace

nb::list to_python_ir(const typed::Block& body) { return NodeMaker().convert(&body); }

}  // namespace rl
