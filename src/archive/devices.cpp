#include "archive/devices.h"

#include <unordered_set>

#include "runtime/operator.h"
#include "runtime/protocol.h"

namespace rl {
namespace {

bool calls(const Instruction& instruction, std::string_view op) {
  return instruction.op == Op::Operator && instruction.target->name() == op;
}

class AutocastSwitch final : public Callable {
 public:
  explicit AutocastSwitch(bool enters) : enters_(enters) {}

  std::string name() const override { return enters_ ? "__enter__" : "__exit__"; }
  Value call(Arguments arguments) override {
    if (arguments.values.empty()) fail_as(kTypeError, "{}() needs an object", name());
    Object& manager = arguments.values[0].as_object();
    const auto get = [&](const char* attribute) { return attribute_or_none(manager, Symbol(attribute)); };
    if (equal(get("device"), "cpu") || equal(get("device"), "cuda")) {
      std::vector mode{enters_ ? Value::tuple({get("_enabled"), get("fast_dtype")}) : get(kOuterMode), get("device")};
      manager.set_attribute(Symbol(kOuterMode), find_operator("prim::SwapAutocast").call({mode}));
    }
    return enters_ ? arguments.values[0] : Value();
  }

 private:
  static constexpr const char* kOuterMode = "_outer_mode";

  bool enters_;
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

void define_autocast(Class& type) {
  const std::string name = type.name();
  if (name.starts_with("__torch__.torch.") && name.find(".amp.autocast_mode.") != std::string::npos) {
    type.methods[Symbol("__enter__")] = make_ref<AutocastSwitch>(true);
    type.methods[Symbol("__exit__")] = make_ref<AutocastSwitch>(false);
  }
}

}  // namespace rl
