// The loggers of a saved program are those of the process that has loaded it, and are found by name. With no host, they
// act as Python's do when nothing is configured: warnings and worse go to stderr.
#include <cstdio>

#include "runtime/host.h"
#include "runtime/operator.h"
#include "runtime/watcher.h"

namespace rl {
namespace {

constexpr int64_t kWarning = 30;

std::optional<Value> ask_host(std::string_view op, std::vector<Value> values) {
  return Context::current().host->call_operator(find_operator(op), {values}, "");
}

// The logger's effective level, and the lowest one that it is enabled for.
std::optional<Value> levels_of(const Value& logger, Symbol /*name*/) {
  return ask_host("prim::log_levels", {logger}).value_or(Value::tuple({kWarning, kWarning}));
}

Value log(const std::string& logger, int64_t level, const std::string& message) {
  Recorder::current().before_effect();
  if (!ask_host("prim::log_message", {logger, level, message})) std::fputs((message + "\n").c_str(), stderr);
  return {};
}

const bool are_registered = [] {
  using Given = const Value* const*;
  register_operator({"prim::log_levels(str logger) -> Any", nullptr,
                     [](auto, Given given, auto) { return *ask_watched(*given[0], {}, levels_of); }, 1,
                     kImpure | kNoGradient | kNeedsRunTime | kRepeatable});
  register_operator(
      {"prim::log_message(str logger, int level, str message) -> NoneType", nullptr,
       [](auto, Given given, auto) { return log(given[0]->as_str(), given[1]->as_int(), given[2]->as_str()); }, 3,
       kImpure | kNoGradient | kNeedsRunTime});
  return true;
}();

}  // namespace
}  // namespace rl
