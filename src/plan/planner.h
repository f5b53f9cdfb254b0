#pragma once

#include <list>
#include <mutex>
#include <unordered_set>

#include "graph/constant_life.h"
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
  void drop_plans_for(const void* constant_life);

  Backend& backend_;
  ConstantFolder folder_;
  std::mutex mutex_;
  std::list<Entry> plans_;  // most recently used first
  std::unordered_map<Digest, std::list<Entry>::iterator> places_;
  size_t steps_held_ = 0;
  std::unordered_map<const void*, int> readers_;  // how many of the plans were made for each constant's life
  std::unordered_set<Digest> seen_once_;
  ConstantWatch watch_{[this](const void* life) { drop_plans_for(life); }};
};

}  // namespace rl
