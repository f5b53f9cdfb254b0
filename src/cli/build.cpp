#include <algorithm>
#include <iostream>
#include <utility>

#include "call.h"
#include "text.h"

namespace rushlight::cli {
namespace {

// A module's state and a plan's scalars settle only after the first calls.
constexpr int kRepeats = 3;

std::vector<Request> calls_in(const Request& request) {
  Request bare = request;
  bare.arguments.clear();
  std::vector<Request> calls{bare};
  for (const std::string& word : request.arguments) {
    if (!begins_call(word)) {
      calls.back().arguments.push_back(word);
      continue;
    }
    calls.push_back(bare);
    if (const size_t sign = word.find('='); sign != std::string::npos) calls.back().method = word.substr(sign + 1);
  }
  return calls;
}

// A line for each fifth of the way, which suits a build's log as well as a terminal.
class Progress {
 public:
  void operator()(const std::string& target, size_t done, size_t total) {
    constexpr size_t kLines = 5;
    const size_t line = total == 0 ? 0 : done * kLines / total;
    if (total == 0) std::cerr << target << ": running the examples\n";
    if (std::exchange(line_, line) < line) std::cerr << target << ": " << done << " of " << total << " kernels\n";
  }

 private:
  size_t line_ = 0;
};

}  // namespace

Answer build_command(const Request& request) {
  const std::vector<Request> calls = calls_in(request);
  // Read now, so that the kernels which make them are left out.
  std::vector<Literals> arguments;
  std::ranges::transform(calls, std::back_inserter(arguments), read_arguments);
  const auto examples = [&] {
    const Module model = load(request.model);
    for (size_t i = 0; i < calls.size(); ++i) {
      const std::function<Value()> call = prepare_call(model, calls[i], arguments[i]);
      for (int repeat = 0; repeat < kRepeats; ++repeat) call();
    }
  };
  BuildOptions options = request.building;
  options.progress = Progress();
  const std::string output = request.output.value_or("");
  build_kernels(output, examples, options);
  return answer_for_file(output);
}

}  // namespace rushlight::cli
