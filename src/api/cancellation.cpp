#include "base/cancellation.h"

#include "rushlight/rushlight.h"

namespace rushlight {
namespace {

using Clock = std::chrono::steady_clock;

Clock::time_point deadline_after(std::chrono::duration<double> timeout) {
  // Adding more could overflow the clock.
  constexpr std::chrono::years kNever(100);
  if (std::isnan(timeout.count())) throw Error("ValueError", "a timeout must be a number");
  if (timeout >= kNever) return Clock::time_point::max();
  return Clock::now() + std::chrono::ceil<Clock::duration>(std::max(timeout, decltype(timeout)::zero()));
}

}  // namespace

struct Cancellation::State : rl::Cancellation {};

struct Cancellation::Scope::Entry {
  std::shared_ptr<const State> state;
  rl::CancellationScope scope{state.get()};
};

Cancellation::Cancellation() : state_(std::make_shared<State>()) {}

Cancellation Cancellation::at(Clock::time_point deadline) {
  const Cancellation cancellation;
  cancellation.state_->deadline = deadline;
  return cancellation;
}

Cancellation Cancellation::after(std::chrono::duration<double> timeout) { return at(deadline_after(timeout)); }

void Cancellation::cancel() const noexcept { state_->is_requested = true; }

Cancellation::Scope::Scope(const Cancellation& cancellation) : entry_(new Entry{cancellation.state_}) {}

Cancellation::Scope::~Scope() = default;

}  // namespace rushlight
