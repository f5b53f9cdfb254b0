#include <algorithm>
#include <chrono>
#include <numeric>

#include "call.h"
#include "text.h"

namespace rushlight::cli {
namespace {

// Enough for a call to be planned, recorded and replayed.
constexpr int kWarmUpRuns = 4;
constexpr size_t kFewestRuns = 5;
constexpr double kSecondsToFill = 1;

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// In increasing order.
std::vector<double> times_of(const std::function<void()>& work, std::optional<int> runs) {
  std::vector<double> times;
  double total = 0;
  while (runs ? std::cmp_less(times.size(), *runs) : times.size() < kFewestRuns || total < kSecondsToFill) {
    total += times.emplace_back(seconds_of(work));
  }
  std::ranges::sort(times);
  return times;
}

}  // namespace

Answer bench_command(const Request& request) {
  const Literals arguments = read_arguments(request);
  std::optional<Module> model;
  const double loading = seconds_of([&] { model = load(request.model, request.device); });
  const std::function<void()> work = [&, call = prepare_call(*model, request, arguments)] {
    call();
    synchronize(request.device);
  };
  const double first = seconds_of(work);
  times_of(work, kWarmUpRuns);
  const std::vector<double> times = times_of(work, request.runs);

  const size_t count = times.size();
  const std::pair<std::string, double> figures[] = {
      {"load", loading},
      {"first_call", first},
      {"median", (times[(count - 1) / 2] + times[count / 2]) / 2},
      {"mean", std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(count)},
      {"min", times.front()},
      {"p90", times[(9 * count - 1) / 10]},
      {"p99.9", times[(999 * count - 1) / 1000]},
      {"max", times.back()},
  };
  std::vector<std::pair<Value, Value>> data{{"runs", count}, {"threads", get_num_threads()}};
  std::string text = "runs: " + std::to_string(count) + "\nthreads: " + std::to_string(get_num_threads()) + "\n";
  for (auto [name, seconds] : figures) {
    data.emplace_back(name + "_seconds", seconds);
    std::ranges::replace(name, '_', ' ');
    text += name + ": " + milliseconds(seconds) + " ms\n";
  }
  return {Value::dict(data), text};
}

}  // namespace rushlight::cli
