// What librushlight_runtime has in place of all that it leaves out.
#include "api/access.h"
#include "api/library.h"
#include "backends/cpu/processor.h"
#include "graph/devices.h"
#include "nest/library_math.h"
#include "vm/reach.h"

namespace rl {
namespace {

[[noreturn]] void refuse(std::string_view what) {
  fail_as(kUnsupported, "librushlight_runtime cannot {}: that takes the full library, librushlight", what);
}

}  // namespace

NestCompiler* kernel_compiler() { return nullptr; }

Target own_target() { return Processor::own().target(); }

Gpu& gpu_at(Device /*device*/) { refuse("use a GPU"); }

Reach find_reach(const Value& /*root*/, const ReachOptions& /*options*/) { refuse("freeze or save a program"); }

VectorFunction vector_function(Prim /*prim*/, DType /*dtype*/) { return nullptr; }

}  // namespace rl

namespace rushlight {

void Module::save(const std::string& /*path*/, const ExtraFiles& /*extra_files*/) const {
  detail::guarded([] { rl::refuse("save a module"); });
}

void save_npz(const std::string& /*path*/, const NamedTensors& /*arrays*/, bool /*compress*/) {
  detail::guarded([] { rl::refuse("write a .npz file"); });
}

Module quantize(const Module& /*module*/, const std::string& /*weights*/, const QuantizeOptions& /*options*/) {
  return detail::guarded([]() -> Module { rl::refuse("quantize a module"); });
}

std::string Report::timeline() const {  // NOLINT(readability-convert-member-functions-to-static)
  return detail::guarded([]() -> std::string { rl::refuse("make a timeline"); });
}

void Report::write_timeline(const std::string& /*path*/) const { static_cast<void>(timeline()); }

void build_kernels(const std::string& /*path*/, const std::function<void()>& /*examples*/,
                   const BuildOptions& /*options*/) {
  detail::guarded([] { rl::refuse("build kernels"); });
}

}  // namespace rushlight
