
#include "commands.h"
#include "text.h"

namespace rushlight::cli {

Answer quantize_command(const Request& request) {
  ExtraFiles extra_files;
  const Module narrow = quantize(load(request.model, extra_files), request.weights, request.quantizing);
  const std::string output = request.output.value_or("");
  narrow.save(output, extra_files);
  return answer_for_file(output);
}

}  // namespace rushlight::cli
