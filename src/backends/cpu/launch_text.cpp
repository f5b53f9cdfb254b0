#include "backends/cpu/launch_text.h"

#include "backends/cpu/kernels/generate.h"
#include "base/text.h"

namespace rl {
namespace {

std::string name_of(const Kernel& kernel) {
  Nest nest;
  generate(kernel, nest);
  return to_text(nest.digest());
}

std::string text_of(const Pipeline::Stage& stage) {
  std::string text = format("  stage {} tasks={} arguments={}+{} when={}", name_of(stage.kernel), stage.tasks,
                            stage.first_argument, stage.argument_count, static_cast<int>(stage.when));
  for (const auto& [argument, in_scratch, steps] : stage.moves) {
    text += format(" {}{}+={}", in_scratch ? "scratch:" : "", argument, steps);
  }
  return text + "\n";
}

std::string text_of(const Pipeline& pipeline) {
  const Pipeline::Border& border = pipeline.border;
  std::string text = format(
      "  pieces={} scratch={} sets={} border={}\n", pipeline.counts, pipeline.scratch_bytes,
      Dims{std::ssize(pipeline.stages), static_cast<int64_t>(pipeline.first_set),
           static_cast<int64_t>(pipeline.last_set)},
      Dims{border.rows, border.rows_per_piece, border.top, border.bottom, border.row, border.left, border.right});
  for (const std::vector<Pipeline::Stage>& stages : pipeline.stages) {
    for (const Pipeline::Stage& stage : stages) text += text_of(stage);
  }
  return text;
}

}  // namespace

std::string to_text(const Launch& launch) {
  const bool has_kernel = !launch.kernel.stores.empty() && !launch.pipeline;
  std::vector<std::string> arguments;
  for (const int64_t argument : launch.arguments) arguments.push_back(format("{}", argument));
  if (has_kernel) arguments[Kernel::kLibrary] = "library";
  if (launch.pipeline) {
    arguments[Pipeline::kSelf] = "self";
    for (const std::vector<Pipeline::Stage>& stages : launch.pipeline->stages) {
      for (const Pipeline::Stage& stage : stages) arguments[stage.first_argument + Kernel::kLibrary] = "library";
    }
  }
  for (const auto& [argument, source] : launch.patches) arguments[argument] += format("+${}", source);
  const std::string kind = launch.pipeline ? "pipeline" : has_kernel ? "kernel " + name_of(launch.kernel) : "library";
  return format("{} tasks={} threads={} cycles={:.0f} ({})\n{}", kind, launch.tasks, launch.threads, launch.cycles,
                join(arguments, " "), launch.pipeline ? text_of(*launch.pipeline) : "");
}

}  // namespace rl
