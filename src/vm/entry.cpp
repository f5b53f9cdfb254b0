#include "vm/entry.h"

#include "autograd/grad_mode.h"
#include "autograd/weights.h"
#include "base/options.h"
#include "base/os/headroom.h"
#include "base/safepoint.h"
#include "graph/devices.h"
#include "runtime/cycles.h"

namespace rl {
namespace {

class CallScope {
 public:
  explicit CallScope(const CallOptions& options)
      : recorder_(Recorder::current()),
        context_(Context::current()),
        outer_mode_(recorder_.mode),
        outer_context_(context_) {
    recorder_.flush();
    GradMode{options.grad_enabled, options.is_inference}.make_current();
    recorder_.mode = options.mode;
    if (options.host) context_.host = options.host;
  }
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;
  ~CallScope() {
    outer_grad_mode_.make_current();
    context_.host->collector().collect_after_call();
    recorder_.mode = outer_mode_;
    context_.host = outer_context_.host;
    context_.host_mode = outer_context_.host_mode;
  }

  void flush() { recorder_.flush(); }

 private:
  OptionsScope options_{Options::from_environment()};
  MutatorScope mutator_;
  Recorder& recorder_;
  Context& context_;
  RunMode outer_mode_;
  Context outer_context_;
  GradMode outer_grad_mode_ = GradMode::current();
  WeightScope weights_;
  DeviceScope device_{Device::Cpu};
};

}  // namespace

Value run_call(const CallOptions& options, const std::function<Value()>& body) {
  claim_thread_variables();
  CallScope scope(options);
  Value result;
  try {
    result = body();
  } catch (...) {
    scope.flush();
    throw;
  }
  scope.flush();
  return result;
}

}  // namespace rl
