#include "vm/entry.h"

#include "base/headroom.h"
#include "base/presence.h"
#include "graph/weights.h"

namespace rl {
namespace {

class CallScope {
 public:
  explicit CallScope(const CallOptions& options)
      : recorder_(Recorder::current()),
        context_(Context::current()),
        outer_mode_(recorder_.mode),
        outer_context_(context_),
        grad_mode_(options.grad_enabled) {
    recorder_.flush();
    recorder_.mode = options.mode;
    if (options.host) context_.host = options.host;
  }
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;
  ~CallScope() {
    recorder_.mode = outer_mode_;
    context_.host = outer_context_.host;
    context_.host_mode = outer_context_.host_mode;
  }

  void flush() { recorder_.flush(); }

 private:
  Presence presence_;
  Recorder& recorder_;
  Context& context_;
  RunMode outer_mode_;
  Context outer_context_;
  GradModeScope grad_mode_;
  WeightScope weights_;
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
