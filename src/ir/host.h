#pragma once

#include <string>
#include <vector>

#include "ir/value.h"

namespace rl {

class Operator;

// The language that embeds us, for the length of one call. Its objects and functions come as Objects.
// This base serves a process that has no such language.
class Host {
 public:
  virtual ~Host() = default;

  virtual void print(std::string_view text);
  virtual void warn(std::string_view message);
  // Called now and then in loops. May raise to stop the call.
  virtual void poll() {}
  // Random bits, from the host's own generator where it has one.
  virtual int64_t draw_seed();
  // Runs an operator that we lack.
  virtual Value call_operator(const Operator& op, Arguments arguments);
  // How the host itself would print a tensor, if it has a way.
  virtual std::optional<std::string> describe(const Tensor& /*tensor*/) { return std::nullopt; }
};

// The state of the call that runs on a thread.
struct Context {
  static Context& current();

  Host* host;
  bool grad_enabled = false;
};

}  // namespace rl
