#include "tensor_patches.h"

#include "border.h"
#include "ir/passes.h"
#include "runtime/operator.h"

namespace rl {
namespace {

// What to call in place of the method or the property, with the receiver first. None if it is PyTorch's own.
Value replacement_of(Symbol name, bool is_call, BoundNames& names) {
  const nb::handle members = reinterpret_cast<PyTypeObject*>(Torch::get()->tensor_type.ptr())->tp_dict;
  names.add(members, name, {});
  const nb::handle member = PyDict_GetItem(members.ptr(), python_name(name).ptr());
  if (!member) return {};
  const nb::object find =
      nb::module_::import_("rushlight._standins.tensor_patches").attr(is_call ? "caller_of" : "reader_of");
  return Border::current().to_value(find(python_name(name), member));
}

void follow(Function& function, Block& block, BoundNames& names) {
  for (size_t i = 0; i < block.instructions.size(); ++i) {
    Instruction& instruction = block.instructions[i];
    for (Block& inner : instruction.blocks) follow(function, inner, names);
    if (instruction.function) {
      auto nested = std::make_shared<Function>(*instruction.function);
      follow_tensor_patches(*nested, names);
      instruction.function = std::move(nested);
    }
    const bool is_call = instruction.op == Op::CallMethod;
    if ((!is_call && instruction.op != Op::GetAttr) || !instruction.target->works_on_tensors()) continue;
    Value replacement = replacement_of(instruction.name, is_call, names);
    if (replacement.is_none()) continue;
    Instruction callee{.op = Op::Constant,
                       .outputs = {function.add_var()},
                       .site = instruction.site,
                       .constant = std::move(replacement)};
    instruction.op = Op::CallFunction;
    instruction.name = {};
    instruction.target = nullptr;
    instruction.inputs.insert(instruction.inputs.begin(), callee.outputs[0]);
    block.instructions.insert(block.instructions.begin() + static_cast<ptrdiff_t>(i++), std::move(callee));
  }
}

}  // namespace

void follow_tensor_patches(Function& function, BoundNames& names) {
  if (!Torch::get()) return;
  const size_t values = function.types.size();
  follow(function, function.body, names);
  if (function.types.size() > values) infer_types(function);
}

}  // namespace rl
