#pragma once

#include <list>
#include <mutex>
#include <unordered_set>

#include "graph/constant_life.h"
#include "plan/plan.h"
#include "plan/stages.h"

namespace rl {

// Runs each graph by a plan, and keeps the plans that were used last.
class Planner final : public Executor {
 public:
  explicit Planner(Backend& backend) : backend_(backend) {}

  void run(const Job& job) override { run(job, false); }

 private:
  using Entry = std::pair<Digest, std::shared_ptr<const Plan>>;

  void run(const Job& job, bool is_stage);
  // The plan, or one that stands in for it with other scalars. If there is none, it is made.
  std::shared_ptr<const Plan> fitting(std::shared_ptr<const Plan> plan, Digest key, const Job& job,
                                      const Scheduler& device);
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
  Stager stager_{backend_, [this](const Job& stage) { run(stage, true); }};
  ConstantWatch watch_{[this](const void* life) { drop_plans_for(life); }};
};

}  // namespace rl
