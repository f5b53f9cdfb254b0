#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "base/options.h"
#include "base/source.h"
#include "graph/graph.h"

namespace rl {

struct LaunchRecord {
  std::string kind;
  std::string operations;
  std::vector<Dims> inputs;
  std::vector<Dims> outputs;
  Ref<const Site> site;
  double seconds = 0;
};

// Where a GPU's work goes, and how it may be done. The settings are PyTorch's, as are their defaults.
struct Queue {
  void* stream = nullptr;
  bool allows_tf32_products = false;
  bool allows_tf32_convolutions = true;
  bool is_deterministic = false;
  // While a library's call is captured for a graph, another thread that waits for the whole GPU gets an error.
  bool may_capture = true;
};

// A graph, with the memory that it reads and writes.
struct Job {
  std::byte* address_of(const Node& input) const {
    return slots[input.input().slot] + input.input().first * size_of(input.dtype);
  }

  const Graph& graph;
  const Options& options;
  std::vector<std::byte*> slots = {};
  std::vector<std::byte*> outputs = {};
  // For each slot, a token that lives as long as its data is constant. Read it with std::atomic_load.
  std::vector<const std::shared_ptr<const void>*> constant_lives = {};
  // Set when launches are to be reported. `sites` then has an entry for each node.
  std::vector<LaunchRecord>* report = nullptr;
  std::vector<Ref<const Site>> sites = {};
  // If set, the executor leaves its plan here, if it makes one. Given back with the same graph, it spares the search.
  std::shared_ptr<const void>* plan = nullptr;
  // If set, the executor makes it true before it first changes a slot. Until then, a job that fails can be run again.
  bool* has_written = nullptr;
  Queue queue = {};
  // If set, the CPU's temporaries go here, and their memory is left for the next job.
  Ref<Buffer>* arena = nullptr;
};

// What a planner leaves with a job, for when the same graph comes again.
class Runnable {
 public:
  virtual ~Runnable() = default;

  virtual bool is_current(const Job& job) const = 0;
  virtual void run(const Job& job) const = 0;
  // Whether a run needs no memory but the job's, with its arena.
  virtual bool has_fixed_memory() const { return false; }
};

class Executor {
 public:
  virtual ~Executor() = default;

  // The outputs are complete when it returns, or on a GPU, for all later work in the job's queue. It obeys a
  // cancellation at any point, so shut those out for a graph that writes.
  virtual void run(const Job& job) = 0;
};

// Runs one primitive at a time, with no generated code. It is defined in reference/evaluator.cpp.
Executor& plain_evaluator();

}  // namespace rl
