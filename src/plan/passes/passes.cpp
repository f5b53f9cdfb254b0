#include "plan/passes/passes.h"

#include "base/text.h"
#include "graph/verifier.h"

namespace rl {
namespace {

bool rewrite(Draft& draft, PassContext& context) { return context.device.rewrite(draft); }

constexpr struct {
  const char* name;
  bool (*run)(Draft&, PassContext&);
} kPasses[] = {
    {"bind_arguments", bind_arguments},  // takes out what differs from call to call
    {"fix_scalars", fix_scalars},        // lets scalars fold into the weights that they meet
    {"stack_products", stack_products},  // joins small products with one matrix
    {"rewrite", rewrite},                // does what only this device wants
    {"lower", lower},                    // chooses layouts, and lets the device rewrite products
    {"fold_constants", fold_constants},  // computes what depends on weights alone
};

}  // namespace

Draft run_passes(PassContext& context, const std::string& dump_prefix) {
  Draft draft(context.job.graph);
  int step = 0;
  const auto finish_step = [&](const char* name, bool has_changed) {
    if (!dump_prefix.empty()) {
      context.job.options.dump(format("{}_{:02}_{}.graph", dump_prefix, step++, name), to_text(draft.graph));
    }
    if (has_changed) verify(draft.graph, name);
  };
  finish_step("recorded", true);
  for (const auto& [name, run] : kPasses) finish_step(name, run(draft, context));
  return draft;
}

}  // namespace rl
