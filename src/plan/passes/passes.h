#pragma once

#include "plan/backend.h"
#include "plan/constants.h"
#include "plan/draft.h"

// The passes that turn a recorded graph into one that kernels can run. passes.cpp lists them in order.
namespace rl {

// What a pass may use besides the draft, and what the passes leave for the plan to hold.
struct PassContext {
  const Job& job;
  Backend& backend;
  const Scheduler& device;
  ConstantFolder& folder;
  std::span<const NodeId> varying_scalars;  // any other recorded Scalar that meets only constants counts as one

  std::vector<ConstantFolder::Result> constants = {};  // which the folded Inputs stand for
  std::vector<ConstantFolder::Result> verdicts = {};   // on weights; held so that plans for other shapes find them
};

// Each says whether it has changed the graph.
bool bind_arguments(Draft& draft, PassContext& context);
bool fix_scalars(Draft& draft, PassContext& context);
bool stack_products(Draft& draft, PassContext& context);
bool lower(Draft& draft, PassContext& context);
bool fold_constants(Draft& draft, PassContext& context);

// Runs them all, and verifies each one's result. If `dump_prefix` is not empty, each gets a file that starts so.
Draft run_passes(PassContext& context, const std::string& dump_prefix);

// A NaN is never an argument of a plan, so that a kernel need not look for one in the bound of a relu or a clamp.
bool is_nan_fill(const Node& node);

}  // namespace rl
