#pragma once

#include <llvm-c/Error.h>

#include <memory>
#include <string>

#include "base/error.h"

namespace rl {

template <class T>
std::unique_ptr<T, void (*)(T*)> owned(T* handle, void (*dispose)(T*)) {
  return {handle, dispose};
}

inline void check_llvm(LLVMErrorRef error) {
  if (error) {
    fail_as(kUnsupported, "LLVM could not build a kernel: {}",
            owned(LLVMGetErrorMessage(error), LLVMDisposeErrorMessage).get());
  }
}

}  // namespace rl
