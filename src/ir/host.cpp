#include "ir/host.h"

#include <unistd.h>

#include <cstdio>

#include "ir/operator.h"

namespace rl {

void Host::print(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); }

void Host::warn(std::string_view message) { std::fputs(format("warning: {}\n", message).c_str(), stderr); }

int64_t Host::draw_seed() {
  int64_t seed = 0;
  if (getentropy(&seed, sizeof(seed)) != 0) fail("the system has no random numbers to give");
  return seed;
}

Value Host::call_operator(const Operator& op, Arguments /*arguments*/) {
  fail_as(kUnsupported, "the operator {} is not supported", op.name());
}

Context& Context::current() {
  static Host no_host;
  thread_local Context context{&no_host};
  return context;
}

}  // namespace rl
