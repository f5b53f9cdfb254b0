#include "archive/devices.h"

#include <unordered_set>

#include "runtime/operator.h"
#include "runtime/protocol.h"

namespace rl {
namespace {

bool calls(const Instruction& instruction, std::string_view op) {
  return instruction.op == Op::Operator && instruction.target->name() == op;
}

class AutocastEntry final : public Callable {
 public:
  std::string name() const override { return "__enter__"; }
  Value call(Arguments arguments) override {
    if (arguments.values.empty()) fail_as(kTypeError, "__enter__() needs an object to enter");
    Object& manager = arguments.values[0].as_object();
    if (truth(attribute_or_none(manager, Symbol("_enabled"))) &&
        equal(attribute_or_none(manager, Symbol("device")), "cpu")) {
      fail_as(kUnsupported, "autocast on the CPU is not supported in an archive");
    }
    return arguments.values[0];
  }
};

}  // namespace

void follow_arguments_device(Function& function) {
  std::unordered_set<Var> named_cpu;
  std::unordered_set<Var> compared;
  for_each_instruction(function.body, [&](const Instruction& instruction) {
    if (instruction.constant.is_str() && instruction.constant.as_str() == "cpu") {
      named_cpu.insert(instruction.outputs.begin(), instruction.outputs.end());
    } else if (calls(instruction, "aten::eq") || calls(instruction, "aten::ne")) {
      compared.insert(instruction.inputs.begin(), instruction.inputs.end());
    }
  });
  const auto parameters = std::span(function.body.parameters).first(function.parameters.size());
  for_each_instruction(function.body, [&](Instruction& instruction) {
    if (instruction.op == Op::Closure) {
      auto inner = std::make_shared<Function>(*instruction.function);
      follow_arguments_device(*inner);
      instruction.function = std::move(inner);
    } else if (calls(instruction, "aten::device") && instruction.inputs.size() == 1 &&
               !named_cpu.contains(instruction.inputs[0]) && !compared.contains(instruction.outputs[0])) {
      instruction.target = &find_operator("prim::DeviceAtHand");
      instruction.inputs.insert(instruction.inputs.end(), parameters.begin(), parameters.end());
    } else if (instruction.op == Op::Operator && instruction.target->name().text().ends_with("::cuda") &&
               instruction.inputs.size() == 1) {
      instruction.target = &find_operator("prim::CudaAtHand");
      instruction.inputs.insert(instruction.inputs.end(), parameters.begin(), parameters.end());
    }
  });
}

void guard_autocast(Class& type) {
  const std::string name = type.name();
  if (name.starts_with("__torch__.torch.") && name.find(".amp.autocast_mode.") != std::string::npos) {
    type.methods[Symbol("__enter__")] = make_ref<AutocastEntry>();
  }
}

}  // namespace rl
