#include "codegen/jit.h"

#include "base/text.h"
#include "codegen/linker.h"

namespace rl {
namespace {

class HostCompiler final : public NestCompiler {
 public:
  std::shared_ptr<const CompiledKernel> compile(const Nest& nest, const Options& options) override {
    const CodeName name(nest, fingerprint_);
    if (options.dumps()) {
      // As the dump of a plan names it.
      const std::string shown = format("kernel_{}", nest.digest());
      options.dump(shown + ".loops", to_text(nest));
      options.dump(shown + ".s", compile_nest(nest, shown, machine_, Emit::Assembly));
    }
    if (auto linked = find_linked(name.symbol)) return linked;
    return link_object(name.symbol, cached_code(nest, name.symbol, name.digest, machine_, Emit::Object, options));
  }

 private:
  const Machine& machine_ = host_machine();
  std::string fingerprint_ = fingerprint_of(machine_);
};

}  // namespace

CodeName::CodeName(const Nest& nest, const std::string& machine_fingerprint)
    : digest(digest_of(machine_fingerprint + to_text(nest.digest()))), symbol("kernel_" + to_text(digest)) {}

NestCompiler& host_compiler() {
  static auto& instance = *new HostCompiler;
  return instance;
}

}  // namespace rl
