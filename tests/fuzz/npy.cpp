// An input is a .npy file, or a .npz file if it starts as a zip does.

#include "rushlight/rushlight.h"
#include "support.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace rushlight;
  const std::string_view bytes = rl::fuzz::text_at(data, size);
  NamedTensors arrays;
  try {
    const std::string path = rl::fuzz::as_file(bytes);
    arrays = bytes.starts_with("PK") ? load_npz(path) : NamedTensors{{"", load_npy(path)}};
  } catch (const Error&) {
    return 0;
  }
  // This reads every element. What was read can be written, and read again.
  for (const auto& [name, array] : arrays) {
    const std::string path = rl::fuzz::as_file("");
    save_npy(path, array);
    if (load_npy(path).shape() != array.shape()) std::abort();
  }
  return 0;
}
