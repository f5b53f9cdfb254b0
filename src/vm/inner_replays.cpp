#include "vm/inner_replays.h"

#include "base/hash.h"
#include "graph/staging.h"
#include "runtime/host.h"
#include "runtime/host_containers.h"
#include "vm/interpreter.h"
#include "vm/live_calls.h"
#include "vm/recording.h"

namespace rl {
namespace {

constexpr size_t kMostTracks = 1 << 14;
constexpr size_t kMostReplays = 4;
// A smaller call is not worth cutting the graph for.
constexpr NodeId kFewestNodes = 32;
// A record has paid for itself after this many replays.
constexpr int kReplaysToPay = 4;
constexpr int kFreeAttempts = 3;
constexpr int kMostDoublings = 16;
constexpr size_t kMostOutlines = 32;
constexpr size_t kMostKeywords = 32;

constinit thread_local InnerReplays::Scope* current_scope = nullptr;
std::atomic<int64_t> replayed{0};

// Such as the cache that a loop of text generation has made for itself.
void expose_objects(std::span<const Value> parameters) {
  // It shows their tensors to the host, which would cut the history.
  if (grad_enabled()) return;
  const auto expose = [](const Value& value) {
    if (auto* object = value.object_as<Exposable>()) object->expose();
  };
  for_each_leaf(parameters, [&](const Value& leaf) {
    expose(leaf);
    // It may be the **kwargs of a decorator.
    if (!leaf.is_dict() || host_container(leaf) || leaf.as_dict().size() > kMostKeywords) return;
    for (const Dict::Entry& entry : std::vector(leaf.as_dict().entries())) expose(entry.second);
  });
}

}  // namespace

// The calls of one function on one object. They are surveyed, and one is recorded once the same arguments have changed
// twice running, or an attribute has.
class InnerReplays::Track {
 public:
  Value run(Object& callee, const Code& code, std::vector<Value> parameters) {
    if (wait_ > 0 && replays_.empty()) return --wait_, code.run(std::move(parameters));
    outlines_.swap(earlier_);
    outlines_.clear();
    for_each_leaf(parameters, [&](const Value& leaf) { outlines_.push_back(outline_of(leaf)); });
    if (std::optional<Value> result = replay(callee, parameters)) return std::move(*result);

    if (proven_ && may_serve(*proven_)) {
      // Only what it reads is another, as the cache is for each text. So the same things will change.
      const std::shared_ptr<const Record> model = std::move(proven_);
      expose_objects(parameters);
      return record(callee, code, std::move(parameters),
                    {nullptr, outlines_, model->changes, model->is_live, model->survey});
    }
    const std::shared_ptr<const Survey> survey = std::move(survey_);
    const std::vector<bool> last_changes = std::exchange(changes_, find_changes());
    note_outlines();
    if (wait_ > 0) return --wait_, code.run(std::move(parameters));
    if (nodes_ < kFewestNodes) return measure(code, std::move(parameters));
    expose_objects(parameters);
    const bool has_changes = reads_change_ || std::ranges::count(changes_, true) > 0;
    const bool is_steady = changes_ == last_changes || changes_ == proven_changes_;
    if (survey && has_changes && is_steady) {
      Record plan{nullptr, outlines_, changes_, choose_live(parameters), survey};
      return record(callee, code, std::move(parameters), std::move(plan));
    }
    Value result;
    survey_ = Survey::of([&] { result = code.run(std::move(parameters)); });
    if (survey && survey_ && is_steady) reads_change_ = !survey_->has_reads_of(*survey);
    if (!survey_) attempts_ = std::max(attempts_, kFreeAttempts);
    if (survey || !survey_) count_attempt();
    return result;
  }

 private:
  struct Record {
    std::shared_ptr<const Replay> replay;
    std::vector<uint64_t> outlines;
    std::vector<bool> changes;
    std::vector<bool> is_live;
    std::shared_ptr<const Survey> survey;
  };

  // A cache that is made for each text keeps its size from step to step, but has a new one each time that it changes.
  // If it is live, one record serves all the texts.
  struct Past {
    std::vector<uint64_t> outlines;
    bool keeps_changing = false;
  };

  void note_outlines() {
    pasts_.resize(outlines_.size());
    for (size_t i = 0; i < outlines_.size(); ++i) {
      auto& [seen, keeps_changing] = pasts_[i];
      if (!changes_[i] && !seen.empty()) continue;
      const bool is_new = std::ranges::count(seen, outlines_[i]) == 0;
      keeps_changing = is_new && seen.size() > 1;
      if (is_new && seen.size() < kMostOutlines) seen.push_back(outlines_[i]);
    }
  }

  std::vector<bool> choose_live(std::span<Value> parameters) const {
    std::vector<bool> is_live;
    for_each_leaf(parameters, [&](const Value& leaf) {
      const size_t i = is_live.size();
      is_live.push_back(changes_[i] || (pasts_[i].keeps_changing && leaf.is_tensor() && can_be_live(leaf)));
    });
    return is_live;
  }

  // For each leaf of the arguments.
  std::vector<bool> find_changes() const {
    std::vector<bool> changes(outlines_.size());
    for (size_t i = 0; i < changes.size() && changes.size() == earlier_.size(); ++i) {
      changes[i] = outlines_[i] != earlier_[i];
    }
    return changes;
  }

  bool may_serve(const Record& record) const {
    if (record.outlines.size() != outlines_.size()) return false;
    for (size_t i = 0; i < outlines_.size(); ++i) {
      if (!record.is_live[i] && record.outlines[i] != outlines_[i]) return false;
    }
    return record.replay->mode == Replay::Mode::current();
  }

  std::optional<Value> replay(const Object& callee, std::span<Value> parameters) {
    // A copy, since a signal's handler may call the function meanwhile.
    for (const std::shared_ptr<const Record>& record : std::vector(replays_)) {
      if (record->replay->callee.identity() != &callee || !may_serve(*record)) continue;
      Recorder::current().flush();
      bool has_strayed = false;
      std::optional<Value> result = record->replay->run({parameters}, has_strayed);
      if (!result) continue;
      replayed.fetch_add(1, std::memory_order_relaxed);
      survey_ = nullptr;
      if (std::exchange(unpaid_, std::max(unpaid_ - 1, 0)) == 1) {
        attempts_ = wait_ = 0;
        proven_changes_ = record->changes;
        proven_ = record;
      }
      return result;
    }
    return std::nullopt;
  }

  Value measure(const Code& code, std::vector<Value> parameters) {
    const Graph& graph = Recorder::current().builder.graph;
    const NodeId before = graph.size();
    Value result = code.run(std::move(parameters));
    nodes_ = std::max(nodes_, graph.size() < before ? graph.size() : graph.size() - before);
    return result;
  }

  Value record(Object& callee, const Code& code, std::vector<Value> parameters, Record plan) {
    auto made = std::make_shared<Record>(std::move(plan));
    count_attempt();
    Recorder::current().flush();
    Value result =
        run_and_record(Ref<Object>(&callee), code, std::move(parameters), made->is_live, *made->survey, made->replay);
    if (!made->replay || made->replay->mode != Replay::Mode::current()) {
      // It may have failed for a tensor that need not have been live.
      for (Past& past : pasts_) past.keeps_changing = false;
      return result;
    }
    // One whose weights have changed is of no more use, and holds them.
    std::erase_if(replays_, [](const std::shared_ptr<const Record>& old) {
      return !std::ranges::all_of(old->replay->weights, &Replay::Weight::is_unchanged);
    });
    if (replays_.size() == kMostReplays) replays_.pop_back();
    replays_.insert(replays_.begin(), std::move(made));
    unpaid_ = kReplaysToPay;
    return result;
  }

  // Attempts grow rarer while none pays. Meanwhile the calls within this one have their turn.
  void count_attempt() {
    if (++attempts_ > kFreeAttempts) wait_ = 4 << std::min(attempts_, kMostDoublings);
  }

  std::vector<std::shared_ptr<const Record>> replays_;  // newest first
  std::vector<uint64_t> outlines_;                      // of the leaves of this call's arguments
  std::vector<uint64_t> earlier_;                       // and of the last one's
  std::vector<bool> changes_;
  std::vector<bool> proven_changes_;
  std::shared_ptr<const Record> proven_;  // the last one that has paid, until it has served as a model
  std::vector<Past> pasts_;               // of each leaf
  std::shared_ptr<const Survey> survey_;  // of the last call
  NodeId nodes_ = 0;                      // at least so many does a call record
  bool reads_change_ = false;
  int attempts_ = 0;
  int wait_ = 0;
  int unpaid_ = 0;
};

InnerReplays::Scope::Scope(Replayer& owner)
    : owner_(owner),
      replays_(owner.borrow_inner(/*must=*/false)),
      staged_before_(staged_graphs),
      outer_(std::exchange(current_scope, this)) {}

InnerReplays::Scope::~Scope() {
  current_scope = outer_;
  if (!replays_ && staged_graphs != staged_before_) replays_ = owner_.borrow_inner(/*must=*/true);
  if (replays_) owner_.give_back_inner(std::move(replays_));
}

int64_t InnerReplays::replayed_calls() { return replayed; }

std::shared_ptr<InnerReplays::Track> InnerReplays::track_of(const Code& code, std::span<const Value> parameters) {
  const void* receiver = !parameters.empty() && parameters[0].is_object() ? parameters[0].identity() : nullptr;
  if (const auto* asker = receiver ? parameters[0].object_as<Watcher::Asker>() : nullptr; asker && asker->address()) {
    receiver = asker->address();
  }
  if (tracks_.size() >= kMostTracks) tracks_.clear();
  // Each is mixed in by itself, since many pairs of addresses differ in the same bits.
  const uint64_t key = mix_hash(mix_hash(0, reinterpret_cast<uintptr_t>(&code)), reinterpret_cast<uintptr_t>(receiver));
  std::shared_ptr<Track>& track = tracks_[key];
  if (!track) track = std::make_shared<Track>();
  return track;
}

Value InnerReplays::run(Object& callee, const Code& code, std::vector<Value> parameters) {
  Scope* const scope = current_scope;
  if (!scope || (!scope->replays_ && staged_graphs == scope->staged_before_)) return code.run(std::move(parameters));
  const RunMode& mode = Recorder::current().mode;
  if (mode.observer || !mode.executor || mode.report || Context::current().host_mode) {
    return code.run(std::move(parameters));
  }
  if (!scope->replays_) scope->replays_ = scope->owner_.borrow_inner(/*must=*/true);
  return scope->replays_->track_of(code, parameters)->run(callee, code, std::move(parameters));
}

}  // namespace rl
