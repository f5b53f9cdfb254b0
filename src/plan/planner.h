#pragma once

#include <list>
#include <mutex>
#include <unordered_set>

#include "plan/plan.h"

namespace rl {

// Runs each graph by a plan, and keeps the plans that were used last.
class Planner final : public Executor {
 public:
  explicit Planner(Backend& backend) : backend_(backend) {}

  void run(const Job& job) override;

 private:
  using Entry = std::pair<Digest, std::shared_ptr<const Plan>>;

  std::shared_ptr<const Plan> find(const Digest& key);
  bool is_first_sight(const Digest& key);
  void keep(const Digest& key, std::shared_ptr<const Plan> plan);
  void drop(std::list<Entry>::iterator entry);

  Backend& backend_;
  ConstantFolder folder_;
  std::mutex mutex_;
  std::list<Entry> plans_;  // most recently used first
  std::unordered_map<Digest, std::list<Entry>::iterator> places_;
  size_t steps_held_ = 0;
  uint64_t constants_expired_ = 0;
  std::unordered_set<Digest> seen_once_;
};

}  // namespace rl
