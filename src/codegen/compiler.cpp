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

#define RL_INITIALIZE_TARGET(name)    \
  LLVMInitialize##name##TargetInfo(); \
  LLVMInitialize##name##Target();     \
  LLVMInitialize##name##TargetMC();   \
  LLVMInitialize##name##AsmPrinter()

void initialize_targets() {
  [[maybe_unused]] static const bool is_done = [] {
    RL_INITIALIZE_TARGET(X86);
    RL_INITIALIZE_TARGET(AArch64);
    RL_INITIALIZE_TARGET(NVPTX);
    return true;
  }();
}

std::string compile_module(const std::string& name, const Machine& machine, Emit what,
                           const std::function<void(LLVMModuleRef)>& fill) {
  initialize_targets();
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
  fill(module.get());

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

}  // namespace

const Machine& host_machine() {
  // The linker needs the target even where all code comes from the disk.
  initialize_targets();
  static const Machine machine{take_message(LLVMGetDefaultTargetTriple()), take_message(LLVMGetHostCPUName()),
                               take_message(LLVMGetHostCPUFeatures())};
  return machine;
}

const Machine& nvidia_machine() {
  // Version 8.1 lifts the limit of 4 KB on a kernel's arguments.
  static const Machine machine{"nvptx64-nvidia-cuda", "sm_75", "+ptx81"};
  return machine;
}

std::string fingerprint_of(const Machine& machine) {
  return format("{} {} {} {} {}", machine.triple, machine.cpu, machine.features, LLVM_VERSION_STRING,
                RUSHLIGHT_BACKEND_HASH);
}

std::string compile_nest(const Nest& nest, const std::string& name, const Machine& machine, Emit what) {
  return compile_module(name, machine, what, [&](LLVMModuleRef module) { translate(nest, name, module, machine); });
}

std::string compile_table(std::span<const std::string> names, const std::string& text,
                          std::span<const std::string> functions, const Machine& machine) {
  return compile_module(names[0], machine, Emit::Object, [&](LLVMModuleRef module) {
    LLVMContextRef context = LLVMGetModuleContext(module);
    const auto add_constant = [&](const std::string& name, LLVMValueRef value, LLVMLinkage linkage) {
      LLVMValueRef global = LLVMAddGlobal(module, LLVMTypeOf(value), name.c_str());
      LLVMSetInitializer(global, value);
      LLVMSetGlobalConstant(global, true);
      LLVMSetLinkage(global, linkage);
      return global;
    };
    std::vector<LLVMValueRef> addresses{
        add_constant("", LLVMConstStringInContext2(context, text.data(), text.size(), false), LLVMPrivateLinkage)};
    LLVMTypeRef type = LLVMFunctionType(LLVMVoidTypeInContext(context), nullptr, 0, false);
    for (const std::string& name : functions) {
      LLVMValueRef known = LLVMGetNamedFunction(module, name.c_str());
      addresses.push_back(known ? known : LLVMAddFunction(module, name.c_str(), type));
    }
    LLVMValueRef items = LLVMConstArray2(LLVMTypeOf(addresses[0]), addresses.data(), addresses.size());
    LLVMValueRef table = add_constant(names[0], items, LLVMExternalLinkage);
    for (const std::string& name : names.subspan(1)) {
      LLVMSetLinkage(LLVMAddAlias2(module, LLVMTypeOf(items), 0, table, name.c_str()), LLVMWeakAnyLinkage);
    }
  });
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
