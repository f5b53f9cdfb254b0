#include "vm/replayer.h"

#include <unordered_set>

#include "base/hash.h"
#include "runtime/host.h"
#include "runtime/protocol.h"
#include "runtime/watcher.h"
#include "vm/inner_replays.h"
#include "vm/recording.h"

namespace rl {
namespace {

constexpr size_t kMostReplays = 256;
constexpr size_t kMostAlike = 8;  // with one signature
constexpr int64_t kMostNodes = 1 << 17;
constexpr size_t kMostSignatures = 4096;
// A record whose guards fail so often in a row, as when a rate changes with each step, is not tried again.
constexpr int kMostMisses = 32;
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

// Equal for any two calls that one record serves.
uint64_t signature_of(std::span<const Value> values) {
  uint64_t hash = values.size();
  for (const Value& value : values) {
    if (value.is_int()) hash = mix_hash(hash, value.as_int());
    if (!value.is_tensor()) continue;
    for (const int64_t size : static_cast<const TensorImpl*>(value.identity())->sizes) hash = mix_hash(hash, size);
  }
  return hash;
}

}  // namespace

Replayer::~Replayer() {
  if (!is_listed_) return;
  const std::lock_guard lock(roll().mutex);
  roll().members.erase(this);
}

void Replayer::forget_all() {
  std::vector<std::shared_ptr<const void>> forgotten;
  const std::lock_guard roll_lock(roll().mutex);
  for (Replayer* replayer : roll().members) {
    const std::lock_guard lock(replayer->mutex_);
    std::ranges::move(replayer->idle_inner_, std::back_inserter(forgotten));
    replayer->idle_inner_.clear();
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

std::shared_ptr<InnerReplays> Replayer::borrow_inner(bool must) {
  if (!must && !has_inner_.load(std::memory_order_relaxed)) return nullptr;
  has_inner_ = true;
  const std::lock_guard lock(mutex_);
  if (idle_inner_.empty()) return std::make_shared<InnerReplays>();
  std::shared_ptr<InnerReplays> inner = std::move(idle_inner_.back());
  idle_inner_.pop_back();
  return inner;
}

void Replayer::give_back_inner(std::shared_ptr<InnerReplays> inner) {
  const std::scoped_lock lock(roll().mutex, mutex_);
  roll().members.insert(this);
  is_listed_ = true;
  idle_inner_.push_back(std::move(inner));
}

int64_t Replayer::replayed_calls() { return replayed; }

bool Replayer::is_time_to_record(uint64_t signature) {
  const std::lock_guard lock(mutex_);
  if (signatures_.size() >= kMostSignatures) signatures_.clear();
  const bool is_new = signatures_.insert(signature).second;
  misses_ = std::min(misses_, kMostPatience) + 1;
  if (is_new || misses_ <= patience_) return false;
  misses_ = 0;
  patience_ = std::min(2 * patience_, kMostPatience);
  return true;
}

std::vector<std::shared_ptr<const Replay>> Replayer::records_for(const Value& callee, Arguments arguments) {
  std::vector<std::shared_ptr<const Replay>> found;
  const std::shared_ptr<const Replays> known = replays();
  for (size_t i = 0; known && i < known->size(); ++i) {
    const auto& [signature, replay] = (*known)[i];
    if (signature == signature_of(arguments.values) && replay->mode == Replay::Mode::current() &&
        replay->callee.is(callee)) {
      found.push_back(replay);
    }
  }
  return found;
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
  const uint64_t signature = signature_of(arguments.values);
  for (size_t i = 0; known && i < known->size(); ++i) {
    if ((*known)[i].signature != signature) continue;
    const Replay& replay = *(*known)[i].replay;
    if (replay.mode != mode || !replay.callee.is(callee) || (replay.has_decisions && trust_ < 0)) continue;
    const int misses = replay.misses.load(std::memory_order_relaxed);
    if (misses >= kMostMisses) continue;
    bool has_strayed = false;
    std::optional<Value> result = replay.run(arguments, has_strayed);
    if (has_strayed) {
      trust_ -= kCostOfStraying;
      break;
    }
    if (misses > 0 || !result) replay.misses.store(result ? 0 : misses + 1, std::memory_order_relaxed);
    if (!result) continue;
    if (replay.has_decisions && trust_ < kMostTrust) ++trust_;
    replayed.fetch_add(1, std::memory_order_relaxed);
    if (!replay.is_proven.load(std::memory_order_relaxed) && !replay.is_proven.exchange(true)) {
      const std::lock_guard lock(mutex_);
      patience_ = 1;
    }
    return std::move(*result);
  }
  const InnerReplays::Scope inner(*this);
  if (is_time_to_record(signature)) return record(callee, arguments, signature);
  Value result = rl::call(callee, arguments);
  // So that the scope learns how the graph was planned.
  Recorder::current().flush();
  return result;
}

Value Replayer::record(const Value& callee, Arguments arguments, uint64_t signature) {
  const Replay::Mode mode = Replay::Mode::current();
  std::shared_ptr<const Replay> replay;
  ReplayObstacle obstacle;
  Value result = call_and_record(callee, arguments, trust_ >= 0, replay, obstacle);
  // A replay would not leave the mode as this call has.
  if (Replay::Mode::current() != mode) replay = nullptr;
  auto kept = std::make_shared<Replays>();
  int64_t nodes = replay ? replay->node_count : 0;
  size_t alike = 1;
  if (replay) kept->push_back({signature, std::move(replay)});
  const std::shared_ptr<const Replays> known = replays();
  for (size_t i = 0; known && i < known->size() && kept->size() < kMostReplays; ++i) {
    const Entry& entry = (*known)[i];
    // One whose weights have changed is of no more use, and holds their packed copies.
    if (entry.replay->misses >= kMostMisses ||
        !std::ranges::all_of(entry.replay->weights, &Replay::Weight::is_unchanged)) {
      continue;
    }
    if (entry.signature == signature && ++alike > kMostAlike) continue;
    nodes += entry.replay->node_count;
    if (nodes <= kMostNodes || kept->size() < kMostAlike) kept->push_back(entry);
  }
  keep(std::move(kept));
  return result;
}

}  // namespace rl
