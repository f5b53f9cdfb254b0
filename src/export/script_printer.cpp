#include "export/script_printer.h"

#include <algorithm>
#include <span>

#include "export/script_types.h"
#include "runtime/protocol.h"

namespace rl {
namespace {

using typed::Expr;
using typed::Stmt;

// A comment with the user's line, which shows in errors because they quote the saved line. Characters that could end
// the comment are replaced in the file's name.
std::string origin_comment(const Site* site) {
  if (!site || site->source->library || site->source->name.starts_with("code/")) return "";
  std::string file = site->source->name.substr(site->source->name.find_last_of('/') + 1);
  const auto is_odd = [](char letter) { return letter <= ' ' || letter > '~' || letter == '#' || letter == '\\'; };
  std::ranges::replace_if(file, is_odd, '_');
  return format("  # line {} of {}", site->line(), file);
}

std::string operator_spelling(const std::string& op) {
  constexpr std::string_view kBuiltins[][2] = {
      {"aten::Int", "int"}, {"aten::Float", "float"}, {"aten::Bool", "bool"}, {"prim::Print", "print"}};
  for (const auto& [name, builtin] : kBuiltins) {
    if (op == name) return std::string(builtin);
  }
  const size_t colons = op.find("::");
  return (op.starts_with("aten::") ? "torch." : format("ops.{}.", op.substr(0, colons))) + op.substr(colons + 2);
}

class Printer {
 public:
  explicit Printer(TypeTable& types) : types_(types) {}

  std::string print(const typed::Method& method) {
    constexpr int kBodyDepth = 2;
    typed::check_nesting(method.body, kBodyDepth);
    text_ = format("  def {}{}", method.name, kSelfPlaceholder);
    for (const auto& [name, type, default_value] : method.parameters) {
      text_ += format(", {}: {}{}", name, types_.spell(type), default_value ? "=" + source_of(*default_value) : "");
    }
    text_ += format(") -> {}:\n", types_.spell(method.result));
    print(method.body, kBodyDepth);
    return std::move(text_);
  }

 private:
  void print(const typed::Block& block, int depth) {
    if (block.statements().empty()) print_line("pass", depth, nullptr);
    for (const Stmt& statement : block.statements()) {
      for (const std::string& line : lines_of(statement)) print_line(line, depth, statement.site.get());
      if (statement.body) print(*statement.body, depth + 1);
      if (statement.else_body && !statement.else_body->statements().empty()) {
        print_line("else:", depth, statement.site.get());
        print(*statement.else_body, depth + 1);
      }
    }
  }

  void print_line(std::string_view line, int depth, const Site* site) {
    text_.append(2 * depth, ' ').append(line).append(origin_comment(site)).append("\n");
  }

  // Up to where its body begins.
  std::vector<std::string> lines_of(const Stmt& statement) {
    const std::string targets = source_of(statement.targets);
    const std::string values = source_of(statement.values);
    switch (statement.kind) {
      case Stmt::Kind::Assign: return {targets + " = " + values};
      case Stmt::Kind::Evaluate: return {values};
      case Stmt::Kind::Return: return {"return " + values};
      case Stmt::Kind::If: return {format("if {}:", values)};
      case Stmt::Kind::For: return {format("for {} in range({}):", targets, values)};
      case Stmt::Kind::While: return {format("while {}:", values)};
      case Stmt::Kind::GradMode:
        return {format("{0} = {1}.__new__({1})", targets, types_.grad_switch()),
                format("{}.enabled = {}", targets, values), format("with {}:", targets)};
      case Stmt::Kind::Break: return {"break"};
      case Stmt::Kind::Unreachable: break;
    }
    return {"assert False"};
  }

  std::string source_of(std::span<const Expr> expressions) {
    std::vector<std::string> parts;
    for (const Expr& part : expressions) {
      parts.push_back(part.keyword ? format("{}={}", part.keyword, source_of(part)) : source_of(part));
    }
    return join(parts);
  }

  std::string source_of(const Expr& expression) {
    const std::span<const Expr> operands = expression.operands;
    const std::string& name = expression.name;
    std::vector<std::string> spelled;
    for (const Type& type : expression.types) spelled.push_back(types_.spell(type));
    const std::string types = join(spelled);
    switch (expression.kind) {
      case Expr::Kind::Variable: return name;
      case Expr::Kind::Literal:
        return expression.value.is_str() ? *literal_of(expression.value) : repr(expression.value);
      case Expr::Kind::Constant: return format("CONSTANTS.c{}", expression.value.as_int());
      case Expr::Kind::Call: return format("{}({})", operator_spelling(name), source_of(operands));
      case Expr::Kind::MethodCall:
        return format("({}).{}({})", source_of(operands[0]), name, source_of(operands.subspan(1)));
      case Expr::Kind::Attribute:
        if (is_identifier(name)) return format("{}.{}", source_of(operands), name);
        return format("getattr({}, {})", source_of(operands), literal_of(name).value_or("None"));
      case Expr::Kind::TupleItem: return format("({})[{}]", source_of(operands[0]), source_of(operands[1]));
      case Expr::Kind::ListItem: return format("{}[{}]", source_of(operands[0]), source_of(operands[1]));
      case Expr::Kind::Tuple:
        return format("{}({}{})", types, source_of(operands), types.empty() && operands.size() == 1 ? "," : "");
      case Expr::Kind::List: return format("[{}]", source_of(operands));
      case Expr::Kind::Dict: return dict_source(operands);
      case Expr::Kind::Annotate: return format("annotate({}, {})", types, source_of(operands));
      case Expr::Kind::Cast: return format("unchecked_cast({}, {})", types, source_of(operands));
      case Expr::Kind::Uninitialized: return format("uninitialized({})", types);
      case Expr::Kind::IsInstance: return format("isinstance({}, {})", source_of(operands), types);
      case Expr::Kind::IsAnyOf: break;
    }
    return format("isinstance({}, ({},))", source_of(operands), types);
  }

  std::string dict_source(std::span<const Expr> operands) {
    std::vector<std::string> entries;
    for (size_t i = 0; i < operands.size(); i += 2) {
      entries.push_back(format("{}: {}", source_of(operands[i]), source_of(operands[i + 1])));
    }
    return format("{{{}}}", join(entries));
  }

  TypeTable& types_;
  std::string text_;
};

}  // namespace

std::string print_method(const typed::Method& method, TypeTable& types) { return Printer(types).print(method); }

}  // namespace rl
