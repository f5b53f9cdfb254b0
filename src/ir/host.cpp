#include "ir/host.h"

#include <cstdio>

#include "ir/operator.h"

namespace rl {

void Host::print(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); }

void Host::warn(std::string_view message) { std::fputs(format("warning: {}\n", message).c_str(), stderr); }

Value Host::call_operator(const Operator& op, Arguments /*arguments*/) {
  fail_as(kUnsupported, "the operator {} is not supported", op.name());
}

Context& Context::current() {
  static Host no_host;
  thread_local Context context{&no_host};
  return context;
}

}  // namespace rl
