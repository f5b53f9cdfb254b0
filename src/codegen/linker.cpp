#include "codegen/linker.h"

#include <llvm-c/Core.h>
#include <llvm-c/LLJIT.h>

#include <mutex>
#include <unordered_map>

#include "base/os/process.h"
#include "codegen/llvm_support.h"

namespace rl {
namespace {

struct Linker {
  struct Entry {
    std::weak_ptr<const CompiledKernel> kernel;
    TaskFunction function;
    LLVMOrcResourceTrackerRef code;
    int holders;  // live LinkedKernels; more than one if the kernel was looked up while the last was being destroyed
  };

  static Linker& get() {
    static Linker& linker = *new Linker;
    return linker;
  }

  std::mutex mutex;
  LLVMOrcLLJITRef jit = nullptr;
  std::unordered_map<std::string, Entry> entries;
};

// Checked up front, because LLVM's own error would say only that it failed to materialize a symbol.
void check_may_make_code() {
  if (!may_make_executable_memory()) {
    fail_as(
        kUnsupported,
        "this process has no permission to make executable memory, which kernels need: lift the restriction (such as "
        "systemd's MemoryDenyWriteExecute), or load kernels that `rushlight build` has made");
  }
}

void free_code(LLVMOrcResourceTrackerRef code) {
  if (LLVMErrorRef error = LLVMOrcResourceTrackerRemove(code)) LLVMConsumeError(error);
  LLVMOrcReleaseResourceTracker(code);
}

struct LinkedKernel final : CompiledKernel {
  ~LinkedKernel() override {
    Linker& linker = Linker::get();
    const std::lock_guard lock(linker.mutex);
    const auto found = linker.entries.find(name);
    if (--found->second.holders > 0) return;
    free_code(found->second.code);
    linker.entries.erase(found);
    LLVMOrcSymbolStringPoolClearDeadEntries(
        LLVMOrcExecutionSessionGetSymbolStringPool(LLVMOrcLLJITGetExecutionSession(linker.jit)));
  }

  std::string name;
};

std::shared_ptr<const CompiledKernel> hold(const std::string& name, Linker::Entry& entry) {
  if (auto alive = entry.kernel.lock()) return alive;
  auto kernel = std::make_shared<LinkedKernel>();
  kernel->name = name;
  kernel->entry = entry.function;
  entry.kernel = kernel;
  ++entry.holders;
  return kernel;
}

}  // namespace

std::shared_ptr<const CompiledKernel> find_linked(const std::string& name) {
  Linker& linker = Linker::get();
  const std::lock_guard lock(linker.mutex);
  const auto found = linker.entries.find(name);
  return found == linker.entries.end() ? nullptr : hold(name, found->second);
}

std::shared_ptr<const CompiledKernel> link_object(const std::string& name, const std::string& object) {
  Linker& linker = Linker::get();
  const std::lock_guard lock(linker.mutex);
  if (const auto found = linker.entries.find(name); found != linker.entries.end()) return hold(name, found->second);
  check_may_make_code();
  if (!linker.jit) check_llvm(LLVMOrcCreateLLJIT(&linker.jit, nullptr));

  LLVMOrcResourceTrackerRef code = LLVMOrcJITDylibCreateResourceTracker(LLVMOrcLLJITGetMainJITDylib(linker.jit));
  LLVMOrcExecutorAddress address = 0;
  LLVMErrorRef error = LLVMOrcLLJITAddObjectFileWithRT(
      linker.jit, code, LLVMCreateMemoryBufferWithMemoryRangeCopy(object.data(), object.size(), name.c_str()));
  if (!error) error = LLVMOrcLLJITLookup(linker.jit, &address, name.c_str());
  if (error) free_code(code);
  check_llvm(error);
  return hold(name, linker.entries[name] = {{}, reinterpret_cast<TaskFunction>(address), code, 0});
}

}  // namespace rl
