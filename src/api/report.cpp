// A report as text. The command and Python's `explain` both print it.

#include <algorithm>
#include <map>

#include "api/access.h"
#include "api/report_names.h"
#include "base/utf8.h"

namespace rushlight {
namespace {

constexpr size_t kWidestCell = 56;
constexpr size_t kMostSummaryRows = 10;

using detail::place_of;
using detail::title_of;
using Row = std::vector<std::string>;

std::string milliseconds(double seconds) { return rl::format("{:.3f}", 1e3 * seconds); }

// For text that is all ASCII.
std::string clipped(const std::string& text) {
  return text.size() <= kWidestCell ? text : text.substr(0, kWidestCell - 3) + "...";
}

std::string shapes_text(const std::vector<Shape>& shapes) {
  std::vector<std::string> parts;
  for (const Shape& shape : shapes) {
    std::vector<std::string> sizes;
    for (const int64_t size : shape) sizes.push_back(std::to_string(size));
    parts.push_back("[" + rl::join(sizes, "x") + "]");
  }
  return rl::join(parts, " ");
}

// After an empty line.
void add_table(const std::vector<Row>& rows, std::vector<std::string>& lines) {
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], rl::count_code_points(row[i]));
  }
  lines.emplace_back();
  for (const Row& row : rows) {
    std::string& line = lines.emplace_back();
    for (size_t i = 0; i < row.size(); ++i) {
      line += row[i] + std::string(widths[i] - rl::count_code_points(row[i]) + 2, ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
  }
}

// The groups of launches that take the most time.
std::vector<Row> shares_by(const char* heading, std::string (*group_of)(const Launch&), const Report& report) {
  struct Group {
    std::string name;
    double seconds = 0;
    int launches = 0;
  };
  std::map<std::string, Group> by_name;
  for (const Launch& launch : report.launches) {
    const std::string name = group_of(launch);
    Group& group = by_name.try_emplace(name, Group{name}).first->second;
    group.seconds += launch.seconds;
    ++group.launches;
  }
  std::vector<Group> groups;
  for (const auto& [name, group] : by_name) groups.push_back(group);
  std::ranges::stable_sort(groups, std::greater(), &Group::seconds);
  groups.resize(std::min(groups.size(), kMostSummaryRows));

  const double total = report.seconds();
  std::vector<Row> rows{{"ms", "share", "launches", heading}};
  for (const Group& group : groups) {
    const double percent = total > 0 ? 100 * group.seconds / total : 0;
    rows.push_back(
        {milliseconds(group.seconds), rl::format("{:.0f}%", percent), std::to_string(group.launches), group.name});
  }
  return rows;
}

std::vector<Row> each_launch(const Report& report) {
  std::vector<Row> rows{{"#", "ms", "kernel", "shapes", "line", "source"}};
  for (const Launch& launch : report.launches) {
    rows.push_back({std::to_string(rows.size() - 1), milliseconds(launch.seconds), clipped(title_of(launch)),
                    clipped(shapes_text(launch.inputs)) + " -> " + shapes_text(launch.outputs),
                    place_of(launch.file, launch.line), launch.source});
  }
  return rows;
}

std::string replay_line(const std::optional<Remark>& obstacle) {
  if (!obstacle) return "warm calls are replayed, with no interpreter";
  const std::string place = place_of(obstacle->file, obstacle->line);
  return "each call is interpreted, since it " + obstacle->reason +
         (place.empty() ? "" : ", at " + place + ": " + obstacle->source);
}

std::string kind_of(const Launch& launch) { return launch.kind; }

std::string line_of(const Launch& launch) { return place_of(launch.file, launch.line) + "  " + launch.source; }

}  // namespace

double Report::seconds() const {
  double total = 0;
  for (const Launch& launch : launches) total += launch.seconds;
  return total;
}

std::string Report::text() const {
  std::vector<std::string> lines{
      rl::format("launches: {} in {} ms, host calls: {}", launches.size(), milliseconds(seconds()), host_calls.size()),
      replay_line(replay_obstacle)};
  for (const Remark& call : host_calls) {
    lines.push_back("host call at " + place_of(call.file, call.line) + ": " + call.reason);
  }
  if (!launches.empty()) {
    add_table(shares_by("kind", kind_of, *this), lines);
    add_table(shares_by("line", line_of, *this), lines);
    add_table(each_launch(*this), lines);
  }
  // An archive chooses the names of its files, and must not be able to forge a line.
  for (std::string& line : lines) std::ranges::replace(line, '\n', '?');
  return rl::join(lines, "\n");
}

}  // namespace rushlight
