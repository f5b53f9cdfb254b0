#include "archive/sinks.h"

#include "base/error.h"

namespace rl {

bool MemorySink::write_at(uint64_t position, std::string_view more) {
  try {
    bytes.replace(position, more.size(), more);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

void MemorySink::blame() { fail_as(kMemoryError, "out of memory while saving"); }

}  // namespace rl
