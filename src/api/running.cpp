// How calls from outside are run: on which engine, by how many threads, and with what report.

#include "api/access.h"
#include "api/engine.h"
#include "api/printing.h"
#include "backends/cpu/threads.h"
#include "base/cancellation.h"
#include "runtime/generator.h"
#include "vm/entry.h"

namespace rushlight {
namespace {

thread_local rl::CallLog* open_log = nullptr;

}  // namespace

rl::Value detail::run_on_engine(const std::function<rl::Value()>& body) {
  return guarded([&] {
    rl::stop_if_cancelled();
    const rl::RunMode mode{.executor = &rl::engine(), .report = open_log ? &open_log->launches : nullptr};
    return rl::run_call({.mode = mode, .host = printing_host()}, body);
  });
}

rl::CallLog* detail::current_log() { return open_log; }

Report profile(const std::function<void()>& work) {
  rl::CallLog log;
  const auto restore = [outer = std::exchange(open_log, &log)](void* /*log*/) { open_log = outer; };
  const std::unique_ptr<void, decltype(restore)> scope(&log, restore);
  work();
  return log.to_report();
}

std::vector<Launch> explain(const std::function<void()>& work) { return profile(work).launches; }

void load_kernels(const std::string& path) {
  detail::guarded([&] { rl::load_kernels(path); });
}

void use_kernels(const rushlight_kernels& kernels) {
  detail::guarded([&] { rl::use_kernels(&kernels); });
}

int get_num_threads() { return rl::available_threads(); }

void manual_seed(int64_t seed) { rl::Generator::of({}).restart(seed); }

void set_num_threads(int count) {
  detail::guarded([&] { rl::check_thread_count(count); });
  rl::choose_threads(count);
}

}  // namespace rushlight
