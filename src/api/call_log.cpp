#include "api/call_log.h"

#include "rushlight/rushlight.h"

namespace rl {
namespace {

std::vector<rushlight::Shape> shapes_of(const std::vector<Dims>& sizes) {
  std::vector<rushlight::Shape> shapes;
  for (const Dims& dims : sizes) shapes.emplace_back(dims.begin(), dims.end());
  return shapes;
}

rushlight::Remark remark_at(const Ref<const Site>& site, const std::string& reason = "") {
  if (!site) return {.reason = reason};
  return {reason, site->source->name, site->line(), site->line_text()};
}

}  // namespace

rushlight::Report CallLog::to_report() const {
  rushlight::Report report;
  for (const LaunchRecord& launch : launches) {
    const rushlight::Remark place = remark_at(launch.site);
    report.launches.push_back({launch.kind, launch.operations, shapes_of(launch.inputs), shapes_of(launch.outputs),
                               launch.seconds, place.file, place.line, place.source});
  }
  for (const auto& [reason, site] : host_calls) report.host_calls.push_back(remark_at(site, reason));
  if (!obstacle.reason.empty()) report.replay_obstacle = remark_at(obstacle.site, obstacle.reason);
  return report;
}

}  // namespace rl
