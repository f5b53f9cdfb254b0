#include <filesystem>

#include "commands.h"

namespace rushlight::cli {

Answer quantize_command(const Request& request) {
  ExtraFiles extra_files;
  const Module narrow = quantize(load(request.model, extra_files), request.weights, request.quantizing);
  const std::string output = request.output.value_or("");
  narrow.save(output, extra_files);
  std::error_code unknown;
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(output, unknown));
  return {Value::dict({{"output", output}, {"bytes", unknown ? Value() : bytes}}),
          unknown ? "" : output + ": " + std::to_string(bytes) + " bytes\n"};
}

}  // namespace rushlight::cli
