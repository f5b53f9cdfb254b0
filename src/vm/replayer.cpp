#include "vm/replayer.h"

#include <unordered_set>

#include "runtime/host.h"
#include "runtime/protocol.h"
#include "runtime/watcher.h"
#include "vm/recording.h"

namespace rl {
namespace {

constexpr size_t kMostReplays = 8;
constexpr int kMostPatience = 1024;
// A replay that strays has wasted up to a whole call, which takes this many good ones to make up for.
constexpr int kCostOfStraying = 16;
constexpr int kMostTrust = 64;

std::atomic<int64_t> replayed{0};

// The replayers that have recorded.
struct Roll {
  std::mutex mutex;
  std::unordered_set<Replayer*> members;
};

Roll& roll() {
  static auto& all = *new Roll;
  return all;
}

}  // namespace

Replayer::~Replayer() {
  if (!is_listed_) return;
  const std::lock_guard lock(roll().mutex);
  roll().members.erase(this);
}

void Replayer::forget_all() {
  std::vector<std::shared_ptr<const Replays>> forgotten;
  const std::lock_guard roll_lock(roll().mutex);
  for (Replayer* replayer : roll().members) {
    const std::lock_guard lock(replayer->mutex_);
    if (!replayer->replays_ || replayer->replays_->empty()) continue;
    forgotten.push_back(std::move(replayer->replays_));
    replayer->misses_ = replayer->patience_ = 1;
  }
}

std::shared_ptr<const Replayer::Replays> Replayer::replays() {
  const std::lock_guard lock(mutex_);
  return replays_;
}

void Replayer::keep(std::shared_ptr<const Replays> replays) {
  const std::scoped_lock lock(roll().mutex, mutex_);
  roll().members.insert(this);
  is_listed_ = true;
  replays_.swap(replays);
}

int64_t Replayer::replayed_calls() { return replayed; }

bool Replayer::is_time_to_record() {
  const std::lock_guard lock(mutex_);
  if (++misses_ <= patience_) return false;
  misses_ = 0;
  patience_ = std::min(2 * patience_, kMostPatience);
  return true;
}

Value Replayer::call_to_explain(const Value& callee, Arguments arguments, ReplayObstacle& obstacle) {
  Watcher::spoil_current();
  const char* const host_mode = Context::current().host_mode;
  if (host_mode || !Recorder::current().mode.executor) {
    obstacle.reason = host_mode ? format("runs under {}", host_mode) : "was compiled with optimize=False";
    return rl::call(callee, arguments);
  }
  const Replay::Mode mode = Replay::Mode::current();
  std::shared_ptr<const Replay> replay;
  Value result = call_and_record(callee, arguments, true, replay, obstacle);
  if (replay && Replay::Mode::current() != mode) obstacle.reason = "changes the grad mode or the default dtype";
  return result;
}

Value Replayer::call(const Value& callee, Arguments arguments) {
  const RunMode& run_mode = Recorder::current().mode;
  // A signal's handler may make a call in the midst of another.
  Watcher::spoil_current();
  if (!run_mode.executor || run_mode.report || Context::current().host_mode) return rl::call(callee, arguments);
  const std::shared_ptr<const Replays> known = replays();
  const Replay::Mode mode = Replay::Mode::current();
  for (size_t i = 0; known && i < known->size(); ++i) {
    const Replay& replay = *(*known)[i];
    if (replay.mode != mode || !replay.callee.is(callee) || (replay.has_decisions && trust_ < 0)) continue;
    bool has_strayed = false;
    std::optional<Value> result = replay.run(arguments, has_strayed);
    if (has_strayed) {
      trust_ -= kCostOfStraying;
      break;
    }
    if (!result) continue;
    if (replay.has_decisions && trust_ < kMostTrust) ++trust_;
    replayed.fetch_add(1, std::memory_order_relaxed);
    if (!replay.is_proven.load(std::memory_order_relaxed) && !replay.is_proven.exchange(true)) {
      const std::lock_guard lock(mutex_);
      patience_ = 1;
    }
    return std::move(*result);
  }
  if (!is_time_to_record()) return rl::call(callee, arguments);

  std::shared_ptr<const Replay> replay;
  ReplayObstacle obstacle;
  Value result = call_and_record(callee, arguments, trust_ >= 0, replay, obstacle);
  // A replay would not leave the mode as this call has.
  if (Replay::Mode::current() != mode) replay = nullptr;
  // One whose weights have changed is of no more use, and holds their packed copies.
  auto kept = std::make_shared<Replays>();
  if (replay) kept->push_back(std::move(replay));
  for (size_t i = 0; known && i < known->size() && kept->size() < kMostReplays; ++i) {
    if (std::ranges::all_of((*known)[i]->weights, &Replay::Weight::is_unchanged)) kept->push_back((*known)[i]);
  }
  keep(std::move(kept));
  return result;
}

}  // namespace rl
