#include "codegen/compiler.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/Config/llvm-config.h>

#include "codegen/llvm_support.h"
#include "codegen/translate.h"

namespace rl {
namespace {

// The nest is vectorised and tiled already, so LLVM has only to tidy it.
constexpr const char* kPasses = "function(mem2reg,early-cse,adce)";

std::string take_message(char* message) { return owned(message, LLVMDisposeMessage).get(); }

}  // namespace

const Machine& Machine::host() {
  static const Machine machine = [] {
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
    return Machine{take_message(LLVMGetDefaultTargetTriple()), take_message(LLVMGetHostCPUName()),
                   take_message(LLVMGetHostCPUFeatures())};
  }();
  return machine;
}

bool Machine::has_feature(std::string_view name) const {
  return (features + ",").find(format("+{},", name)) != std::string::npos;
}

std::string Machine::fingerprint() const {
  return format("{} {} {} {} {}", triple, cpu, features, LLVM_VERSION_STRING, RUSHLIGHT_BACKEND_HASH);
}

std::string compile_nest(const Nest& nest, const std::string& name, const Machine& machine, Emit what) {
  char* message = nullptr;
  LLVMTargetRef target = nullptr;
  if (LLVMGetTargetFromTriple(machine.triple.c_str(), &target, &message)) {
    fail_as(kUnsupported, "{}", take_message(message));
  }
  const auto generator =
      owned(LLVMCreateTargetMachine(target, machine.triple.c_str(), machine.cpu.c_str(), machine.features.c_str(),
                                    LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall),
            LLVMDisposeTargetMachine);
  const auto context = owned(LLVMContextCreate(), LLVMContextDispose);
  const auto module = owned(LLVMModuleCreateWithNameInContext(name.c_str(), context.get()), LLVMDisposeModule);
  LLVMSetTarget(module.get(), machine.triple.c_str());
  LLVMSetModuleDataLayout(module.get(),
                          owned(LLVMCreateTargetDataLayout(generator.get()), LLVMDisposeTargetData).get());
  // AVX2 has a masked store too, but on AMD's processors it takes dozens of cycles.
  translate(nest, name, module.get(),
            {.masks_stores = machine.has_feature("avx512f"),
             .converts_halves = machine.features.find("-f16c") == std::string::npos});

  const bool broken = LLVMVerifyModule(module.get(), LLVMReturnStatusAction, &message);
  const std::string complaint = take_message(message);
  ensure(!broken, complaint.c_str());
  check_llvm(LLVMRunPasses(module.get(), kPasses, generator.get(),
                           owned(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions).get()));
  LLVMMemoryBufferRef buffer = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(
          generator.get(), module.get(), what == Emit::Object ? LLVMObjectFile : LLVMAssemblyFile, &message, &buffer)) {
    fail_as(kUnsupported, "{}", take_message(message));
  }
  const auto output = owned(buffer, LLVMDisposeMemoryBuffer);
  return {LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)};
}

}  // namespace rl
