#include "ir/function.h"
#include "runtime/operator.h"
#include "runtime/protocol.h"

namespace rl {
namespace {

std::string constant_attribute(const Value& value) {
  if (value.is_none()) return "";
  if (value.is_tensor()) return "[value=<Tensor>]";
  if (value.is_str()) return format("[value=\"{}\"]", repr(value).substr(1, repr(value).size() - 2));
  if (const auto* callable = value.object_as<Callable>()) return format("[name=\"{}\"]", callable->name());
  return format("[value={}]", repr(value));
}

class Printer {
 public:
  Printer(const Function& function, std::string& text, int depth)
      : function_(function), text_(text), depth_(depth), numbers_(function.types.size(), -1) {}

  void print() {
    line(format("graph({}):", join(declare(function_.body.parameters), ",\n" + std::string(2 * depth_ + 6, ' '))));
    print(function_.body);
  }

 private:
  void line(const std::string& code) { text_ += std::string(2 * depth_, ' ') + code + "\n"; }

  std::vector<std::string> declare(const Vars& vars) {
    std::vector<std::string> declarations;
    for (const Var var : vars) {
      declarations.push_back(format("%{} : {}", numbers_[var] = next_++, function_.types[var]));
    }
    return declarations;
  }

  // A method call prints as its operator (x.relu() as aten::relu), unless the receiver is known to be an object.
  bool calls_operator(const Instruction& call) const {
    const Var receiver = call.inputs[0];
    const bool is_self =
        function_.is_method && !function_.body.parameters.empty() && receiver == function_.body.parameters[0];
    return call.target->exists() && !is_self && function_.types[receiver].kind != Type::Kind::Class;
  }

  std::string head(const Instruction& instruction) const {
    const auto named = [&](const char* kind) { return format("prim::{}[name=\"{}\"]", kind, instruction.name); };
    switch (instruction.op) {
      case Op::Constant:
        return instruction.constant.kind() == Value::Kind::Unbound
                   ? "prim::Uninitialized"
                   : "prim::Constant" + constant_attribute(instruction.constant);
      case Op::Operator: return instruction.target->name().text();
      case Op::GetAttr: return named("GetAttr");
      case Op::SetAttr: return named("SetAttr");
      case Op::GetGlobal: return named("GetGlobal");
      case Op::CallFunction: return "prim::CallFunction";
      case Op::CallMethod: return calls_operator(instruction) ? instruction.target->name().text() : named("CallMethod");
      case Op::Unpack:
        return instruction.constant.is_none() ? "prim::TupleUnpack"
                                              : format("prim::TupleUnpack[starred={}]", instruction.constant.as_int());
      case Op::Closure: return "prim::Closure";
      case Op::If: return "prim::If";
      case Op::For: return "prim::Loop[kind=\"for\"]";
      case Op::While: return "prim::Loop[kind=\"while\"]";
      case Op::Try: return "prim::Try";
      case Op::Finally: return "prim::Finally";
      case Op::Yield: return "-> ";
      case Op::Continue: return "continue ";
      case Op::Break: return "break ";
      case Op::Return: return "return ";
      case Op::Raise: return "raise ";
      default: return "unreachable ";
    }
  }

  void print(const Block& block) {
    ++depth_;
    for (const Instruction& instruction : block.instructions) {
      std::vector<std::string> inputs;
      for (const Var input : instruction.inputs) inputs.push_back(format("%{}", numbers_[input]));
      for (size_t k = 0; k < instruction.keywords.size(); ++k) {
        inputs[inputs.size() - instruction.keywords.size() + k].insert(0, instruction.keywords[k].text() + "=");
      }
      const std::string results = is_terminator(instruction.op) ? "" : join(declare(instruction.outputs)) + " = ";
      const std::string scope = instruction.scope ? format(", scope: {}", instruction.scope) : "";
      line(format("{}{}({}){}", results, head(instruction), join(inputs), scope));
      ++depth_;
      if (instruction.function) Printer(*instruction.function, text_, depth_).print();
      for (size_t i = 0; i < instruction.blocks.size(); ++i) {
        line(format("block{}({}):", i, join(declare(instruction.blocks[i].parameters))));
        print(instruction.blocks[i]);
      }
      --depth_;
    }
    --depth_;
  }

  const Function& function_;
  std::string& text_;
  int depth_;
  std::vector<int> numbers_;
  int next_ = 0;
};

}  // namespace

std::string to_text(const Function& function) {
  std::string text;
  Printer(function, text, 0).print();
  return text;
}

}  // namespace rl
