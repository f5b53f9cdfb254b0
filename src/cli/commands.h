#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rushlight/rushlight.h"

// Each throws std::invalid_argument for a misuse, and another exception for a failure.
namespace rushlight::cli {

struct Request {
  std::string model;
  std::optional<std::string> method;    // if absent, forward with the module's hooks
  std::vector<std::string> arguments;   // of build, those of several calls, with --and between them
  Device device;                        // of the model, and of the tensors among the arguments
  std::optional<std::string> output;    // of quantize and build, and of run, which otherwise prints the result
  std::optional<std::string> grad_of;   // of run: the array of the result whose gradients are wanted
  std::optional<std::string> timeline;  // of explain
  std::optional<int> runs;              // of bench; if absent, as many as fit in a second
  std::string weights;                  // of quantize
  QuantizeOptions quantizing;
  BuildOptions building;
  std::optional<int64_t> seed;
  bool compress = false;  // of run, for a .npz file
  bool json = false;
};

struct Answer {
  Value data;  // for --json
  std::string text;
};

Answer run_command(const Request& request);
Answer inspect_command(const Request& request);
Answer explain_command(const Request& request);
Answer bench_command(const Request& request);
Answer quantize_command(const Request& request);
Answer build_command(const Request& request);

// Whether it is --and or --and=METHOD, which begins another call.
inline bool begins_call(const std::string& word) { return word == "--and" || word.starts_with("--and="); }

}  // namespace rushlight::cli
