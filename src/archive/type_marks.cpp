#include "archive/type_marks.h"

#include <unordered_set>

#include "runtime/operator.h"
#include "runtime/type_test.h"

namespace rl {
namespace {

using Kind = Type::Kind;

bool is_container(const Type& type) { return type.kind == Kind::List || type.kind == Kind::Dict; }

// An operator that only passes a container on is left out, since that has its type already.
bool may_make_container(const Operator& op) {
  const Symbol name = op.name();
  if (name == "aten::add" || name == "aten::slice") return true;
  return std::ranges::any_of(op.schemas(), [](std::string_view schema) {
    const std::string_view result = schema.substr(schema.rfind("->"));
    return result.ends_with("[]") || result.ends_with("...)") || result.ends_with("dict");
  });
}

class Marker {
 public:
  Marker(Function& function, TypeUse use) : function_(function), use_(use) {
    for_each_instruction(function.body, [&](const Instruction& instruction) {
      if (instruction.op != Op::Operator || instruction.inputs.empty()) return;
      const Symbol name = instruction.target->name();
      const bool shows_type = name == "aten::tensor" || name == "aten::as_tensor" ||
                              (name == "aten::sum" && instruction.inputs.size() == 1);
      if (shows_type) shown_.insert(instruction.inputs[0]);
    });
  }

  void mark(Block& block) {
    std::vector<Instruction> marked;
    marked.reserve(block.instructions.size());
    if (use_ == TypeUse::Tests && &block == &function_.body) {
      for (size_t i = 0; i < function_.parameters.size(); ++i) {
        const Type& type = function_.parameters[i].type;
        if (type.items.empty()) continue;
        add(marked, "prim::MarkDeclared", block.parameters[i], make_ref<TypeTest>(type), {}, function_.site);
      }
    }
    for (Instruction& instruction : block.instructions) {
      for (Block& inner : instruction.blocks) mark(inner);
      if (instruction.op == Op::Closure) {
        auto inner = std::make_shared<Function>(*instruction.function);
        mark_container_types(*inner, use_);
        instruction.function = std::move(inner);
      }
      std::vector<Instruction> marks = marks_for(instruction);
      marked.push_back(std::move(instruction));
      std::ranges::move(marks, std::back_inserter(marked));
    }
    block.instructions = std::move(marked);
  }

 private:
  std::vector<Instruction> marks_for(const Instruction& made) {
    std::vector<Instruction> marks;
    const auto* stated = made.op == Op::Constant ? nullptr : made.constant.object_as<TypeTest>();
    const bool is_needed = use_ == TypeUse::Tests || (made.outputs.size() == 1 && shown_.contains(made.outputs[0]));
    if (stated && is_container(stated->tested)) {
      const Type& item = stated->tested.items.back();
      const bool is_summed = item.kind == Kind::Float || item.name == "complex";
      if (use_ == TypeUse::Tests || (stated->tested.kind == Kind::List && (use_ == TypeUse::Tensors || is_summed))) {
        add(marks, "prim::MarkDeclared", made.outputs[0], made.constant, {}, made.site);
      }
    } else if (is_needed && made.op == Op::GetAttr) {
      add(marks, "prim::MarkAttribute", made.outputs[0], made.name.text(), made.inputs, made.site);
    } else if (is_needed && made.op == Op::Operator && may_make_container(*made.target)) {
      add(marks, "prim::MarkResult", made.outputs[0], made.target->name().text(), made.inputs, made.site);
    }
    return marks;
  }

  void add(std::vector<Instruction>& list, std::string_view op, Var value, Value detail, const Vars& more,
           const Ref<const Site>& site) {
    Vars inputs{value, function_.add_var()};
    list.push_back({.op = Op::Constant, .outputs = {inputs[1]}, .site = site, .constant = std::move(detail)});
    inputs.insert(inputs.end(), more.begin(), more.end());
    list.push_back({.op = Op::Operator,
                    .inputs = std::move(inputs),
                    .outputs = {function_.add_var()},
                    .site = site,
                    .target = &find_operator(op)});
  }

  Function& function_;
  TypeUse use_;
  std::unordered_set<Var> shown_;  // the operands that may show their type
};

}  // namespace

TypeUse type_use_of(std::string_view source) {
  for (size_t at = 0; (at = source.find("isinstance(", at)) != std::string_view::npos;) {
    const std::string_view rest = source.substr(at, source.find('\n', at) - at);
    if (rest.find("List[") != std::string_view::npos || rest.find("Dict[") != std::string_view::npos) {
      return TypeUse::Tests;
    }
    at += rest.size();
  }
  const bool makes_tensors = source.find("torch.tensor(") != std::string_view::npos ||
                             source.find("torch.as_tensor(") != std::string_view::npos;
  return makes_tensors ? TypeUse::Tensors : TypeUse::Sums;
}

void mark_container_types(Function& function, TypeUse use) { Marker(function, use).mark(function.body); }

}  // namespace rl
