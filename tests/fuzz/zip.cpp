// An input is a whole archive.

#include "support.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  rl::fuzz::use_archive(rl::fuzz::text_at(data, size));
  return 0;
}
