// An input is a .npy file.

#include "cli/npy.h"

#include "support.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::optional<rushlight::Tensor> array;
  try {
    array = rushlight::cli::read_npy(rl::fuzz::as_file(rl::fuzz::text_at(data, size)));
  } catch (const std::runtime_error&) {
    return 0;
  }
  // This reads every element. What was read can be written, and read again.
  const std::string path = rl::fuzz::as_file("");
  rushlight::cli::write_npy(path, *array);
  if (rushlight::cli::read_npy(path).shape() != array->shape()) std::abort();
  return 0;
}
