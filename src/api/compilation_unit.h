#pragma once

#include <string_view>
#include <vector>

#include "script/namespace.h"
#include "vm/script_function.h"

namespace rl {

// Functions compiled from source text, which may call each other.
class CompilationUnit {
 public:
  explicit CompilationUnit(bool optimize) : optimize_(optimize) {}
  CompilationUnit(const CompilationUnit&) = delete;
  CompilationUnit& operator=(const CompilationUnit&) = delete;
  // Functions that call each other hold each other, so they end with their unit.
  ~CompilationUnit();

  // Adds every function in the source, or none if it raises. To be called inside run_call.
  // `host_torch` is the host's own torch package, which supplies `torch.nn` and `F`.
  // A name that is not built in is looked up in `caller`.
  void define(std::string_view source, const Meaning& host_torch = {}, Ref<Namespace> caller = nullptr);

  const std::vector<Ref<ScriptFunction>>& functions() const { return functions_; }

 private:
  bool optimize_;
  std::vector<Ref<ScriptFunction>> functions_;
};

}  // namespace rl
