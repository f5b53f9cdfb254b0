// How calls from outside are run: on which engine, by how many threads, and with what report.

#include "api/access.h"
#include "api/engine.h"
#include "backends/cpu/threads.h"
#include "base/cancellation.h"
#include "vm/entry.h"

namespace rushlight {
namespace {

// OpenMP ends the process if it cannot start a thread.
constexpr int kMostThreads = 1024;

thread_local std::vector<rl::LaunchRecord>* report = nullptr;

std::vector<Shape> shapes_of(const std::vector<rl::Dims>& sizes) {
  std::vector<Shape> shapes;
  for (const rl::Dims& dims : sizes) shapes.emplace_back(dims.begin(), dims.end());
  return shapes;
}

Launch launch_of(const rl::LaunchRecord& record) {
  const rl::Site* site = record.site.get();
  return {.kind = record.kind,
          .operations = record.operations,
          .inputs = shapes_of(record.inputs),
          .outputs = shapes_of(record.outputs),
          .seconds = record.seconds,
          .file = site ? site->source->name : "",
          .line = site ? site->line() : 0,
          .source = site ? std::string(site->line_text()) : ""};
}

}  // namespace

rl::Value detail::run_on_engine(const std::function<rl::Value()>& body) {
  return guarded([&] {
    rl::stop_if_cancelled();
    return rl::run_call({.mode = {.executor = &rl::engine(), .report = report}}, body);
  });
}

std::vector<Launch> explain(const std::function<void()>& work) {
  std::vector<rl::LaunchRecord> records;
  const auto restore = [outer = std::exchange(report, &records)](void* /*records*/) { report = outer; };
  const std::unique_ptr<void, decltype(restore)> scope(&records, restore);
  work();
  std::vector<Launch> launches;
  for (const rl::LaunchRecord& record : records) launches.push_back(launch_of(record));
  return launches;
}

int get_num_threads() { return rl::available_threads(); }

void set_num_threads(int count) {
  if (count < 1 || count > kMostThreads) {
    throw Error("ValueError", rl::format("the number of threads must be from 1 to {}, not {}", kMostThreads, count));
  }
  rl::choose_threads(count);
}

}  // namespace rushlight
