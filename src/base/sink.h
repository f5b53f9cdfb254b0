#pragma once

#include <cstdint>
#include <string_view>

namespace rl {

// Where the bytes of a file go. Earlier bytes may be written again.
class Sink {
 public:
  virtual ~Sink() = default;
  // False if it fails.
  virtual bool write_at(uint64_t position, std::string_view bytes) = 0;
  // Raises what went wrong.
  [[noreturn]] virtual void blame() = 0;
};

}  // namespace rl
