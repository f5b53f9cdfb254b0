#include <algorithm>
#include <array>

#include "call.h"
#include "text.h"

namespace rushlight::cli {
namespace {

constexpr size_t kWidestCell = 56;

using Row = std::array<std::string, 6>;

std::string clipped(const std::string& text) {
  return text.size() <= kWidestCell ? text : text.substr(0, kWidestCell - 3) + "...";
}

std::string shapes_text(const std::vector<Shape>& shapes) {
  std::string text;
  for (const Shape& shape : shapes) {
    text += text.empty() ? "[" : " [";
    for (size_t axis = 0; axis < shape.size(); ++axis) text += (axis > 0 ? "x" : "") + std::to_string(shape[axis]);
    text += "]";
  }
  return text;
}

Row row_of(size_t number, const Launch& launch) {
  const std::string file = launch.file.substr(launch.file.rfind('/') + 1);
  return {std::to_string(number),
          milliseconds(launch.seconds),
          clipped(launch.operations.empty() ? launch.kind : launch.kind + ": " + launch.operations),
          clipped(shapes_text(launch.inputs)) + " -> " + shapes_text(launch.outputs),
          file.empty() ? "" : file + ":" + std::to_string(launch.line),
          launch.source};
}

std::string table_of(const std::vector<Row>& rows) {
  std::array<size_t, std::tuple_size_v<Row>> widths{};
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) text += printable(row[i]) + std::string(widths[i] - row[i].size() + 2, ' ');
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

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

}  // namespace

Answer explain_command(const Request& request) {
  const Arguments arguments = read_arguments(request);
  const std::function<Value()> call = prepare_call(load(request.model), request, arguments);
  // A first call runs on cold caches.
  call();
  const std::vector<Launch> launches = explain(call);
  std::vector<Row> rows{{"#", "ms", "kernel", "shapes", "line", "source"}};
  std::vector<Value> kernels;
  double total = 0;
  for (const Launch& launch : launches) {
    rows.push_back(row_of(kernels.size(), launch));
    kernels.push_back(data_of(launch));
    total += launch.seconds;
  }
  return {Value::dict({{"kernels", Value::list(kernels)}, {"seconds", total}}),
          table_of(rows) + "launches: " + std::to_string(launches.size()) + " in " + milliseconds(total) + " ms\n"};
}

}  // namespace rushlight::cli
