#include "call.h"

namespace rushlight::cli {
namespace {

Value shapes_data(const std::vector<Shape>& shapes) {
  std::vector<Value> lists;
  for (const Shape& shape : shapes) lists.push_back(Value::list({shape.begin(), shape.end()}));
  return Value::list(lists);
}

Value data_of(const Launch& launch) {
  return Value::dict({{"kind", launch.kind},
                      {"operations", launch.operations},
                      {"inputs", shapes_data(launch.inputs)},
                      {"outputs", shapes_data(launch.outputs)},
                      {"seconds", launch.seconds},
                      {"file", launch.file},
                      {"line", launch.line},
                      {"source", launch.source}});
}

Value data_of(const std::optional<Remark>& remark) {
  if (!remark) return {};
  return Value::dict(
      {{"reason", remark->reason}, {"file", remark->file}, {"line", remark->line}, {"source", remark->source}});
}

}  // namespace

Answer explain_command(const Request& request) {
  const Literals arguments = read_arguments(request);
  const std::function<Value()> call = prepare_call(load(request.model, request.device), request, arguments);
  // A first call runs on cold caches.
  call();
  const Report report = profile(call);
  if (request.timeline) report.write_timeline(*request.timeline);
  std::vector<Value> kernels;
  for (const Launch& launch : report.launches) kernels.push_back(data_of(launch));
  return {Value::dict({{"kernels", Value::list(kernels)},
                       {"seconds", report.seconds()},
                       {"replay_obstacle", data_of(report.replay_obstacle)}}),
          report.text() + '\n'};
}

}  // namespace rushlight::cli
