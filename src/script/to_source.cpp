#include <cmath>
#include <unordered_set>

#include "runtime/protocol.h"
#include "script/lower.h"

namespace rl {
namespace {

constexpr std::string_view kBuiltinSpellings[][2] = {
    {"aten::len", "len"}, {"aten::Int", "int"},   {"aten::Float", "float"}, {"aten::Bool", "bool"},
    {"aten::str", "str"}, {"aten::list", "list"}, {"aten::dict", "dict"},   {"aten::Tensor", "Tensor"},
};

std::string spelling_of(const std::string& op) {
  for (const auto& [name, builtin] : kBuiltinSpellings) {
    if (name == op) return std::string(builtin);
  }
  const size_t colons = op.find("::");
  if (colons == std::string::npos) return op;
  const std::string package = op.substr(0, colons);
  std::string member = op.substr(colons + 2);
  if (package == "prim" && builtin_operator(member)) return member;
  return (package == "aten" ? "torch" : package == "math" ? package : "ops." + package) + "." + member;
}

std::string tuple_of(const std::vector<std::string>& items) {
  return "(" + join(items) + (items.size() == 1 ? ",)" : ")");
}

std::string literal(const Value& value) {
  if (value.kind() == Value::Kind::Unbound) return "ops.prim.Unbound()";
  if (value.kind() == Value::Kind::Ellipsis) return "...";
  if (value.kind() == Value::Kind::Device) return format("torch.device('{}')", value.as_device());
  if (value.is_float() && !std::isfinite(value.as_float())) return format("float('{}')", repr(value));
  if (value.is_number() && std::signbit(value.as_float())) return "(" + repr(value) + ")";
  if (const auto* callable = value.object_as<Callable>()) return spelling_of(callable->name());
  if (value.is_tensor()) return "<tensor>";
  if (!value.is_tuple()) return repr(value);
  std::vector<std::string> items;
  for (const Value& item : value.items()) items.push_back(literal(item));
  return tuple_of(items);
}

// Each value gets a variable of its own, and yields become assignments.
class SourceWriter {
 public:
  SourceWriter(const Function& function, std::string& text, int& counter, int depth)
      : function_(function), text_(text), counter_(counter), depth_(depth), names_(function.types.size()) {
    for_each_instruction(function.body, [&](const Instruction& instruction) {
      used_.insert(instruction.inputs.begin(), instruction.inputs.end());
    });
  }

  void write(const std::string& name, std::span<const std::string> cells, std::span<const std::string> defaults) {
    std::vector<std::string> parameters;
    bool keyword_only = false;
    for (size_t i = 0; i < function_.parameters.size(); ++i) {
      const Parameter& parameter = function_.parameters[i];
      names_[function_.body.parameters[i]] = parameter.name.text();
      if (parameter.kind == Parameter::Kind::KeywordOnly && !keyword_only) parameters.emplace_back("*");
      keyword_only = parameter.kind >= Parameter::Kind::Rest;
      const char* stars = parameter.kind == Parameter::Kind::Rest       ? "*"
                          : parameter.kind == Parameter::Kind::Keywords ? "**"
                                                                        : "";
      parameters.push_back(stars + parameter.name.text());
      if (parameter.type.kind != Type::Kind::Any) parameters.back() += ": " + to_annotation(parameter.type);
      if (parameter.has_default && !defaults.empty()) {
        parameters.back() += "=" + defaults[0];
        defaults = defaults.subspan(1);
      }
    }
    for (size_t i = 0; i < cells.size(); ++i) {
      names_[function_.body.parameters[function_.parameters.size() + i]] = cells[i];
    }
    const std::string result = function_.result.kind == Type::Kind::Any ? "" : " -> " + to_annotation(function_.result);
    suite(format("def {}({}){}:", name, join(parameters), result), function_.body, {});
  }

 private:
  using Names = std::vector<std::string>;

  void line(const std::string& code) { text_ += std::string(2 * depth_, ' ') + code + "\n"; }

  std::string fresh_name() {
    const auto taken = [&](const std::string& name) {
      return std::ranges::any_of(function_.parameters,
                                 [&](const Parameter& parameter) { return parameter.name == name; });
    };
    std::string name;
    while (name.empty() || taken(name)) name = format("_{}", counter_++);
    return name;
  }

  Names names_of(std::span<const Var> vars) {
    Names names;
    for (const Var var : vars) names.push_back(names_[var].empty() ? names_[var] = fresh_name() : names_[var]);
    return names;
  }

  void assign(const Names& targets, const Names& values) {
    if (!targets.empty() && targets != values) line(join(targets) + " = " + join(values));
  }

  void suite(const std::string& header, const Block& block, const Names& results) {
    line(header);
    ++depth_;
    const size_t before = text_.size();
    for (const Instruction& instruction : block.instructions) statement(instruction, results);
    if (text_.size() == before) line("pass");
    --depth_;
  }

  void statement(const Instruction& instruction, const Names& results) {
    if (instruction.op == Op::Constant || instruction.op == Op::GetGlobal) {
      names_[instruction.outputs[0]] =
          instruction.op == Op::Constant ? literal(instruction.constant) : instruction.name.text();
      return;
    }
    const Names inputs = names_of(instruction.inputs);
    switch (instruction.op) {
      case Op::SetAttr: line(format("{}.{} = {}", inputs[0], instruction.name, inputs[1])); break;
      case Op::Unpack: {
        Names targets = names_of(instruction.outputs);
        if (instruction.constant.is_int()) targets[instruction.constant.as_int()].insert(0, "*");
        line(tuple_of(targets) + " = " + inputs[0]);
        break;
      }
      case Op::Closure: {
        const std::span<const std::string> all = inputs;
        const size_t cells = instruction.function->capture_count;
        SourceWriter(*instruction.function, text_, counter_, depth_)
            .write(names_of(instruction.outputs)[0], all.first(cells), all.subspan(cells));
        break;
      }
      case Op::If:
        suite("if " + inputs[0] + ":", instruction.blocks[0], names_of(instruction.outputs));
        suite("else:", instruction.blocks[1], names_of(instruction.outputs));
        break;
      case Op::For:
      case Op::While: loop(instruction, inputs); break;
      case Op::Try:
        suite("try:", instruction.blocks[0], names_of(instruction.outputs));
        suite(format("except BaseException as {}:", names_of(instruction.blocks[1].parameters)[0]),
              instruction.blocks[1], names_of(instruction.outputs));
        break;
      case Op::Finally: {
        const std::string exception = names_of(instruction.blocks[1].parameters)[0];
        const std::string caught = fresh_name();
        assign({exception}, {"None"});
        suite("try:", instruction.blocks[0], names_of(instruction.outputs));
        for (const std::string& code : {format("except BaseException as {}:", caught),
                                        format("  {} = {}", exception, caught), std::string("  raise")}) {
          line(code);
        }
        suite("finally:", instruction.blocks[1], {});
        break;
      }
      case Op::Yield: assign(results, inputs); break;
      case Op::Continue:
      case Op::Break:
        assign({loop_variables_.back().end() - static_cast<ptrdiff_t>(inputs.size()), loop_variables_.back().end()},
               inputs);
        line(instruction.op == Op::Break ? "break" : "continue");
        break;
      case Op::Return: line("return " + inputs[0]); break;
      case Op::Raise: line("raise " + inputs[0]); break;
      case Op::Unreachable: break;
      default: {
        const std::string value = expression(instruction, inputs);
        line(used_.contains(instruction.outputs[0]) ? names_of(instruction.outputs)[0] + " = " + value : value);
      }
    }
  }

  void loop(const Instruction& instruction, const Names& inputs) {
    const Block& body = instruction.blocks[0];
    const bool counted = instruction.op == Op::For;
    Names variables = names_of(instruction.outputs);
    for (size_t i = 0; i < variables.size(); ++i) names_[body.parameters[i + counted]] = variables[i];
    if (!counted) variables.insert(variables.begin(), fresh_name());
    assign(variables, {inputs.begin() + counted, inputs.end()});
    loop_variables_.push_back(variables);
    suite(
        counted ? format("for {} in {}:", names_of(body.parameters)[0], inputs[0]) : format("while {}:", variables[0]),
        body, variables);
    loop_variables_.pop_back();
  }

  static std::string expression(const Instruction& instruction, Names inputs) {
    if (instruction.op == Op::GetAttr) return format("{}.{}", inputs[0], instruction.name);
    for (size_t k = 0; k < instruction.keywords.size(); ++k) {
      inputs[inputs.size() - instruction.keywords.size() + k].insert(0, instruction.keywords[k].text() + "=");
    }
    if (instruction.op != Op::Operator) {
      const std::string callee =
          instruction.op == Op::CallMethod ? format("({}).{}", inputs[0], instruction.name) : inputs[0];
      return format("{}({})", callee, join({inputs.begin() + 1, inputs.end()}));
    }
    const std::string& name = instruction.target->name().text();
    if (name == "prim::TupleConstruct") return tuple_of(inputs);
    if (name == "prim::ListConstruct") return "[" + join(inputs) + "]";
    if (name == "aten::__getitem__" && inputs.size() == 2) return format("{}[{}]", inputs[0], inputs[1]);
    return format("{}({})", spelling_of(name), join(inputs));
  }

  const Function& function_;
  std::string& text_;
  int& counter_;
  int depth_;
  Names names_;
  std::unordered_set<Var> used_;
  std::vector<Names> loop_variables_;
};

}  // namespace

std::string to_source(const Function& function, std::span<const Value> defaults) {
  std::string text;
  int counter = 0;
  std::vector<std::string> literals;
  for (const Value& value : defaults) literals.push_back(literal(value));
  SourceWriter(function, text, counter, 0)
      .write(function.name == "<lambda>" ? "_lambda" : function.name.text(), {}, literals);
  return text;
}

}  // namespace rl
