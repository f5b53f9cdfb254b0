// A report as a timeline.

#include <nlohmann/json.hpp>

#include "api/report_names.h"
#include "base/os/file_sink.h"

namespace rushlight {

// In the Trace Event Format, where "X" marks an event with a duration, and times are in microseconds.
std::string Report::timeline() const {
  using Json = nlohmann::ordered_json;
  Json events = Json::array();
  double start = 0;
  for (const Launch& launch : launches) {
    const Json details{{"line", detail::place_of(launch.file, launch.line)},
                       {"source", launch.source},
                       {"inputs", launch.inputs},
                       {"outputs", launch.outputs}};
    const double duration = 1e6 * launch.seconds;
    events.push_back({{"name", detail::title_of(launch)},
                      {"cat", launch.kind},
                      {"ph", "X"},
                      {"ts", start},
                      {"dur", duration},
                      {"pid", 0},
                      {"tid", 0},
                      {"args", details}});
    start += duration;
  }
  return Json{{"traceEvents", events}}.dump(-1, ' ', true, Json::error_handler_t::replace);
}

void Report::write_timeline(const std::string& path) const {
  detail::guarded([&] {
    rl::FileSink file(path);
    file.append(timeline());
    file.commit();
  });
}

}  // namespace rushlight
