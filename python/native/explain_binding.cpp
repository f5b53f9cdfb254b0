// Carries the core's reports to and from the dataclasses of _explain.py.

#include "explain_binding.h"

#include "border.h"
#include "rushlight/rushlight.h"

namespace rl {
namespace {

using rushlight::Launch;
using rushlight::Remark;
using rushlight::Report;
using rushlight::Shape;

nb::list to_python(const std::vector<Shape>& shapes) {
  nb::list list;
  for (const Shape& shape : shapes) {
    nb::list sizes;
    for (const int64_t size : shape) sizes.append(size);
    list.append(nb::tuple(sizes));
  }
  return list;
}

nb::object to_python(const Remark& remark) {
  return nb::make_tuple(to_python_str(remark.reason), to_python_str(remark.file), remark.line,
                        to_python_str(remark.source));
}

nb::object to_python(const Launch& launch) {
  return nb::make_tuple(to_python_str(launch.kind), to_python_str(launch.operations), to_python(launch.inputs),
                        to_python(launch.outputs), launch.seconds, to_python_str(launch.file), launch.line,
                        to_python_str(launch.source));
}

nb::tuple record_calls(const nb::callable& work) {
  CallLog log;
  const std::unique_ptr<CallLog, void (*)(CallLog*)> restore(&log,
                                                             [](CallLog* /*log*/) { Border::report() = nullptr; });
  Border::report() = &log;
  work();
  const Report report = log.to_report();
  nb::list launches;
  nb::list host_calls;
  for (const Launch& launch : report.launches) launches.append(to_python(launch));
  for (const Remark& call : report.host_calls) host_calls.append(to_python(call));
  return nb::make_tuple(launches, host_calls, report.replay_obstacle ? to_python(*report.replay_obstacle) : nb::none());
}

std::vector<Shape> shapes_from(nb::handle list) {
  std::vector<Shape> shapes;
  for (const nb::handle sizes : list) {
    Shape& shape = shapes.emplace_back();
    for (const nb::handle size : sizes) shape.push_back(nb::cast<int64_t>(size));
  }
  return shapes;
}

Remark remark_from(nb::handle remark) {
  return {python_text(remark.attr("reason")), python_text(remark.attr("file")), nb::cast<int>(remark.attr("line")),
          python_text(remark.attr("source"))};
}

Launch launch_from(nb::handle launch) {
  return {python_text(launch.attr("kind")),         python_text(launch.attr("operations")),
          shapes_from(launch.attr("inputs")),       shapes_from(launch.attr("outputs")),
          nb::cast<double>(launch.attr("seconds")), python_text(launch.attr("file")),
          nb::cast<int>(launch.attr("line")),       python_text(launch.attr("source"))};
}

Report report_from(nb::handle given) {
  Report report;
  for (const nb::handle launch : given.attr("kernels")) report.launches.push_back(launch_from(launch));
  for (const nb::handle call : given.attr("host_calls")) report.host_calls.push_back(remark_from(call));
  const nb::object obstacle = given.attr("replay_obstacle");
  if (!obstacle.is_none()) report.replay_obstacle = remark_from(obstacle);
  return report;
}

}  // namespace

void bind_explain(nb::module_& module) {
  module.def("record", record_calls);
  module.def("report_text", [](nb::handle report) { return to_python_str(report_from(report).text()); });
  module.def("report_timeline", [](nb::handle report) { return to_python_str(report_from(report).timeline()); });
}

}  // namespace rl
