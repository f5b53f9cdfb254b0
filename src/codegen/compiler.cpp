#include "codegen/compiler.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/Config/llvm-config.h>

#include <atomic>

#include "base/os/disk_cache.h"
#include "base/os/headroom.h"
#include "codegen/llvm_support.h"
#include "codegen/translate.h"

namespace rl {
namespace {

// The nest is vectorised and tiled already, so LLVM has only to tidy it.
constexpr const char* kPasses = "function(mem2reg,early-cse,adce)";

std::atomic<int64_t> compiled_count{0};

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

const Machine& Machine::nvidia() {
  static const Machine machine = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    // Version 8.1 lifts the limit of 4 KB on a kernel's arguments.
    return Machine{"nvptx64-nvidia-cuda", "sm_75", "+ptx81"};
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
  translate(nest, name, module.get(), machine);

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

std::string cached_code(const Nest& nest, const std::string& name, const Digest& digest, const Machine& machine,
                        Emit what, const Options& options) {
  require_headroom(kBytesToCompile);
  if (std::optional<std::string> code = read_cached_object(options.cache_folder, digest)) return std::move(*code);
  std::string code = compile_nest(nest, name, machine, what);
  ++compiled_count;
  write_cached_object(options.cache_folder, digest, code);
  return code;
}

int64_t kernels_compiled() { return compiled_count; }

}  // namespace rl
